//! What keeps a wrong or flapping source of faults from emptying the cluster.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::cause::{Cause, CauseKind};
use crate::engine::FaultSurvey;
use crate::model::NodeName;
use crate::telemetry::TELEMETRY;

/// Pods, or whole gangs, in a minute.
const MAX_RECOVERIES: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);
/// With faults on more than this many nodes and a fifth of all, the reports are more likely wrong
/// than the hardware, and evicted pods would have nowhere to go.
const FEW_NODES: usize = 2;
/// An older fault under no pod is a card that awaits repair, and no sign of a wave.
const WAVE: Duration = Duration::from_secs(10 * 60);
/// A fault that returns within a day must last this long without a break to evict the same job again.
const FLAPPING_SETTLE: Duration = Duration::from_secs(15 * 60);
const FLAPPING_MEMORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Brakes {
    pub is_halted: bool,
    is_halted_for_sub_health: bool,
    faulty_since: HashMap<NodeName, Instant>,
    /// When the latest recoveries began.
    recent: VecDeque<Instant>,
    /// By [`Cause::identity`], when it last evicted.
    evicted: HashMap<String, Instant>,
}

impl Brakes {
    pub fn review(&mut self, survey: &FaultSurvey) {
        let is_mass = |nodes: usize| nodes > FEW_NODES && nodes * 5 > survey.nodes;
        let since = |node| self.faulty_since.get(node).copied().unwrap_or_else(Instant::now);
        let faulty = survey.faulty_nodes.iter();
        self.faulty_since = faulty.clone().map(|(node, _)| (node.clone(), since(node))).collect();
        let is_acute = |(node, hits_pods): &&(NodeName, bool)| {
            *hits_pods || self.faulty_since.get(node).is_some_and(|at| at.elapsed() < WAVE)
        };
        self.is_halted = is_mass(faulty.filter(is_acute).count());
        self.is_halted_for_sub_health = is_mass(survey.sub_healthy_nodes.len());
        TELEMETRY.recovery_halted.set(self.is_halted.into());
        self.recent.retain(|at| at.elapsed() < MINUTE);
        self.evicted.retain(|_, at| at.elapsed() < FLAPPING_MEMORY);
    }

    pub fn halts(&self, cause: &Cause) -> bool {
        match cause.kind {
            CauseKind::CardFault | CauseKind::NodeFault | CauseKind::Separated => self.is_halted,
            CauseKind::SubHealth => self.is_halted || self.is_halted_for_sub_health,
            // No report of a fault could be wrong about these.
            CauseKind::Maintenance | CauseKind::Switched | CauseKind::Failed => false,
        }
    }

    pub fn has_allowance(&self) -> bool {
        self.recent.len() < MAX_RECOVERIES
    }

    pub fn count(&mut self, cause: Option<&Cause>) {
        self.recent.push_back(Instant::now());
        self.evicted.extend(cause.and_then(Cause::identity).map(|it| (it, Instant::now())));
    }

    /// No pod is placed on a fault, so one that is hit after an eviction for it has seen it come back.
    pub fn delay_for_flapping(&self, cause: &Cause, hit_at: Instant) -> Option<Duration> {
        let evicted_at = *self.evicted.get(&cause.identity()?)?;
        (evicted_at < hit_at).then_some(FLAPPING_SETTLE)
    }
}
