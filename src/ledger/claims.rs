//! The cards of allocated ResourceClaims.
//!
//! Each claim's cards are in exactly one hold. If one bound pod has the claim to itself, they are
//! in that pod's hold, so that evicting the pod frees them. Otherwise the claim has a hold of its
//! own. Either way, a reservation for the pod keeps only the cards that it has yet to be allocated.

use std::sync::Arc;
use std::time::Duration;

use imbl::HashMap;

use super::{Awaiting, Choice, ClusterEvent, Hold, Ledger, NodeInfo, Owner, Stage, Time};
use crate::model::{
    CardSet, ClaimAllocation, ClaimRef, Grant, Lifecycle, NodeName, PodRef, Reason, Refusal, Share,
    Sharing, Uid,
};
use crate::placement::{self, CycleState, NodeInfoRef};
use crate::policy::Policies;

/// After a denied allocation, the scheduler would pick the same devices on the same node again.
const DENIAL_TTL: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(super) struct Claims {
    /// Each with the claim's version at which we learnt of it.
    allocations: HashMap<Uid, (Arc<ClaimAllocation>, u64)>,
    /// The allocations that we have allowed and the watch has not shown, each with when that was.
    unconfirmed: HashMap<Uid, Time>,
    of_pod: HashMap<Uid, Vec<Uid>>,
    /// By pod: the nodes on which one of its claims was denied, each with an expiry.
    denials: HashMap<Uid, Vec<(NodeName, Time)>>,
}

impl Ledger {
    /// The watch shows this version of a claim. The last version of all is its deletion.
    pub fn set_claim(
        &mut self,
        uid: &Uid,
        resource_version: u64,
        allocation: Option<ClaimAllocation>,
    ) {
        if let Some((_, allowed_at)) = self.unconfirmed_claim(uid) {
            // The write that we allowed can land only on the version that we were shown.
            if resource_version <= allowed_at {
                return;
            }
            self.claims.unconfirmed.remove(uid);
            self.log.record(ClusterEvent::ClaimSettled);
        }
        self.replace_claim(uid, allocation.map(|it| (Arc::new(it), resource_version)));
    }

    /// Holds the cards for a write that may land on this version of the claim.
    pub fn allow_claim(&mut self, allocation: ClaimAllocation, resource_version: u64) {
        let uid = allocation.claim.uid.clone();
        self.claims.unconfirmed.insert(uid.clone(), self.now);
        self.replace_claim(&uid, Some((Arc::new(allocation), resource_version)));
    }

    /// With the claim's version at which we learnt of it.
    pub fn claim(&self, uid: &str) -> Option<(&ClaimAllocation, u64)> {
        self.claims
            .allocations
            .get(uid)
            .map(|(allocation, resource_version)| (&**allocation, *resource_version))
    }

    pub fn unconfirmed_claim(&self, uid: &str) -> Option<(&ClaimAllocation, u64)> {
        self.claim(uid).filter(|_| self.claims.unconfirmed.contains_key(uid))
    }

    /// Those that we allowed at least `age` ago.
    pub fn unconfirmed_claims(&self, age: Duration) -> Vec<ClaimRef> {
        let old = self.claims.unconfirmed.iter().filter(|(_, at)| **at + age <= self.now);
        old.filter_map(|(uid, _)| Some(self.claim(uid)?.0.claim.clone())).collect()
    }

    /// The allocated claims that the pod has to itself.
    pub fn own_claims(&self, pod: &str) -> impl Iterator<Item = &ClaimAllocation> {
        self.claims_of(pod).filter(|it| it.sole_pod().is_some())
    }

    /// Whether [`Self::check_claims`] or a hold treats the pod unlike others with its request.
    pub fn has_claim_history(&self, pod: &str) -> bool {
        self.claims.of_pod.contains_key(pod) || self.claims.denials.contains_key(pod)
    }

    /// Refuses a node on which the pod's claims cannot be had.
    pub fn check_claims(
        &self,
        pod: &str,
        cycle: &CycleState,
        info: &NodeInfo,
    ) -> Result<(), Refusal> {
        if self.claims.denials.get(pod).into_iter().flatten().any(|(node, _)| *node == info.name) {
            return Err(Reason::ClaimDenied.unresolvable());
        }
        self.own_claims(pod).try_for_each(|claim| match claim.node == info.name {
            true => placement::check_health(info.to_ref(), cycle, &claim.grants),
            false => Err(Reason::ClaimElsewhere.unresolvable()),
        })
    }

