//! Finds the running pods whose cards have failed.

use std::sync::Arc;

use super::{ClusterState, Engine};
use crate::ledger::{Hold, NodeInfo};
use crate::model::{
    BoundPod, Fault, FaultLevel, FaultReport, NodeName, Origin, PodRef, Record, Request,
};
use crate::placement::running::{self, Finding};
use crate::placement::{CycleState, NodeInfoRef};

/// The cluster's faults, as a gang's member that uses RDMA sees them under the default policy.
#[derive(Default)]
pub struct FaultSurvey {
    /// The running pods that an isolating fault hits, each with whether that is a drain.
    pub pods: Vec<(PodRef, bool)>,
    /// How many nodes have cards.
    pub nodes: usize,
    /// Those with an isolating fault other than maintenance, each with whether that hits a pod.
    pub faulty_nodes: Vec<(NodeName, bool)>,
    pub sub_healthy_nodes: foldhash::HashSet<NodeName>,
}

/// A fault that a running pod must mind.
pub struct Hit {
    pub fault: Fault,
    /// Else it is sub-health.
    pub isolates: bool,
    /// The fault and its place, in words.
    pub words: String,
}

impl ClusterState {
    pub fn survey_faults(&self) -> FaultSurvey {
        let (mut survey, demanding) =
            (FaultSurvey::default(), Request { rdma: true, ..Request::default() });
        let Ok(cycle) = CycleState::new(&demanding, &self.policies, true) else { return survey };
        for info in self.ledger.nodes().filter(|info| info.inventory().is_some()) {
            survey.nodes += 1;
            let reports = self.faults_for_running_pods(info);
            let faults = || reports.iter().flat_map(|report| &report.faults);
            if faults().any(|fault| fault.level == FaultLevel::SubHealth) {
                survey.sub_healthy_nodes.insert(info.name.clone());
            }
            if faults().any(|fault| cycle.policy.faults.isolates(fault)) {
                let is_faulty =
                    faults().any(|it| cycle.policy.faults.isolates(it) && !it.is_maintenance());
                let node = NodeInfoRef { faults: &reports, ..info.to_ref() };
                let hit = |hold: &Hold| {
                    let (_, fault) = running::isolating_fault(node, &cycle, &hold.grants)?;
                    Some((hold.pod.clone(), fault.is_maintenance()))
                };
                let holds = info.holds.iter().filter(|hold| hold.is_running() && hold.has_cards());
                let pods: Vec<_> = holds.filter_map(hit).collect();
                let hits_pods = pods.iter().any(|(_, is_drain)| !is_drain);
                survey.faulty_nodes.extend(is_faulty.then(|| (info.name.clone(), hits_pods)));
                survey.pods.extend(pods);
            }
        }
        survey
    }

    /// What hits the pod on these cards, under its own policy. An isolating fault comes before
    /// sub-health, which counts only from the sources that pass the test.
    pub fn fault_of(
        &self,
        pod: &BoundPod,
        request: &Request,
        has_sub_health: impl Fn(&str) -> bool,
    ) -> Option<Hit> {
        let request = Request { shuns_sub_health: false, ..request.clone() };
        let (cycle, info) =
            (self.cycle_alone(&pod.pod.uid, &request).ok()?, self.ledger.node(&pod.node)?);
        // A pod that has failed has no hold any more.
        let recorded = pod.records.iter().flat_map(|(_, record)| match record {
            Record::Holds(grants) => &grants[..],
            Record::Unreadable(_) => &[],
        });
        let held = self.ledger.hold_of_pod(&pod.pod.uid).map(|(_, hold)| hold.grants.clone());
        let grants = Some(held.unwrap_or_else(|| recorded.cloned().collect()))
            .filter(|it| !it.is_empty())?;
        let hit = |(report, fault): Finding, isolates| Hit {
            fault: fault.clone(),
            isolates,
            words: report.describe(fault, info.inventory()),
        };
        let mut reports = self.faults_for_running_pods(info);
        let node = NodeInfoRef { faults: &reports, ..info.to_ref() };
        if let Some(found) = running::isolating_fault(node, &cycle, &grants) {
            return Some(hit(found, true));
        }
        reports.retain(|report| has_sub_health(&report.source));
        let node = NodeInfoRef { faults: &reports, ..info.to_ref() };
        Some(hit(running::sub_health(node, &cycle, &grants)?, false))
    }

    pub fn policy_evicts(&self, request: &Request) -> bool {
        self.policies.get(request.policy.as_deref()).is_ok_and(|policy| policy.faults.evict)
    }

    /// Pods that work one by one lose their work for a sibling's sake only if their own label says so.
    pub fn policy_restarts(&self, request: &Request) -> bool {
        self.policy_evicts(request) && !request.membership.loose
    }

    /// The bound pods of the job that are not ending, each with whether it has cards.
    pub fn running_pods(&self, job: &str) -> Vec<(PodRef, bool)> {
        let holds =
            self.pods.groups.pods(job).filter_map(|it| self.ledger.hold_of_pod(&it.pod.uid));
        let running = holds.filter(|(_, hold)| hold.is_running());
        running.map(|(_, hold)| (hold.pod.clone(), hold.has_cards())).collect()
    }

    /// Whether the job's gang has its minimum even without the pods that `go`.
    pub fn has_minimum_without(&self, job: &Arc<str>, go: &[&PodRef]) -> bool {
        let running = self.running_pods(job);
        let staying = running.iter().filter(|(pod, has_cards)| *has_cards && !go.contains(&pod));
        let minimum = self.pods.groups.gang(job).and_then(|gang| gang.declared);
        minimum.is_some_and(|minimum| minimum <= 1 || minimum <= staying.count())
    }

    /// Where an aggregate reports on the node, an agent's own report only keeps new pods away.
    fn faults_for_running_pods(&self, info: &NodeInfo) -> Vec<FaultReport> {
        let counts = |it: &&FaultReport| {
            it.origin != Origin::Agent || !self.aggregated_nodes.contains(&info.name)
        };
        let mut reports: Vec<FaultReport> = info.faults.iter().filter(counts).cloned().collect();
        reports.iter_mut().for_each(|report| report.faults.retain(|fault| !fault.spares_running));
        reports
    }
}

impl Engine {
    pub fn add_aggregated_nodes<'a>(&self, nodes: impl Iterator<Item = &'a NodeName>) {
        self.lock().aggregated_nodes.extend(nodes.cloned());
    }

    pub fn forget_aggregated_nodes(&self) {
        self.lock().aggregated_nodes.clear();
    }
}
