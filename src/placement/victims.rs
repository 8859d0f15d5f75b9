//! Which of a node's pods to take: of the lowest priorities that will do, the cheapest.

use std::cmp::Reverse;
use std::iter::Sum;
use std::ops::Add;

/// How many sets are tried in search of a cheaper one than the quick method finds.
const THOROUGH: usize = 4096;

/// What it costs to take some pods. Less is better, and the fields count in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    highest_priority: Option<i32>,
    preempted: u64,
    /// In thousandths.
    cards: u64,
    pods: u64,
    all_priorities: i64,
}

impl Cost {
    /// Of a pod that is preempted, and has these thousandths of a card.
    pub fn of_pod(priority: i32, cards: u64) -> Self {
        let (highest_priority, all_priorities) = (Some(priority), priority.into());
        Self { highest_priority, preempted: 1, all_priorities, ..Self::of_cards(cards) }
    }

    /// Of a pod that is moved or waited for.
    pub fn of_cards(cards: u64) -> Self {
        Self { cards, pods: 1, ..Self::default() }
    }

    pub fn priority(&self) -> i32 {
        self.highest_priority.unwrap_or_default()
    }

    /// The quick search spares the last pods first. So it preempts a few large pods and not many
    /// small ones, and otherwise takes the small ones.
    pub fn order_of_taking(&self) -> impl Ord + use<> {
        let size = if self.preempted > 0 { Ok(Reverse(self.cards)) } else { Err(self.cards) };
        (self.highest_priority, self.preempted, size)
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            highest_priority: self.highest_priority.max(other.highest_priority),
            preempted: self.preempted + other.preempted,
            cards: self.cards + other.cards,
            pods: self.pods + other.pods,
            all_priorities: self.all_priorities + other.all_priorities,
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}

/// `priorities` are those of the pods that may be taken, in rising order. A set of them, by
/// position, must `free` room for the pod. It has no `cost` if it may not be taken.
pub struct Search<'a> {
    pub priorities: &'a [i32],
    pub frees: &'a dyn Fn(&[usize]) -> bool,
    pub cost: &'a dyn Fn(&[usize]) -> Option<Cost>,
}

impl Search<'_> {
    /// Takes all pods up to some priority, and spares them one by one while the rest still do.
    /// No pod of the result is needless, but it need not be the smallest, nor permitted.
    pub fn quick(&self) -> Option<Vec<usize>> {
        let mut victims = self
            .ceilings()
            .map(|end| (0..end).collect::<Vec<_>>())
            .find(|all| (self.frees)(all))?;
        for pod in (0..victims.len()).rev() {
            victims.remove(pod);
            if !(self.frees)(&victims) {
                victims.insert(pod, pod);
            }
        }
        Some(victims)
    }

    /// Tries sets from the smallest up, for one that is cheaper than the `quick` method's.
    pub fn thorough(&self, quick: Vec<usize>) -> Vec<usize> {
        let needed = quick.last().map_or(0, |last| last + 1);
        let (mut best, mut tries) = (((self.cost)(&quick), quick), 0..THOROUGH);
        for end in self.ceilings().filter(|&end| end >= needed) {
            let of_size = |size| {
                std::iter::successors(Some((0..size).collect()), move |set: &Vec<usize>| {
                    next_set(set, end)
                })
            };
            for (set, _) in (0..=end).flat_map(of_size).zip(&mut tries) {
                let cost = (self.cost)(&set).filter(|&cost| best.0.is_none_or(|best| cost < best));
                if cost.is_some() && (self.frees)(&set) {
                    best = (cost, set);
                }
            }
            if best.0.is_some() {
                break;
            }
        }
        best.1
    }

    /// The numbers of pods up to each priority, from none.
    fn ceilings(&self) -> impl Iterator<Item = usize> {
        (0..=self.priorities.len())
            .filter(|&end| end == 0 || self.priorities.get(end) != self.priorities.get(end - 1))
    }
}

/// The next set of the same size below `end`, in lexical order.
fn next_set(set: &[usize], end: usize) -> Option<Vec<usize>> {
    let moved = (0..set.len()).rfind(|&at| set[at] + set.len() - at < end)?;
    Some(set[..moved].iter().copied().chain(set[moved] + 1..).take(set.len()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thorough_search_agrees_with_brute_force() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let pods: Vec<(usize, u32)> =
                (0..7).map(|_| (dice.usize(..2), dice.u32(1..5))).collect();
            let mut priorities: Vec<i32> = pods.iter().map(|_| dice.i32(0..3)).collect();
            priorities.sort();
            let (needed, protected) = (dice.u32(1..9), dice.usize(..10));
            let freed = |set: &[usize], card| {
                set.iter().filter(|&&pod| pods[pod].0 == card).map(|&pod| pods[pod].1).sum::<u32>()
            };
            let frees = |set: &[usize]| (0..2).any(|card| freed(set, card) >= needed);
            let cost = |set: &[usize]| {
                let costs =
                    set.iter().map(|&pod| Cost::of_pod(priorities[pod], pods[pod].1.into()));
                (!set.contains(&protected)).then(|| costs.sum())
            };
            let search = Search { priorities: &priorities, frees: &frees, cost: &cost };
            let all = (0..128)
                .map(|bits| (0..7).filter(|pod| bits >> pod & 1 == 1).collect::<Vec<usize>>());
            let best = all.filter(|set| frees(set)).filter_map(|set| cost(&set)).min();
            assert_eq!(
                search.quick().and_then(|set| cost(&search.thorough(set))),
                best,
                "{pods:?} {priorities:?} {needed}"
            );
        }
    }
}
