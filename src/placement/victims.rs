//! Which of a node's pods to evict: of the lowest priorities that will do, as few as possible.

/// How many sets are tried in search of a smaller one than the quick method finds.
const THOROUGH: usize = 4096;

/// Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    highest_priority: Option<i32>,
    pods: usize,
    all_priorities: i64,
}

/// `priorities` are those of the pods that may be evicted, in rising order. A set of them, by
/// position, must `free` room for the pod and be `permitted`.
pub struct Search<'a> {
    pub priorities: &'a [i32],
    pub frees: &'a dyn Fn(&[usize]) -> bool,
    pub permitted: &'a dyn Fn(&[usize]) -> bool,
}

impl Search<'_> {
    pub fn cost(&self, victims: &[usize]) -> Cost {
        let priorities = victims.iter().map(|&pod| self.priorities[pod]);
        Cost {
            highest_priority: priorities.clone().max(),
            pods: victims.len(),
            all_priorities: priorities.map(i64::from).sum(),
        }
    }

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

    /// Tries sets from the smallest up, and falls back on the quick method's.
    pub fn thorough(&self) -> Option<Vec<usize>> {
        let quick = self.quick()?;
        let fallback = Some(quick.clone()).filter(|victims| (self.permitted)(victims));
        let needed = quick.last().map_or(0, |last| last + 1);
        let mut tries = 0..THOROUGH;
        for end in self.ceilings().filter(|&end| end >= needed) {
            for size in 0..=end {
                let sets = std::iter::successors(Some((0..size).collect()), |set: &Vec<usize>| {
                    next_set(set, end)
                });
                let good = sets
                    .zip(&mut tries)
                    .map(|(set, _)| set)
                    .filter(|set| (self.permitted)(set) && (self.frees)(set));
                if let Some(best) = good.min_by_key(|set| self.cost(set)) {
                    return Some(best);
                }
            }
        }
        fallback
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
            let permitted = |set: &[usize]| !set.contains(&protected);
            let search = Search { priorities: &priorities, frees: &frees, permitted: &permitted };
            let all = (0..128)
                .map(|bits| (0..7).filter(|pod| bits >> pod & 1 == 1).collect::<Vec<usize>>());
            let best =
                all.filter(|set| frees(set) && permitted(set)).map(|set| search.cost(&set)).min();
            assert_eq!(
                search.thorough().map(|set| search.cost(&set)),
                best,
                "{pods:?} {priorities:?} {needed}"
            );
        }
    }
}