    /// Filter has passed the node for the pod, and then its claim could not be allowed there.
    pub fn deny_claim(&mut self, pod: &Uid, node: &NodeName) {
        let until = self.now + DENIAL_TTL;
        self.claims.denials.entry(pod.clone()).or_default().push((node.clone(), until));
        let _ = self.unreserve(pod);
    }

    pub(super) fn expire_denials(&mut self) {
        for (pod, denials) in self.claims.denials.clone() {
            let (over, rest): (Vec<_>, _) = denials.into_iter().partition(|it| it.1 <= self.now);
            over.into_iter().for_each(|(node, _)| self.log.record(ClusterEvent::RoomFreed(node)));
            self.claims.denials =
                self.claims.denials.alter(|_| (!rest.is_empty()).then_some(rest), pod);
        }
    }

    /// Chooses anew for each hold that a claim has taken a card from. One with no room is given up.
    pub fn move_overlapping_holds(&mut self, node: &NodeName, policies: &Policies) {
        let holds = self
            .node(node)
            .filter(|it| it.has_tentative_holds)
            .into_iter()
            .flat_map(|it| &it.holds);
        let movable =
            holds.filter(|hold| hold.is_hard() && !hold.is_bound() && !hold.is_nominated());
        for hold in Vec::from_iter(movable.cloned()) {
            let Some((info, choice)) = self.node(node).zip(hold.choice.as_ref()) else { continue };
            let loads = info.promised().cards;
            let overfull = CardSet::matching(&loads, |load| !load.used.within(load.capacity));
            if !info.inventory().is_some_and(|it| it.granted(&hold.grants).meets(overfull)) {
                continue;
            }
            let is_own = |it: &Hold| {
                it.owner == hold.owner
                    || matches!(&it.owner, Owner::Claim(_, Some(pod)) if *pod == hold.pod.uid)
            };
            let usage = info.tally(|it| it.is_hard() && !it.is_nominated() && !is_own(it));
            let there = NodeInfoRef { usage: &usage, ..info.to_ref() };
            let chosen =
                CycleState::new(&choice.request, policies, choice.multi_pod).and_then(|cycle| {
                    Ok(Choice::new(&placement::place(there, &cycle)?, there, &cycle))
                });
            match (chosen, &hold.owner) {
                (Ok(chosen), _) => {
                    let choice = Some(Arc::new(Choice { rank: choice.rank.clone(), ..chosen }));
                    let mut moved = Hold { choice, ..hold };
                    self.apply_claims(node, &mut moved);
                    self.put(node, moved);
                }
                (Err(_), Owner::Rank(rank)) => self.release_rank(rank),
                (Err(_), owner) => {
                    let rank = choice.rank.clone();
                    self.give_up(owner);
                    rank.iter().for_each(|rank| self.release_rank(rank));
                }
            }
        }
    }

    /// Moves the claims' cards into the hold of a pod that is now bound.
    pub(super) fn adopt_claims(&mut self, pod: &Uid) {
        for claim in Vec::from_iter(self.claims_of(pod).filter(|it| self.is_in_pod(it)).map(owner))
        {
            self.remove(&claim);
        }
    }

    /// A bound pod has ended. Its claims keep their cards until the watch shows them as freed.
    pub(super) fn leave_claims(&mut self, pod: &Uid) {
        for uid in self.claims.of_pod.get(pod).cloned().unwrap_or_default() {
            let Some((old, resource_version)) = self.claim(&uid) else { continue };
            let mut new = old.clone();
            new.pods.retain(|other| other != pod);
            let is_freed = self.is_simulation && new.ends_with_pods && new.pods.is_empty();
            self.replace_claim(&uid, (!is_freed).then(|| (Arc::new(new), resource_version)));
        }
    }

