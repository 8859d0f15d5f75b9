//! What a waiting job would need of new nodes.

use std::collections::HashSet;
use std::sync::Arc;

use super::plan::Planner;
use super::victims::Victims;
use super::{Action, Job, Limits};
use crate::engine::ClusterState;
use crate::ledger::NodeInfo;
use crate::model::{Load, NodeConstraints, NodeName, Reason, Request, WHOLE};

/// Some alike pods of a job that have no place.
pub struct UnplacedPods {
    pub count: usize,
    /// Of each pod, in thousandths of a card.
    pub millicards: u64,
    pub constraints: Arc<NodeConstraints>,
    /// The nodes on which the pods may seem to fit to anyone who goes by totals, in order.
    pub used_nodes: Vec<NodeName>,
}

impl ClusterState {
    /// Empty if more nodes are not what the job waits for.
    pub fn unplaced_pods(&self, job: &Job) -> Vec<UnplacedPods> {
        let missing = self.missing_pods(job).filter(|_| self.lacks_nodes(job) == Some(true));
        let describe = |(_, request, count): (_, &Request, usize)| {
            let is_used = |info: &&NodeInfo| {
                let is_idle =
                    info.faults.is_empty() && info.promised().cards.iter().all(Load::is_idle);
                info.inventory().is_some() && info.matches_selector_and_taints(request) && !is_idle
            };
            let mut used_nodes =
                Vec::from_iter(self.ledger.nodes().filter(is_used).map(|it| it.name.clone()));
            used_nodes.sort();
            let containers = request.cards.iter().take(1).flat_map(|it| &it.containers);
            let whole = containers.map(|it| (it.count * WHOLE) as u64).sum::<u64>();
            let sliced = self.millicards(request).into_iter().map(|it| it.1).reduce(|a, b| a + b);
            let millicards = sliced.map_or(whole, |it| it.min(whole)).max(1);
            UnplacedPods {
                count,
                millicards,
                constraints: request.membership.constraints.node.clone(),
                used_nodes,
            }
        };
        missing.into_iter().flatten().map(describe).collect()
    }

    fn lacks_nodes(&self, job: &Job) -> Option<bool> {
        let cluster = self.without_holds_of(&job.name);
        // A node with more cards is told apart by its total, but one with larger cards is not.
        let obstacle = self.lasting_obstacle(&job.pod.namespace, job.request());
        if obstacle.is_some_and(|(_, reason)| !matches!(reason, Reason::TooFewCards { .. }))
            || self.is_being_scheduled(job)
            || self.is_room_coming(job)
            || cluster.is_over_quota(job)
        {
            return Some(false);
        }
        let (cycle, unmovable) = (cluster.cycle(&job.pod, job.request()).ok()?, &HashSet::new());
        // A restart takes no pod of another job, so this plans with no victims.
        let (action, limits, gangs) = (Action::Restart, Limits::NONE, Default::default());
        let nobody = Victims { cluster: &cluster, job, action, limits, unmovable, gangs };
        Some(!Planner::new(&cluster, &cycle, &nobody)?.fits_now())
    }
}
