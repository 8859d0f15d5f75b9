//! Offers a workload to a policy, pod by pod, and measures how much of the cluster it fills.

mod baselines;
mod engine;
mod fleet;
mod generate;
pub mod mig;
mod observed;
mod plot;
mod protocol;
mod table;
#[cfg(test)]
mod tests;
mod trace;
pub mod waiting;

pub use baselines::Baseline;
pub use plot::{plot, plot_waits};
pub use protocol::{Arrival, Figures, Outcome, Replay};
pub use trace::{MAX_NODES, Trace};

use crate::policy::Policies;
use fleet::{Fleet, Spot};

pub enum Contender {
    Baseline(Baseline),
    Engine {
        policies: Policies,
        name: String,
        /// The scheduler also asks about pods with no card.
        scores_cardless: bool,
    },
}

/// Whatever decides. The fleet is updated, and checked, by the caller.
trait Placer {
    /// `id` is new with each call.
    fn place(&mut self, id: usize, shape: usize, fleet: &Fleet) -> Option<Spot>;

    fn remove(&mut self, _id: usize) {}
}

impl Contender {
    fn placer<'a>(&self, fleet: &Fleet, trace: &'a Trace) -> Box<dyn Placer + 'a> {
        match self {
            Self::Baseline(baseline) => Box::new(baselines::Greedy::new(*baseline, trace)),
            Self::Engine { policies, name, scores_cardless } => Box::new(engine::Driver::new(
                fleet,
                &trace.shapes,
                policies,
                name,
                *scores_cardless,
            )),
        }
    }
}
