//! Works out a job's size, and gives each of its pods a rank of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::pods::PodInfo;
use crate::model::{
    AffinityTerm, Gang, Locality, MAX_GANG, MAX_SHAPES, Member, Request, TermBits, Uid, Workload,
};

/// The roles that come first in their job. The others follow by name.
const LEADING_ROLES: [&str; 6] = ["launcher", "driver", "master", "chief", "leader", "head"];

#[derive(Clone, Copy)]
pub enum Sizing<'a> {
    /// The job is as large as the number of its pods.
    ByPodCount,
    /// Its workload does not exist yet.
    Awaited,
    Declared(u32),
    /// Not counting the pods without cards.
    WithCards(u32),
    Copies(&'a Workload, u32),
}

/// `pods` are in the order of their arrival. Also returns the rank of each in the whole job.
pub fn build_gang(
    name: &Arc<str>,
    mut pods: Vec<&PodInfo>,
    earlier_ranks: &HashMap<Uid, u32>,
    sizing: Sizing,
    owners: &[&Workload],
) -> (Gang, HashMap<Uid, u32>) {
    let (workload, declared) = match sizing {
        Sizing::ByPodCount | Sizing::Awaited => (None, None),
        Sizing::Declared(size) | Sizing::WithCards(size) => (None, Some(size)),
        Sizing::Copies(workload, copies) => {
            (Some(workload), Some(workload.size.saturating_mul(copies)))
        }
    };
    pods.sort_by_key(|pod| !pod.is_bound_with_cards());
    // MindCluster gives a pod with no chips the same rank as the first worker.
    let has_rank = |pod: &&PodInfo| pod.wants_cards || !pod.membership.ranks_skip_cardless;
    let ranked: Vec<&PodInfo> = pods.iter().copied().filter(has_rank).collect();
    let job_ranks = give_ranks(&ranked, earlier_ranks, workload);
    let job_rank = |pod: &PodInfo| job_ranks.get(&pod.pod.uid).copied().unwrap_or(0);

    // We do not place pods without cards, so the gang's ranks close up over them.
    let (with_cards, without): (Vec<&PodInfo>, Vec<_>) =
        pods.into_iter().partition(|pod| pod.wants_cards);
    let mut skipped: Vec<u32> = without.iter().copied().filter(has_rank).map(job_rank).collect();
    skipped.sort_unstable();
    let is_in_size = |pod: &PodInfo| {
        !matches!(sizing, Sizing::WithCards(_))
            && workload.and_then(|workload| workload.roles.get(&pod.membership.replica.role))
                != Some(&0)
    };
    let cardless = without.iter().filter(|pod| is_in_size(pod)).count();
    let finished = owners.iter().map(|owner| owner.finished as usize).max().unwrap_or(0);
    let declared =
        declared.map(|size| (size.min(MAX_GANG) as usize).saturating_sub(cardless + finished));

    let shapes = commonest_first(with_cards.iter().filter_map(|pod| pod.request.as_ref()));
    let terms = terms_among(&with_cards);
    let member = |pod: &&PodInfo| {
        let shape = |own: &Arc<Request>| shapes.iter().position(|shape| shape.has_shape_of(own));
        Member {
            rank: job_rank(pod) - skipped.partition_point(|&other| other < job_rank(pod)) as u32,
            pod: Some(pod.pod.uid.clone()),
            shape: pod.request.as_ref().and_then(shape).unwrap_or(0),
            request: pod.request.clone(),
            terms: TermBits::of(&pod.membership.constraints, &terms),
            super_pod_rank: pod.membership.super_pod_rank.filter(|_| pod.is_bound_with_cards()),
        }
    };
    let mut members: Vec<Member> = with_cards.iter().map(member).collect();
    let ranks: HashMap<Uid, u32> =
        members.iter().filter_map(|member| Some((member.pod.clone()?, member.rank))).collect();
    let taken: HashSet<u32> = ranks.values().copied().collect();
    let to_come = (0..)
        .filter(|rank| !taken.contains(rank))
        .take(declared.unwrap_or(0).saturating_sub(members.len()));
    let usual = shapes.first();
    let bits = usual.map(|it| TermBits::of(&it.membership.constraints, &terms)).unwrap_or_default();
    members.extend(to_come.map(|rank| Member {
        rank,
        pod: None,
        shape: 0,
        request: usual.cloned(),
        terms: bits,
        super_pod_rank: None,
    }));
    members.sort_by_key(|member| member.rank);
    let unset = Ok(Locality::default());
    let locality = owners.iter().map(|owner| &owner.locality).find(|own| **own != unset);
    let (name, locality) = (name.clone(), locality.unwrap_or(&unset).clone());
    let awaits_workload = matches!(sizing, Sizing::Awaited);
    let is_leader_alone = job_ranks.values().all(|&rank| rank == 0)
        && owners.iter().any(|owner| owner.has_unlike_leader);
    let gang = Gang {
        name,
        members,
        ranks,
        declared,
        awaits_workload,
        is_leader_alone,
        shapes,
        terms,
        locality,
    };
    (gang, job_ranks)
}

