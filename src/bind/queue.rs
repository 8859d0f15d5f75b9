//! The binds that wait for one node, and what is known of the node's lock.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::device::hami::NodeLock;

/// How long a waiting bind trusts the watches before it looks for itself.
pub const POLL: Duration = Duration::from_millis(250);

pub(super) struct BindQueue {
    /// First come, first served. Only its holder takes the lock or clears a stale one.
    pub head: tokio::sync::Mutex<()>,
    pub seen: watch::Sender<Seen>,
    /// The last lock that this process wrote or fenced: the ledger knows what became of its pod.
    pub own_lock: Mutex<Option<NodeLock>>,
    /// The last lock that we set out to remove for a plugin, so that we do it once.
    pub released: Mutex<Option<NodeLock>>,
}

/// The node as the watches last showed it.
pub struct Seen {
    lock: Option<NodeLock>,
    /// When the lock last changed.
    since: Instant,
    /// When the lock last changed or a hand-over last ended.
    last_event: Instant,
}

impl Default for BindQueue {
    fn default() -> Self {
        let seen = watch::Sender::new(Seen::now(None));
        Self { head: ().into(), seen, own_lock: None.into(), released: None.into() }
    }
}

impl Seen {
    fn now(lock: Option<NodeLock>) -> Self {
        Self { lock, since: Instant::now(), last_event: Instant::now() }
    }
}

impl BindQueue {
    /// Returns whether the lock has changed.
    pub fn see_lock(&self, lock: Option<NodeLock>) -> bool {
        let changed = self.lock() != lock;
        if changed {
            self.seen.send_replace(Seen::now(lock));
        }
        changed
    }

    pub fn wake(&self) {
        self.seen.send_modify(|seen| seen.last_event = Instant::now());
    }

    pub fn lock(&self) -> Option<NodeLock> {
        self.seen.borrow().lock.clone()
    }

    pub fn own(&self, lock: NodeLock) {
        *self.own_lock.lock() = Some(lock);
    }

    /// Locked, and nothing has happened for a while.
    pub fn looks_stuck(&self) -> bool {
        self.seen.borrow().lock.is_some() && self.quiet_for() >= POLL
    }

    /// Zero unless the watch shows this lock.
    pub fn watched_for(&self, lock: &NodeLock) -> Duration {
        let seen = self.seen.borrow();
        if seen.lock.as_ref() == Some(lock) { seen.since.elapsed() } else { Duration::ZERO }
    }

    pub fn quiet_for(&self) -> Duration {
        self.seen.borrow().last_event.elapsed()
    }
}