    /// Gives the pod's hold the grants that its claims call for.
    pub(super) fn apply_claims(&self, node: &str, hold: &mut Hold) {
        let claims = self.claims_of(&hold.pod.uid).filter(|it| it.node == node);
        let Some(choice) = &hold.choice else {
            // A claim that is shared has its own hold, but a fault of its cards still hits the pod.
            let grants = claims.flat_map(|claim| {
                let nothing = |it: &Grant| Grant {
                    share: Share::default(),
                    sharing: Sharing::default(),
                    ..it.clone()
                };
                claim
                    .grants
                    .iter()
                    .map(move |it| claim.sole_pod().map_or_else(|| nothing(it), |_| it.clone()))
            });
            hold.grants.truncate(hold.grants.len() - hold.claimed);
            let recorded = hold.grants.len();
            hold.grants.extend(grants);
            hold.claimed = hold.grants.len() - recorded;
            return;
        };
        if choice.request.cards.get(choice.alternative).is_some_and(|it| it.kind.plugin.is_dra) {
            let allocated = claims.filter(|it| it.sole_pod().is_some()).flat_map(|it| &it.grants);
            hold.grants = unallocated(choice, allocated);
        }
    }

    fn claims_of(&self, pod: &str) -> impl Iterator<Item = &ClaimAllocation> {
        self.claims.of_pod.get(pod).into_iter().flatten().filter_map(|uid| Some(self.claim(uid)?.0))
    }

    fn is_in_pod(&self, claim: &ClaimAllocation) -> bool {
        let hold = claim.sole_pod().and_then(|pod| self.hold_of_pod(pod));
        hold.is_some_and(|(node, hold)| *node == claim.node && hold.is_bound())
    }

    fn replace_claim(&mut self, uid: &Uid, new: Option<(Arc<ClaimAllocation>, u64)>) {
        let old = self.claims.allocations.remove(uid).map(|(allocation, _)| allocation);
        self.claims.allocations.extend(new.clone().map(|new| (uid.clone(), new)));
        let new = new.map(|(allocation, _)| allocation);
        if old == new {
            return;
        }
        if let Some(old) = &old {
            self.remove(&owner(old));
            for pod in &old.pods {
                let mut claims = self.claims.of_pod.remove(pod).unwrap_or_default();
                claims.retain(|other| other != uid);
                self.claims.of_pod.extend((!claims.is_empty()).then(|| (pod.clone(), claims)));
            }
        }
        if let Some(new) = &new {
            for pod in &new.pods {
                self.claims.of_pod.entry(pod.clone()).or_default().push(uid.clone());
            }
            if !self.is_in_pod(new) {
                self.put(&new.node, hold_of(new));
            }
        }
        for pod in old.iter().chain(&new).flat_map(|claim| &claim.pods) {
            let Some((node, earlier)) = self.hold_of_pod(pod) else { continue };
            let (node, mut hold) = (node.clone(), earlier.clone());
            self.apply_claims(&node, &mut hold);
            if hold.grants != earlier.grants {
                self.put(&node, hold);
            }
        }
    }
}

fn owner(claim: &ClaimAllocation) -> Owner {
    Owner::Claim(claim.claim.uid.clone(), claim.sole_pod().cloned())
}

fn hold_of(allocation: &ClaimAllocation) -> Hold {
    let ClaimAllocation { claim, grants, pods, ends_with_pods, .. } = allocation;
    let lifecycle =
        Lifecycle { leaving: *ends_with_pods && pods.is_empty(), ..Lifecycle::default() };
    Hold {
        owner: owner(allocation),
        pod: PodRef { name: format!("{}#claim", claim.name).into(), ..claim.clone() },
        stage: Stage::Bound {
            awaiting: Awaiting::Nothing,
            records: Vec::new(),
            reported: false,
            lifecycle,
        },
        priority: i32::MAX,
        grants: grants.clone(),
        claimed: 0,
        host: Default::default(),
        scalars: Default::default(),
        card_type: None,
        scopes: Default::default(),
        choice: None,
    }
}

/// The chosen grants, less one for each that is allocated: that of the same card, if there is one.
fn unallocated<'a>(choice: &Choice, allocated: impl Iterator<Item = &'a Grant>) -> Vec<Grant> {
    let (mut rest, mut elsewhere) = (choice.assignment.concat(), 0);
    for grant in allocated {
        let same = |it: &Grant| it.card == grant.card && it.share == grant.share;
        match rest
            .iter()
            .position(same)
            .or_else(|| rest.iter().position(|it| it.card == grant.card))
        {
            Some(position) => drop(rest.remove(position)),
            None => elsewhere += 1,
        }
    }
    rest.truncate(rest.len().saturating_sub(elsewhere));
    rest
}
