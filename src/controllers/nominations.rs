//! Gives up room that is kept for pods that do not come. A moved pod's Deployment may have been
//! scaled down, or the last pending member of a gang deleted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Controller;
use crate::app::App;
use crate::engine::Engine;
use crate::ledger::{Owner, Time};
use crate::tasks::blocking;

/// As long as a gang's plan waits for a missing member.
const UNUSED_TTL: Duration = Duration::from_secs(60);

pub struct UnusedNominations {
    engine: Arc<Engine>,
    /// Since when each nomination has been unused.
    since: HashMap<Owner, Time>,
}

impl UnusedNominations {
    pub fn new(app: &App) -> Self {
        Self { engine: app.engine.clone(), since: HashMap::new() }
    }
}

impl Controller for UnusedNominations {
    const NAME: &str = "unused-nominations";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn reconcile(&mut self) {
        let view = self.engine.view();
        let now = view.ledger.now();
        let earlier = std::mem::take(&mut self.since);
        for hold in blocking(|| view.unused_nominations()) {
            let since = earlier.get(&hold.owner).copied().unwrap_or(now);
            if now < since + UNUSED_TTL {
                self.since.insert(hold.owner.clone(), since);
            } else {
                self.engine.release_if_unchanged(hold);
            }
        }
    }
}
