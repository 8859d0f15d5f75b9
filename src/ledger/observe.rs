//! Changes that the API server dictates. Only the watches may make them on the live ledger, because
//! only they see each object's versions in order.

use std::sync::Arc;
use std::time::Duration;

use super::{Awaiting, ClusterEvent, DELETED_POD_TURN, Hold, Ledger, NodeInfo, Owner, Stage};
use crate::model::{
    Admission, BoundPod, FaultReport, Inventory, Node, NodeName, Record, Uid, widen,
};
use crate::topology::Links;

/// How long a node stays closed after another scheduler has given out cards there.
const FOREIGN_GRANT_PAUSE: Duration = Duration::from_secs(30);

/// How a pod has left the cluster.
pub enum Departure {
    /// It was deleted, or may have been, after it was bound.
    Deleted,
    /// It has failed, with this account of why the kubelet would not admit it.
    Rejected(String),
    /// The kubelet has finished with it, or has never seen it.
    Ended,
}

impl Ledger {
    /// `data_error` says what is wrong with the node's own data. Returns whether anything is new.
    pub fn set_node(
        &mut self,
        name: &NodeName,
        node: Node,
        links: Arc<Links>,
        data_error: Option<String>,
    ) -> bool {
        let is_known = self.node(name).is_some_and(|info| {
            info.node.as_ref() == Some(&node)
                && info.links.as_ref().is_some_and(|old| Arc::ptr_eq(old, &links))
                && info.data_error == data_error
        });
        if !is_known {
            let waste_model = self.forecast.waste_model(node.inventory.as_ref());
            self.update_hardware(name, |info| {
                info.waste_model = waste_model;
                (info.node, info.links, info.data_error) = (Some(node), Some(links), data_error);
                info.remember_cards();
            });
        }
        !is_known
    }

    /// Its pods keep their holds, in case the node registers again.
    pub fn remove_node(&mut self, name: &NodeName) {
        self.update_hardware(name, |info| {
            (info.node, info.links, info.data_error, info.stuck_lock) = (None, None, None, None);
            info.known_cards = Arc::default();
        });
    }

    /// Closes the node for this reason, or opens it again.
    pub fn set_stuck_lock(&mut self, name: &NodeName, why: Option<String>) {
        if self.node(name).is_some_and(|info| info.stuck_lock.is_some() != why.is_some()) {
            self.update_hardware(name, |info| info.stuck_lock = why);
        }
    }

    /// Replaces what `source` says about the node, and leaves other sources alone.
    pub fn set_faults(&mut self, name: &NodeName, source: &str, report: Option<FaultReport>) {
        let report = report.filter(|report| !report.faults.is_empty());
        let mut known = self.nodes.get(name).into_iter().flat_map(|info| &info.faults);
        if known.find(|old| &*old.source == source) != report.as_ref() {
            self.update_hardware(name, |info| info.set_report(source, report));
        }
    }

    /// For a simulation: the node as it would be if it were open, healthy and uncordoned.
    pub fn repair(&mut self, name: &NodeName) {
        self.update_hardware(name, |info| {
            (info.faults, info.stuck_lock, info.foreign_grant, info.history) = Default::default();
            if let Some(node) = &mut info.node {
                (node.closed, node.is_unready) = (None, false);
                node.taints.retain(|taint| !taint.is_passing());
                node.inventory.iter_mut().for_each(Inventory::repair);
            }
        });
    }

