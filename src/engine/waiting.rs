//! The pods that no node would take, until one would.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ledger::{Ledger, Sequence};
use crate::model::{NodeName, PodRef, Request, Uid};

/// The scheduler retries every pod after five minutes, so one unheard of for longer is gone.
const FORGET_AFTER: Duration = Duration::from_secs(15 * 60);

/// A disruption budget may allow later what it does not now.
const PREEMPT_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub type Refused = (PodRef, Request, Offered);

#[derive(Default)]
pub struct Waiting(Mutex<HashMap<Uid, Waiter>>);

#[derive(Clone)]
struct Waiter {
    pod: Arc<Refused>,
    tried_preempting: Option<Instant>,
    /// Gains up to here are known not to help.
    seen: Sequence,
    refused: Instant,
}

/// The nodes that the scheduler offered for a pod; on others it would not place the pod anyway.
/// Sorted hashes, to keep a long backlog on a large cluster small. The default is for a pod that
/// this process has not refused, and includes all nodes.
#[derive(Default)]
pub struct Offered(Option<Box<[u32]>>);

impl Offered {
    pub fn of(nodes: &[&str]) -> Self {
        let mut hashes: Box<[u32]> = nodes.iter().map(|node| hash(node)).collect();
        hashes.sort_unstable();
        Self(Some(hashes))
    }

    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    pub fn may_include(&self, node: &str) -> bool {
        self.0.as_ref().is_none_or(|hashes| hashes.binary_search(&hash(node)).is_ok())
    }
}

fn hash(node: &str) -> u32 {
    foldhash::quality::FixedState::default().hash_one(node) as u32
}

impl Waiting {
    pub fn add(&self, pod: &PodRef, request: &Request, offered: Offered, seen: Sequence) {
        let waiter = Waiter {
            pod: Arc::new((pod.clone(), request.clone(), offered)),
            seen,
            tried_preempting: None,
            refused: Instant::now(),
        };
        self.0.lock().insert(pod.uid.clone(), waiter);
    }

    pub fn remove(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    /// The pods of these jobs are worth trying on every node again.
    pub fn reconsider(&self, jobs: &[Arc<str>]) {
        if !jobs.is_empty() {
            self.reconsider_where(|_, request| {
                request.membership.job.as_ref().is_some_and(|job| jobs.contains(job))
            });
        }
    }

    pub fn reconsider_where(&self, deserves: impl Fn(&PodRef, &Request) -> bool) {
        self.0
            .lock()
            .values_mut()
            .filter(|waiter| deserves(&waiter.pod.0, &waiter.pod.1))
            .for_each(|waiter| waiter.seen = 0);
    }

    /// The pod of the highest priority that `may` preempt, and has not tried lately.
    pub fn next_preemptor(&self, may: impl Fn(&Request) -> bool) -> Option<Arc<Refused>> {
        let mut waiters = self.0.lock();
        let is_due = |waiter: &&mut Waiter| {
            waiter
                .tried_preempting
                .is_none_or(|at| at.elapsed() > PREEMPT_AGAIN_AFTER && waiter.pod.2.is_known())
                && may(&waiter.pod.1)
        };
        let waiter = waiters
            .values_mut()
            .filter(is_due)
            .max_by_key(|waiter| (waiter.pod.1.may_preempt_below, Reverse(waiter.refused)))?;
        waiter.tried_preempting = Some(Instant::now());
        Some(waiter.pod.clone())
    }

    /// Offers `fits` each pod, longest waiting first, with the gains that it has not seen. A pod
    /// is tried against each gain once, which is what rules out a hot loop.
    pub fn take_fitting(
        &self,
        ledger: &Ledger,
        limit: usize,
        fits: impl Fn(&Refused, &[(Sequence, NodeName)]) -> bool,
    ) -> Vec<(PodRef, Request)> {
        let latest = ledger.sequence();
        let mut behind: Vec<Waiter> = {
            let mut waiters = self.0.lock();
            waiters.retain(|_, waiter| waiter.refused.elapsed() < FORGET_AFTER);
            waiters.values().filter(|waiter| waiter.seen < latest).cloned().collect()
        };
        behind.sort_by_key(|waiter| waiter.refused);
        let gains = ledger.gains(behind.iter().map(|waiter| waiter.seen).min().unwrap_or(latest));

        let mut woken = Vec::new();
        for waiter in behind {
            let (pod, request, _) = &*waiter.pod;
            let unseen = &gains[gains.partition_point(|(at, _)| *at <= waiter.seen)..];
            // Unlocked, so that filter calls do not wait for this.
            let fits = fits(&waiter.pod, unseen);
            let mut waiters = self.0.lock();
            match waiters.get_mut(&pod.uid).filter(|current| Arc::ptr_eq(&current.pod, &waiter.pod))
            {
                Some(current) if !fits => current.seen = latest,
                Some(_) => {
                    waiters.remove(&pod.uid);
                    woken.push((pod.clone(), request.clone()));
                }
                None => {}
            }
            if woken.len() == limit {
                break;
            }
        }
        woken
    }
}
