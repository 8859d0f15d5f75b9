//! Finds the unschedulable pods that would fit now. kube-scheduler cannot see our capacity, so it
//! has to be told to retry them.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::gangs::PreFilter;
use super::offered::Offered;
use super::pods::{PodInfo, Unschedulable};
use super::{ClusterState, Engine, Statement};
use crate::ledger::{ClusterEvent, Generation, Trials};
use crate::model::{NodeName, PodRef, Uid};
use crate::placement::CycleState;
use crate::placement::gang::PlanKey;

/// Checks each pod against each event once. Refusing a pod frees nothing, so this cannot loop.
#[derive(Default)]
pub struct Requeuer {
    /// By pod: its attempt, and the generation up to which nothing has helped it.
    checked: HashMap<Uid, (u64, Generation)>,
}

/// One look at the cluster.
struct Pass<'a> {
    engine: &'a Engine,
    view: &'a ClusterState,
    /// The nodes that have freed room, oldest event first.
    freed: Vec<(Generation, &'a NodeName)>,
    /// Whether a gang can be planned on these nodes.
    gangs: HashMap<PlanKey, (Option<Offered>, bool)>,
}

impl Requeuer {
    /// Up to `limit` pods that fit, each with its attempt: highest priority first, then the longest
    /// waiting. A pod is returned again until [`Engine::requeued`] is called, unless it `is_busy`.
    pub fn due(
        &mut self,
        engine: &Engine,
        limit: usize,
        is_busy: impl Fn(&Uid) -> bool,
    ) -> Vec<(PodRef, u64)> {
        let (view, earlier) = (engine.view(), std::mem::take(&mut self.checked));
        let since = |info: &PodInfo, refused: &Unschedulable| match earlier.get(&info.pod.uid) {
            Some(&(attempt, generation)) if attempt == refused.attempt => generation,
            _ => refused.generation,
        };
        let mut pods: Vec<_> =
            view.pods.unschedulable().map(|(info, it)| (info, it, since(info, it))).collect();
        let priority = |info: &PodInfo| info.request.as_ref().map(|request| request.priority);
        pods.sort_unstable_by_key(|(info, ..)| {
            (Reverse(priority(info)), info.membership.created, info.number)
        });

        let (log, mut due) = (&view.ledger.log, Vec::new());
        let events =
            log.since(pods.iter().map(|&(.., since)| since).min().unwrap_or(log.generation()));
        let freed = events.filter_map(|(at, event)| match event {
            ClusterEvent::RoomFreed(node) => Some((at, node)),
            _ => None,
        });
        let mut pass = Pass { engine, view: &view, freed: freed.collect(), gangs: HashMap::new() };
        for (info, refused, mut since) in pods {
            if since < log.generation() && due.len() < limit && !is_busy(&info.pod.uid) {
                match pass.fits(info, refused, since) {
                    Some(true) => due.push((info.pod.clone(), refused.attempt)),
                    _ => since = log.generation(),
                }
            }
            self.checked.insert(info.pod.uid.clone(), (refused.attempt, since));
        }
        due
    }
}

impl Pass<'_> {
    /// Whether the events after `since` have let the pod fit.
    fn fits(&mut self, info: &PodInfo, refused: &Unschedulable, since: Generation) -> Option<bool> {
        let (view, uid) = (self.view, &info.pod.uid);
        let gang = info.membership.job.clone().map(ClusterEvent::GangChanged);
        let own =
            [ClusterEvent::SettingsChanged, ClusterEvent::QuotaEased(info.pod.namespace.clone())];
        let anywhere =
            since == 0 || own.iter().chain(&gang).any(|it| view.ledger.log.latest(it) > since);
        let freed = &self.freed[self.freed.partition_point(|&(at, _)| at <= since)..];
        if !anywhere && freed.is_empty() {
            return None;
        }
        let cycle = view.cycle(&info.pod, info.request.as_ref()?).ok()?;
        if cycle.member.as_ref().is_some_and(|member| view.is_awaited(uid, member)) {
            return Some(true);
        }
        let is_offered =
            |node: &&str| refused.ever_offered.as_ref().is_none_or(|it| it.contains(node));
        let all = || view.ledger.nodes().map(|info| info.name.as_str()).filter(is_offered);
        let bounds = PreFilter { bounds: view.ledger.bounds(uid, &cycle), ..PreFilter::default() };
        let takes = |node: &str| view.evaluate(uid, &cycle, &bounds, Trials::Ignored, node).is_ok();
        // Room on a node may be what another member of the gang lacked.
        let helps = |node: &str| takes(node) || has_other_shapes(&cycle);
        if !anywhere && !freed.iter().map(|(_, node)| node.as_str()).filter(is_offered).any(helps) {
            return None;
        }
        let would_pass = || {
            let nodes: Vec<&str> = all().collect();
            Statement::from(view.clone()).would_pass(
                uid,
                &cycle,
                &nodes,
                Some(&self.engine.failed_plans),
            )
        };
        // Until a gang has a plan, its alike members all get the same answer.
        let Some(member) = cycle.member.as_ref().filter(|it| {
            view.ledger.gang_plan(&it.gang.name).is_none() && !it.has_bounds_by_rank()
        }) else {
            return Some(would_pass());
        };
        let key = member.plan_key();
        let known = self.gangs.get(&key).filter(|(offered, _)| *offered == refused.ever_offered);
        let fits = known.map_or_else(would_pass, |&(_, fits)| fits);
        self.gangs.insert(key, (refused.ever_offered.clone(), fits));
        Some(fits)
    }
}

fn has_other_shapes(cycle: &CycleState) -> bool {
    cycle.member.as_ref().is_some_and(|member| member.gang.shapes.len() > 1)
}

impl Engine {
    /// The scheduler has been told to retry the pod that was refused in this attempt.
    pub fn requeued(&self, uid: &Uid, attempt: u64) {
        self.lock().pods.activate(uid, Some(attempt));
    }
}
