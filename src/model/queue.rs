use super::CardRequest;

/// The pods that a node's device plugin has yet to serve, one at a time. Times are in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Queue {
    /// How long one more bind would wait for its turn.
    pub wait: f32,
    /// How long the plugin takes over a pod with one container.
    pub pace: f32,
    /// The kubelet has rejected a pod lately, and has admitted none since.
    pub rejects: bool,
}

impl Queue {
    /// A bind may wait 24 s, which leaves room for error. At the pace of HAMi's plugin, eight pods
    /// still fit a queue, so that a burst of one-card pods fills a node before it starts another.
    pub const LONGEST_WAIT: f32 = 15.0;
    /// Makes a node that rejects pods worse than any that is only busy.
    const COST_OF_REJECTION: f32 = 120.0;

    pub fn is_long(&self) -> bool {
        self.wait >= Self::LONGEST_WAIT
    }

    /// What counts against the node in a score. A short wait is free, and so costs no packing.
    pub fn cost(&self) -> f32 {
        let wait = if self.is_long() { self.wait } else { 0.0 };
        wait + if self.rejects { Self::COST_OF_REJECTION } else { 0.0 }
    }

    /// The queue with this many more such pods in it.
    pub fn with(self, pods: usize, request: &CardRequest) -> Self {
        Self { wait: self.wait + pods as f32 * self.pace * Self::work(request), ..self }
    }

    /// In pods of one container. Pods whose cards are counted or claimed do not wait for each other.
    pub fn work(request: &CardRequest) -> f32 {
        if request.pool.is_some() || request.kind.plugin.is_dra {
            0.0
        } else {
            Self::work_of(request.containers.len())
        }
    }

    /// HAMi's plugin makes ten requests for a pod's first container, and six for each other.
    pub fn work_of(containers: usize) -> f32 {
        0.4 + 0.6 * containers.max(1) as f32
    }
}
