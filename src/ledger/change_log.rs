//! What has changed, and in which order. A cache or a controller keeps the generation up to which
//! it has read, and asks for the events since. No reader can consume or overwrite another's events.

use std::sync::Arc;

use imbl::{HashMap, OrdMap};

use crate::model::NodeName;

/// Counts changes. 0 is before the first.
pub type Generation = u64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClusterEvent {
    /// Anything about the node has changed.
    NodeUpdated(NodeName),
    /// The node may now take a pod that it refused before: it has freed cards, CPU or memory, has
    /// opened, or has been described anew.
    RoomFreed(NodeName),
    /// The namespace uses less of its quota, or the quota has changed.
    QuotaEased(Arc<str>),
    /// The gang's pods, its workload or its plan have changed.
    GangChanged(Arc<str>),
    /// Some node's cards, faults or labels have changed, or something else that may close it.
    HardwareChanged,
    /// Some pod with a hold has finished or was deleted.
    PodEnded,
    /// The watch has shown what became of an allocation that we allowed.
    ClaimSettled,
    /// The queue of some busy node has changed, so a pod that it refused may now pass.
    QueueMoved,
    /// The policy or the switch layer has changed, or the set of kinds that we cannot list.
    SettingsChanged,
}

/// Keeps only the latest occurrence of each event, so its size follows the cluster's.
#[derive(Clone, Default)]
pub struct ChangeLog {
    generation: Generation,
    events: OrdMap<Generation, ClusterEvent>,
    latest: HashMap<ClusterEvent, Generation>,
}

impl ChangeLog {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn record(&mut self, event: ClusterEvent) {
        self.generation += 1;
        if let Some(earlier) = self.latest.insert(event.clone(), self.generation) {
            self.events.remove(&earlier);
        }
        self.events.insert(self.generation, event);
    }

    /// For an event whose node or gang is gone.
    pub fn forget(&mut self, event: &ClusterEvent) {
        if let Some(generation) = self.latest.remove(event) {
            self.events.remove(&generation);
        }
    }

    /// 0 if the event has not happened.
    pub fn latest(&self, event: &ClusterEvent) -> Generation {
        self.latest.get(event).copied().unwrap_or_default()
    }

    /// The events after `generation`, oldest first.
    pub fn since(
        &self,
        generation: Generation,
    ) -> impl Iterator<Item = (Generation, &ClusterEvent)> {
        self.events.range(generation + 1..).map(|(&at, event)| (at, event))
    }
}