/// The terms that one of these pods has and that select one. The scheduler's verdicts cover the rest.
fn terms_among(pods: &[&PodInfo]) -> Vec<AffinityTerm> {
    let constraints = || pods.iter().map(|pod| &pod.membership.constraints);
    let mut terms = Vec::new();
    for term in constraints().flat_map(|it| &it.terms) {
        if terms.len() < TermBits::MAX_TERMS && !terms.contains(term) {
            terms.push(term.clone());
        }
    }
    terms.retain(|term| constraints().any(|it| term.selects(&it.labels)));
    terms
}

/// A rank that the pod states comes first, then one that follows from its replica index, then the
/// one that it had, and then the lowest that is free.
fn give_ranks(
    pods: &[&PodInfo],
    earlier: &HashMap<Uid, u32>,
    workload: Option<&Workload>,
) -> HashMap<Uid, u32> {
    let replicas = || pods.iter().map(|pod| &pod.membership.replica);
    let per_copy = replicas()
        .filter_map(|replica| Some(replica.index?.saturating_add(1)))
        .fold(workload.map_or(1, |workload| workload.size), u32::max);
    let order = |role: &str| (!LEADING_ROLES.contains(&role), role.to_owned());
    let roles = workload.iter().flat_map(|workload| &workload.roles);
    let mut lengths: BTreeMap<_, u32> = roles.map(|(role, &count)| (order(role), count)).collect();
    for replica in replicas() {
        let length = lengths.entry(order(&replica.role)).or_default();
        *length = replica.index.unwrap_or(0).saturating_add(1).max(*length);
    }
    let by_index = |pod: &PodInfo| {
        let replica = &pod.membership.replica;
        let before = lengths.range(..order(&replica.role));
        let before = before.fold(0, |sum: u32, (_, &length)| sum.saturating_add(length));
        replica.copy.checked_mul(per_copy)?.checked_add(replica.index?)?.checked_add(before)
    };
    type Source<'a> = &'a dyn Fn(&PodInfo) -> Option<u32>;
    let sources: [Source; 3] =
        [&|pod| pod.membership.rank, &by_index, &|pod| earlier.get(&pod.pod.uid).copied()];
    let (mut taken, mut ranks) = (HashSet::new(), vec![None; pods.len()]);
    for source in sources {
        for (pod, rank) in pods.iter().zip(&mut ranks).filter(|(_, rank)| rank.is_none()) {
            *rank = source(pod).filter(|&rank| taken.insert(rank));
        }
    }
    let mut free = (0..).filter(|rank| !taken.contains(rank));
    let ranks = pods.iter().zip(ranks);
    ranks
        .filter_map(|(pod, rank)| Some((pod.pod.uid.clone(), rank.or_else(|| free.next())?)))
        .collect()
}

/// One of each group of alike requests. It stops at one more than can be planned.
fn commonest_first<'a>(requests: impl Iterator<Item = &'a Arc<Request>>) -> Vec<Arc<Request>> {
    let mut shapes: Vec<(&Arc<Request>, usize)> = Vec::new();
    for request in requests {
        match shapes.iter().position(|(shape, _)| shape.has_shape_of(request)) {
            Some(known) => shapes[known].1 += 1,
            None if shapes.len() > MAX_SHAPES => break,
            None => shapes.push((request, 1)),
        }
    }
    // Among equals the later comes first, since a leader tends to come before its workers.
    shapes.reverse();
    shapes.sort_by_key(|&(_, count)| Reverse(count));
    shapes.into_iter().map(|(request, _)| request.clone()).collect()
}
