//! Notes when our view of the cluster was last known to be current.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Store, Syncer};

/// Longer than a broken watch waits to try again, so that one that stays broken is always noticed.
const CHECK_EVERY: Duration = Duration::from_secs(2);

impl Syncer {
    pub(super) async fn follow_freshness(self: Arc<Self>) {
        self.store.status.lock().synced_at = Some(self.api.now());
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let asked_at = self.api.now();
            if self.api.is_in_sync().await {
                self.store.status.lock().synced_at = Some(asked_at);
            }
        }
    }
}

impl Store {
    /// When the data was last known to be current, and how many seconds ago that is. `None` on a standby.
    pub fn data_age(&self) -> Option<(Timestamp, f64)> {
        let synced_at = self.status.lock().synced_at?;
        Some((synced_at, Timestamp::now().duration_since(synced_at).as_secs_f64().max(0.0)))
    }
}
