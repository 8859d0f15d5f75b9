//! Works out a job's size, and gives each of its pods a rank of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::model::{Gang, Locality, MAX_GANG, Member, Membership, Request, Uid, Workload};

/// The roles that come first in their job. The others follow by name.
const LEADING_ROLES: [&str; 6] = ["launcher", "driver", "master", "chief", "leader", "head"];

#[derive(Clone)]
pub struct Enrolment {
    pub membership: Membership,
    pub wants_cards: bool,
    /// Its request, or an alike pod's, while it is unbound.
    pub shape: Option<Arc<Request>>,
    pub arrival: u64,
    /// Kept, so that a pod with no rank of its own does not move when another leaves.
    pub given_rank: Option<u32>,
}

impl Enrolment {
    pub fn is_bound(&self) -> bool {
        self.wants_cards && self.shape.is_none()
    }
}

#[derive(Clone, Copy)]
pub enum Sizing<'a> {
    Counted,
    Awaited,
    Declared(u32),
    Copies(&'a Workload, u32),
}

pub fn draw_up(
    name: &Arc<str>,
    pods: &mut HashMap<Uid, Enrolment>,
    sizing: Sizing,
    owners: &[&Workload],
) -> Gang {
    let (workload, declared) = match sizing {
        Sizing::Counted | Sizing::Awaited => (None, None),
        Sizing::Declared(size) => (None, Some(size)),
        Sizing::Copies(workload, copies) => {
            (Some(workload), Some(workload.size.saturating_mul(copies)))
        }
    };
    let mut pods: Vec<(&Uid, &mut Enrolment)> = pods.iter_mut().collect();
    pods.sort_by_key(|(_, pod)| (!pod.is_bound(), pod.arrival));
    give_ranks(&mut pods, workload);

    // Pods without cards are none of our business, so the ranks close up over them.
    let (with_cards, without): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|(_, pod)| pod.wants_cards);
    let mut skipped: Vec<u32> = without.iter().filter_map(|(_, pod)| pod.given_rank).collect();
    skipped.sort_unstable();
    let is_in_size = |pod: &Enrolment| {
        workload.and_then(|workload| workload.roles.get(&pod.membership.post.role)) != Some(&0)
    };
    let cardless = without.iter().filter(|(_, pod)| is_in_size(pod)).count();
    let finished = owners.iter().map(|owner| owner.finished as usize).max().unwrap_or(0);
    let declared =
        declared.map(|size| (size.min(MAX_GANG) as usize).saturating_sub(cardless + finished));

    let shapes = commonest_first(with_cards.iter().filter_map(|(_, pod)| pod.shape.as_ref()));
    let member = |(uid, pod): &(&Uid, &mut Enrolment)| {
        let rank = pod.given_rank.unwrap_or(0);
        let shape = pod
            .shape
            .as_ref()
            .and_then(|own| shapes.iter().position(|shape| Arc::ptr_eq(shape, own)));
        Member {
            rank: rank - skipped.partition_point(|&other| other < rank) as u32,
            pod: Some(Uid::clone(uid)),
            shape: shape.unwrap_or(0),
        }
    };
    let mut members: Vec<Member> = with_cards.iter().map(member).collect();
    let ranks: HashMap<Uid, u32> =
        members.iter().filter_map(|member| Some((member.pod.clone()?, member.rank))).collect();
    let taken: HashSet<u32> = ranks.values().copied().collect();
    let to_come = (0..)
        .filter(|rank| !taken.contains(rank))
        .take(declared.unwrap_or(0).saturating_sub(members.len()));
    members.extend(to_come.map(|rank| Member { rank, pod: None, shape: 0 }));
    members.sort_by_key(|member| member.rank);
    let silent = Ok(Locality::default());
    Gang {
        name: name.clone(),
        members,
        ranks,
        declared,
        awaits_workload: matches!(sizing, Sizing::Awaited),
        shapes,
        locality: owners
            .iter()
            .map(|owner| &owner.locality)
            .find(|own| **own != silent)
            .unwrap_or(&silent)
            .clone(),
    }
}

/// A rank that the pod states comes first, then one that follows from its post, then the one that
/// it had, and then the lowest that is free.
fn give_ranks(pods: &mut [(&Uid, &mut Enrolment)], workload: Option<&Workload>) {
    let posts = || pods.iter().map(|(_, pod)| &pod.membership.post);
    let per_copy = posts()
        .filter_map(|post| post.index)
        .fold(workload.map_or(1, |workload| workload.size), |most, index| {
            most.max(index.saturating_add(1))
        });
    let order = |role: &str| (!LEADING_ROLES.contains(&role), role.to_owned());
    let mut lengths: BTreeMap<_, u32> = workload
        .iter()
        .flat_map(|workload| &workload.roles)
        .map(|(role, &count)| (order(role), count))
        .collect();
    for post in posts() {
        let length = lengths.entry(order(&post.role)).or_default();
        *length = post.index.unwrap_or(0).saturating_add(1).max(*length);
    }
    let by_post = |pod: &Enrolment| {
        let post = &pod.membership.post;
        let earlier = lengths
            .range(..order(&post.role))
            .fold(0, |sum: u32, (_, &length)| sum.saturating_add(length));
        post.copy.checked_mul(per_copy)?.checked_add(post.index?)?.checked_add(earlier)
    };
    type Claim<'a> = &'a dyn Fn(&Enrolment) -> Option<u32>;
    let claims: [Claim; 3] = [&|pod| pod.membership.rank, &by_post, &|pod| pod.given_rank];
    let (mut taken, mut ranks) = (HashSet::new(), vec![None; pods.len()]);
    for claim in claims {
        for ((_, pod), rank) in pods.iter().zip(&mut ranks).filter(|(_, rank)| rank.is_none()) {
            *rank = claim(pod).filter(|&rank| taken.insert(rank));
        }
    }
    let mut free = (0..).filter(|rank| !taken.contains(rank));
    for ((_, pod), rank) in pods.iter_mut().zip(ranks) {
        pod.given_rank = rank.or_else(|| free.next());
    }
}

fn commonest_first<'a>(requests: impl Iterator<Item = &'a Arc<Request>>) -> Vec<Arc<Request>> {
    let mut counts = HashMap::new();
    for (position, request) in requests.enumerate() {
        counts.entry(Arc::as_ptr(request)).or_insert((request, 0, position)).1 += 1;
    }
    let mut shapes: Vec<_> = counts.into_values().collect();
    // Among equals the later, since a leader tends to come before its workers.
    shapes.sort_by_key(|&(_, count, position)| Reverse((count, position)));
    shapes.into_iter().map(|(request, ..)| request.clone()).collect()
}
