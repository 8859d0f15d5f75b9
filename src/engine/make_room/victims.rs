//! Which running pods an action may take, and what it costs to take them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Action, Job, Limits};
use crate::engine::ClusterState;
use crate::ledger::{Hold, NodeInfo};
use crate::model::Uid;
use crate::placement::victims::Cost;

/// A bound pod's hold, with its node.
#[derive(Clone, Copy)]
pub struct BoundHold<'a> {
    pub node: &'a NodeInfo,
    pub hold: &'a Hold,
}

/// The pods that a search has taken so far. A clone is cheap.
pub type VictimSet<'a> = imbl::OrdMap<&'a Uid, BoundHold<'a>>;

/// A running gang. Once it falls below its minimum, the rest of it would only waste cards.
pub struct RunningGang<'a> {
    members: Vec<BoundHold<'a>>,
    /// How many members it has above its minimum.
    spare: usize,
    /// Of all its members. `None` if one of them may not go.
    cost: Option<Cost>,
}

pub struct Victims<'a> {
    pub cluster: &'a ClusterState,
    pub job: &'a Job,
    pub action: Action,
    pub limits: Limits<'a>,
    /// The pods for which an earlier attempt has found no new place.
    pub unmovable: &'a HashSet<Uid>,
    pub gangs: RefCell<HashMap<&'a Arc<str>, Rc<RunningGang<'a>>>>,
}

impl<'a> BoundHold<'a> {
    pub fn uid(&self) -> &'a Uid {
        &self.hold.pod.uid
    }
}

impl<'a> Victims<'a> {
    /// The pods of the node that may go, each with what it would cost alone, in the order in which to take them.
    pub fn candidates(&self, node: &'a NodeInfo) -> Vec<(Cost, BoundHold<'a>)> {
        let priced = |hold| {
            let pod = Some(BoundHold { node, hold }).filter(|pod| self.may_go(pod))?;
            let whole = self.gang_of(&pod).filter(|gang| gang.spare == 0);
            Some((whole.map_or(Some(self.price(&pod)), |gang| gang.cost)?, pod))
        };
        let mut candidates: Vec<_> = node.holds.iter().filter_map(priced).collect();
        candidates.sort_by_key(|(cost, pod)| (cost.order_of_taking(), &pod.hold.pod));
        candidates
    }

    /// These pods, and the rest of each gang that they break, without those that are `gone`
    /// already. `None` if that takes a pod that may not go.
    pub fn with_gangs(
        &self,
        gone: &VictimSet,
        pods: &[BoundHold<'a>],
    ) -> Option<Vec<BoundHold<'a>>> {
        let mut all = pods.to_vec();
        for gang in pods.iter().filter_map(|pod| self.gang_of(pod)) {
            let goes = |member: &&BoundHold| {
                gone.contains_key(member.uid()) || all.iter().any(|it| it.uid() == member.uid())
            };
            let staying: Vec<_> = gang.members.iter().filter(|it| !goes(it)).copied().collect();
            if gang.members.len() - staying.len() > gang.spare {
                gang.cost?;
                all.extend(staying);
            }
        }
        Some(all)
    }

    /// The pod, or its whole gang if all of that is `gone`.
    pub fn unit_of(&self, gone: &VictimSet, pod: BoundHold<'a>) -> Vec<BoundHold<'a>> {
        let is_gone =
            |it: &Rc<RunningGang>| it.members.iter().all(|it| gone.contains_key(it.uid()));
        self.gang_of(&pod).filter(is_gone).map_or(vec![pod], |gang| gang.members.clone())
    }

    pub fn cost<'p>(&self, pods: impl IntoIterator<Item = &'p BoundHold<'p>>) -> Cost {
        pods.into_iter().map(|pod| self.price(pod)).sum()
    }

    pub fn is_permitted<'u>(&self, pods: impl Iterator<Item = &'u Uid>) -> bool {
        self.action == Action::Reserve || (self.limits.is_permitted)(&pods.collect::<Vec<_>>())
    }

    /// Preemption takes the lowest priority and then the fewest pods, as kube-scheduler's does.
    fn price(&self, BoundHold { node, hold }: &BoundHold) -> Cost {
        let cards = node.size_of(hold) as u64;
        match self.action {
            // Of a gang's spare members, the first is the last to go: the others may depend on it.
            Action::Preempt
                if self.cluster.pods.gang_of(&hold.pod.uid).is_some_and(|it| it.1 == 0) =>
            {
                Cost::of_pod(hold.priority, cards + 1)
            }
            Action::Preempt => Cost::of_pod(hold.priority, cards),
            Action::Move | Action::Restart | Action::Reserve => Cost::of_cards(cards),
        }
    }

    fn may_go(&self, BoundHold { hold, .. }: &BoundHold) -> bool {
        let (uid, priority) = (&hold.pod.uid, self.job.request().priority);
        if !hold.is_running() || self.job.gang.as_ref().is_some_and(|it| it.ranks.contains_key(uid))
        {
            return false;
        }
        let is_allowed = match self.action {
            // A pod with no cards may be a DaemonSet's, which never ends.
            Action::Reserve => return hold.has_cards(),
            Action::Restart => false,
            Action::Move => {
                hold.priority <= priority
                    && self.cluster.pods.movable(uid).is_some()
                    && !self.cluster.ledger.was_just_moved(uid)
                    && !self.unmovable.contains(uid)
                    && self.cluster.gang_that_needs(uid).is_none()
            }
            // A job's launcher is not among its gang's members, but the job would not survive it.
            Action::Preempt => {
                hold.priority < priority
                    && (hold.has_cards() || self.cluster.gang_that_needs(uid).is_none())
            }
        };
        is_allowed && !(self.limits.is_stuck)(uid) && (self.limits.is_permitted)(&[uid])
    }

    fn gang_of(&self, pod: &BoundHold) -> Option<Rc<RunningGang<'a>>> {
        let name =
            (self.action == Action::Preempt).then(|| self.cluster.gang_that_needs(pod.uid()))??;
        let mut gangs = self.gangs.borrow_mut();
        Some(gangs.entry(name).or_insert_with(|| self.survey(name).into()).clone())
    }

    fn survey(&self, name: &Arc<str>) -> RunningGang<'a> {
        let (ledger, gang) = (&self.cluster.ledger, self.cluster.pods.groups.gang(name));
        let placed = |uid: &Uid| {
            let (node, hold) = ledger.hold_of_pod(uid)?;
            Some(BoundHold { node: ledger.node(node)?, hold }).filter(|_| !hold.is_leaving())
        };
        let pods = gang.iter().flat_map(|gang| &gang.members).filter_map(|it| it.pod.as_ref());
        let members: Vec<BoundHold> = pods.filter_map(placed).collect();
        let minimum = gang.and_then(|gang| gang.declared).unwrap_or(members.len());
        RunningGang {
            spare: members.len().saturating_sub(minimum),
            cost: members.iter().all(|it| self.may_go(it)).then(|| self.cost(&members)),
            members,
        }
    }
}

impl ClusterState {
    /// The gang of a pod whose end would stop other pods' work.
    pub fn gang_that_needs(&self, uid: &Uid) -> Option<&Arc<str>> {
        let membership = &self.pods.get(uid)?.membership;
        let name = membership.job.as_ref().filter(|_| !membership.loose)?;
        let gang = self.pods.groups.gang(name)?;
        let minimum = gang.declared.unwrap_or(gang.members.len());
        (minimum + usize::from(!gang.ranks.contains_key(uid)) > 1).then_some(name)
    }
}