    /// Makes the pod hold what its record says. Returns whether it was not yet known as bound.
    pub fn set_bound(&mut self, bound: BoundPod) -> bool {
        let BoundPod {
            pod,
            node,
            host,
            scalars,
            priority,
            scopes,
            lifecycle,
            mut reported,
            mut card_type,
            ..
        } = bound;
        let (mut grants, mut records) = (Vec::new(), Vec::with_capacity(bound.records.len()));
        for (plugin, record) in bound.records {
            match record {
                Record::Holds(held) => {
                    grants.extend(held);
                    records.push((plugin, None));
                }
                Record::Unreadable(why) => records.push((plugin, Some(why.into()))),
            }
        }
        let old = self.hold_of_pod(&pod.uid).filter(|(there, _)| **there == node);
        let (old, mut is_new) = (old.map(|(_, hold)| hold), true);
        if let Some(old @ &Hold { stage: Stage::Bound { reported: was_reported, .. }, .. }) = old {
            // The container keeps what it was given, whatever a later edit says. Only the plugin's
            // first report may move it.
            if was_reported || !reported {
                widen(&mut grants, &old.grants[..old.grants.len() - old.claimed]);
            }
            (reported, is_new) = (reported || was_reported, false);
            card_type = old.card_type.clone().or(card_type);
        }
        // A deleted pod's call on any node may have found this pod's name in an old lock.
        let may_be_stray =
            bound.admission == Admission::Failed && self.nodes().any(NodeInfo::expects_stray_call);
        let (before, info) = (old.map(|old| old.stage.clone()), self.nodes.entry(&node));
        let kubelet_picks = info.kubelet_picks(&grants);
        let awaiting = match records.is_empty() {
            true => Awaiting::Nothing,
            false => info.history.advance(
                before.as_ref(),
                bound.admission,
                kubelet_picks,
                may_be_stray,
                self.now,
            ),
        };
        let stage = Stage::Bound { awaiting, records, reported, lifecycle };
        let owner = Owner::Pod(pod.uid.clone());
        self.withdraw_nominations(&pod.uid);
        let (uid, claimed, choice) = (pod.uid.clone(), 0, None);
        let mut hold = Hold {
            owner,
            pod,
            stage,
            priority,
            grants,
            claimed,
            host,
            scalars,
            card_type,
            scopes,
            choice,
        };
        self.apply_claims(&node, &mut hold);
        self.put(&node, hold);
        self.adopt_claims(&uid);
        is_new
    }

    /// Another scheduler has just bound the pod. If it chose the cards, it may be choosing more
    /// at this moment, from among those that we think free.
    pub fn note_foreign_binding(&mut self, uid: &Uid) {
        let Some((node, hold)) = self.hold_of_pod(uid) else { return };
        let own = &hold.grants[..hold.grants.len() - hold.claimed];
        if !own.is_empty() && self.node(node).is_some_and(|info| !info.kubelet_picks(own)) {
            let (node, grant) = (node.clone(), (hold.pod.clone(), self.now + FOREIGN_GRANT_PAUSE));
            self.update_hardware(&node, |info| info.foreign_grant = Some(grant));
        }
    }

    /// Notes an eviction ahead of the watch, so that the pod is not evicted a second time.
    pub fn mark_leaving(&mut self, uid: &Uid) {
        let Some(node) = self.node_of.get(&Owner::from(uid)).cloned() else { return };
        self.update(&node, |info| {
            for hold in info.holds.iter_mut().filter(|hold| hold.pod.uid == *uid) {
                if let Stage::Bound { lifecycle, .. } = &mut hold.stage {
                    lifecycle.leaving = true;
                }
            }
        });
    }

    pub fn remove_pod(&mut self, uid: &Uid, departure: Departure) {
        self.withdraw_nominations(uid);
        self.nominees.forget_moves(uid);
        let Some((node, hold)) = self.hold_of_pod(uid) else { return };
        let (node, hold, now) = (node.clone(), hold.clone(), self.now);
        let was_admitted = matches!(hold.stage, Stage::Bound { awaiting: Awaiting::Nothing, .. });
        self.log.record(ClusterEvent::PodEnded);
        if !hold.grants.is_empty() {
            self.forecast.mix.depart();
            self.last_end = self.last_end.max(hold.is_bound().then_some(now));
        }
        let info = self.nodes.entry(&node);
        match departure {
            Departure::Deleted if hold.has_turn() && !info.kubelet_picks(&hold.grants) => {
                info.history.keep_turn(now + DELETED_POD_TURN)
            }
            Departure::Rejected(why) if !was_admitted && !hold.grants.is_empty() => {
                info.history.note_rejection(now, format!("it rejected pod {}: {why}", hold.pod));
                self.log.record(ClusterEvent::HardwareChanged);
            }
            _ => {}
        }
        self.remove(&hold.owner);
        if hold.is_bound() {
            self.leave_claims(uid);
        }
    }

    fn update_hardware(&mut self, name: &NodeName, edit: impl FnOnce(&mut NodeInfo)) {
        self.log.record(ClusterEvent::HardwareChanged);
        self.log.record(ClusterEvent::RoomFreed(name.clone()));
        self.update(name, edit);
    }
}
