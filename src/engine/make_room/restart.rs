//! Restarts a gang whose running pods tie it to a place where it cannot be whole.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::plan::Planner;
use super::victims::Victims;
use super::{Action, Job, Limits, RoomPlan, Victim};
use crate::engine::{ClusterState, Engine, Offered, PodUpdate, Statement};
use crate::ledger::{ClusterEvent, ScheduleError, Time};
use crate::model::{Node, Uid};

/// MindCluster gives a job 15 minutes to save a checkpoint and end.
pub(super) const LONGEST_RESTART: Duration = Duration::from_secs(20 * 60);
/// How long the room waits for the new pods once the old ones are gone. The job may have been deleted.
const RECREATED_WITHIN: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Restart {
    /// The old pods that have yet to end.
    ending: Vec<Uid>,
    until: Time,
}

impl ClusterState {
    /// Whether the job is a gang of which some pods run, and too few.
    pub fn is_half_running(&self, job: &Job) -> bool {
        job.gang.is_some()
            && self.running_pods(&job.name).iter().any(|&(_, has_cards)| has_cards)
            && !self.has_minimum_without(&job.name, &[])
    }

    /// `None` unless nothing but a restart would let the gang's waiting pods start.
    pub(super) fn plan_restart_for(&self, job: &Job) -> Option<RoomPlan> {
        let is_stuck = self.is_half_running(job)
            && !self.is_room_coming(job)
            && hold_free_room(&self.without_holds_of(&job.name), job).is_none();
        is_stuck.then(|| self.plan_restart(&job.name, job.now))?
    }

    /// Holds room for the whole gang, as if its bound pods were pending again. They are the victims.
    pub fn plan_restart(&self, name: &Arc<str>, now: Timestamp) -> Option<RoomPlan> {
        let (mut cluster, mut victims) = (self.without_holds_of(name), Vec::new());
        let members: Vec<_> = self.pods.groups.pods(name).filter(|it| it.wants_cards).collect();
        let hold_of = |uid| self.ledger.hold_of_pod(uid).filter(|(_, hold)| hold.is_bound());
        let nodes: Vec<&str> =
            members.iter().filter_map(|it| Some(hold_of(&it.pod.uid)?.0.as_str())).collect();
        // The scheduler has said nothing of the bound pods, but may have of one that waits.
        let offered = members.iter().find_map(|it| self.pods.suitable_nodes(&it.pod.uid));
        let offered = offered.map(|offered| offered.union(&Offered::of(&nodes)));
        for info in &members {
            let (uid, pod) = (&info.pod.uid, info.pod.clone());
            let Some((node, hold)) = hold_of(uid) else { continue };
            let request = self.pods.bound_request(uid)?;
            if hold.is_running() {
                victims.push(Victim {
                    pod,
                    node: node.clone(),
                    replacement: None,
                    goes_later: false,
                });
            }
            cluster.evict(uid);
            let pods = &mut cluster.simulate().pods;
            let update =
                PodUpdate { is_confirmed: true, ..PodUpdate::scheduled(&info.pod, request) };
            pods.update(update, self.ledger.now());
            let own = request.membership.constraints.has_own_claims.then(|| Offered::of(&[node]));
            own.iter()
                .chain(&offered)
                .take(1)
                .for_each(|nodes| pods.add_suitable_nodes(uid, nodes));
        }
        let job = cluster.job_of(cluster.pods.get(&members.first()?.pod.uid)?, now)?;
        let plan = hold_free_room(&cluster, &job).filter(|_| job.gang.is_some())?;
        Some(RoomPlan { victims, ..plan })
    }

    pub(in crate::engine) fn is_restarting(&self, gang: &str) -> bool {
        self.restarts.get(gang).is_some_and(|restart| !restart.ending.is_empty())
    }

    pub(in crate::engine) fn advance_restarts(&mut self) {
        let now = self.ledger.now();
        // A pod on an unreachable node ends only when that node returns or is deleted.
        let is_ending = |cluster: &Self, uid: &Uid| {
            let node =
                cluster.ledger.hold_of_pod(uid).and_then(|(node, _)| cluster.ledger.node(node));
            node.is_some_and(|info| !info.node.as_ref().is_some_and(Node::is_unreachable))
        };
        for (gang, Restart { ending, until }) in self.restarts.clone() {
            if until <= now {
                self.end_restart(&gang);
            } else if !ending.is_empty() && !ending.iter().any(|uid| is_ending(self, uid)) {
                let restart = Restart { ending: Vec::new(), until: now + RECREATED_WITHIN };
                self.restarts.insert(gang.clone(), restart);
                self.log_gang_changed(&gang);
            }
        }
    }

    fn end_restart(&mut self, gang: &Arc<str>) {
        if self.ledger.keeps_room_for_restart(gang) {
            self.ledger.withdraw_nominations(gang);
        }
        self.restarts.remove(gang);
        self.log_gang_changed(gang);
    }

    fn log_gang_changed(&mut self, gang: &Arc<str>) {
        if self.pods.groups.contains(gang) {
            self.ledger.log.record(ClusterEvent::GangChanged(gang.clone()));
        }
    }
}

/// Nominates room for the job that is free, or whose pods are ending.
fn hold_free_room(cluster: &Statement, job: &Job) -> Option<RoomPlan> {
    let (cycle, unmovable) = (cluster.cycle(&job.pod, job.request()).ok()?, HashSet::new());
    let (action, limits, gangs) = (Action::Restart, Limits::NONE, Default::default());
    let victims = Victims { cluster, job, action, limits, unmovable: &unmovable, gangs };
    let planner = Planner::new(cluster, &cycle, &victims)?;
    let (gone, layout) = planner.choose()?;
    planner.finish(cluster, &gone, layout)
}

impl Engine {
    /// Holds the plan's room. The gang's new pods wait until its victims have ended.
    pub fn begin_restart(&self, gang: &Arc<str>, plan: RoomPlan) -> Result<(), ScheduleError> {
        let ending: Vec<Uid> = plan.victims.into_iter().map(|victim| victim.pod.uid).collect();
        self.commit(plan.statement)?;
        let mut state = self.lock();
        let until =
            state.ledger.now() + if ending.is_empty() { RECREATED_WITHIN } else { LONGEST_RESTART };
        state.restarts.insert(gang.clone(), Restart { ending, until });
        // Any other plan for the gang that is under way now conflicts.
        state.log_gang_changed(gang);
        Ok(())
    }

    pub fn cancel_restart(&self, gang: &Arc<str>) {
        self.lock().end_restart(gang);
    }
}
