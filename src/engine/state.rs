//! All that the engine knows of the cluster, as one value.

use std::sync::Arc;

use imbl::{HashSet, OrdMap};

use super::make_room::Restart;
use super::pods::{PodTable, PodUpdate};
use crate::ledger::{ClusterEvent, Departure, Ledger};
use crate::model::{NodeName, PodRef, Reason, Refusal, Request, Uid, Workload};
use crate::placement::CycleState;
use crate::placement::gang::GangMember;
use crate::policy::Policies;

/// A clone is cheap, and shares its memory with the original until one of them is written.
#[derive(Clone, Default)]
pub struct ClusterState {
    pub ledger: Ledger,
    pub pods: PodTable,
    pub policies: Policies,
    /// The top-of-rack switches are not linked to one another.
    pub(super) is_single_tor_layer: bool,
    /// The optional kinds that the API server fails to list.
    pub(super) unreadable: OrdMap<&'static str, Dependency>,
    /// The nodes on which a fault source of [`crate::model::Origin::Aggregate`] reports.
    pub(super) aggregated_nodes: HashSet<NodeName>,
    /// By gang.
    pub(super) restarts: OrdMap<Arc<str>, Restart>,
}

/// What an optional kind tells us, and so which pods must wait while it cannot be listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    /// Every pod with cards.
    Quotas,
    /// The pods that must stay within a group of nodes.
    Fabric,
    /// The pods of such a workload that we have not seen.
    Workloads,
    /// The pods that a DRA driver could serve.
    Claims,
}

impl ClusterState {
    /// Resolves the pod's policy, gang and quota. An error applies to every node.
    pub fn cycle<'r>(&self, pod: &PodRef, request: &'r Request) -> Result<CycleState<'r>, Refusal> {
        if request.membership.job.as_ref().is_some_and(|gang| self.is_restarting(gang)) {
            return Err(Reason::GangRestarting.unresolvable());
        }
        let mut cycle = self.cycle_alone(&pod.uid, request)?;
        if let Some((gang, rank)) = self.pods.gang_of(&pod.uid)
            && self.pods.get(&pod.uid).is_some_and(|info| info.request.is_some())
        {
            cycle.member =
                GangMember::new(gang, rank, request, &cycle.policy, self.is_single_tor_layer)?;
        }
        if let Some(kind) = self.missing_kind(&cycle) {
            return Err(unreadable(kind));
        }
        let rank = cycle.gang_rank().cloned().map(crate::ledger::Owner::Rank);
        let nominations = self.ledger.nominations_for(&pod.uid, request);
        let own = rank.into_iter().chain([(&pod.uid).into()]);
        let own = own.chain(nominations.map(|(_, hold)| hold.owner.clone()));
        let mut allowances = self.ledger.allowances(&pod.namespace, own);
        allowances.retain(|it| it.covers(&request.scopes));
        Ok(CycleState { allowances, ..cycle })
    }

    /// The pod with its rank, but with no regard to its gang's plan or to quotas.
    pub(super) fn cycle_alone<'r>(
        &self,
        uid: &Uid,
        request: &'r Request,
    ) -> Result<CycleState<'r>, Refusal> {
        let (membership, gang) = (&request.membership, self.pods.gang_of(uid));
        let has_others = gang.as_ref().is_some_and(|(gang, _)| gang.members.len() > 1);
        let cycle = CycleState::new(request, &self.policies, membership.several || has_others)?;
        let rank = membership.rank.or(gang.map(|(_, rank)| rank)).or(membership.replica.index);
        Ok(CycleState { rank, ..cycle })
    }

    /// No claim can be judged while one of the DRA kinds has never been listed.
    pub fn ensure_claims_readable(&self) -> Result<(), Refusal> {
        let mut kinds = self.unreadable.iter().filter(|(_, it)| **it == Dependency::Claims);
        kinds.next().map_or(Ok(()), |(kind, _)| Err(unreadable(kind)))
    }

    fn missing_kind(&self, cycle: &CycleState) -> Option<&'static str> {
        let needs = |kind: &str, dependency| match dependency {
            Dependency::Quotas => !cycle.request.cards.is_empty(),
            Dependency::Claims => cycle.request.has_claims(),
            Dependency::Fabric => cycle.member.as_ref().is_some_and(GangMember::has_bounds),
            Dependency::Workloads => (cycle.request.membership.dependencies())
                .any(|(own, name)| own == kind && self.pods.groups.workload(own, &name).is_none()),
        };
        self.unreadable.iter().find(|(kind, dependency)| needs(kind, **dependency)).map(|it| *it.0)
    }

    /// Adds the pod to the pod table, or updates it there. A new pod with cards also counts in the
    /// mix of requests, which the caller should then review.
    pub fn update_pod(&mut self, update: PodUpdate) {
        let is_new = !self.pods.get(&update.pod.uid).is_some_and(|known| known.wants_cards);
        if let Some(request) = update.request.as_ref().filter(|_| is_new && update.wants_cards) {
            self.ledger.count_arrival(request);
        }
        let changed = self.pods.update(update, self.ledger.now());
        self.note_gangs(changed);
    }

    pub fn remove_pod(&mut self, uid: &Uid, departure: Departure) {
        self.ledger.remove_pod(uid, departure);
        self.drop_from_table(uid);
    }

    /// Leaves the pod's hold alone.
    pub fn drop_from_table(&mut self, uid: &Uid) {
        let changed = self.pods.remove(uid);
        self.note_gangs(changed);
    }

    /// `None` for a workload that is gone.
    pub fn set_workload(&mut self, kind: &'static str, name: Arc<str>, workload: Option<Workload>) {
        let changed = self.pods.groups.set_workload(kind, name, workload);
        self.note_gangs(changed);
    }

    pub(super) fn note_gangs(&mut self, changed: impl IntoIterator<Item = Arc<str>>) {
        for gang in changed {
            if self.pods.groups.contains(&gang) {
                self.ledger.log.record(ClusterEvent::GangChanged(gang));
            } else {
                self.ledger.forget_gang(&gang);
            }
        }
    }
}

fn unreadable(kind: &'static str) -> Refusal {
    let name = kind.split('/').next().unwrap_or(kind).trim_end_matches('.');
    Reason::UnreadableKind(name).unresolvable()
}
