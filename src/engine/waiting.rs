//! The pods that no node would take, until one would.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ledger::{Ledger, Sequence};
use crate::model::{NodeName, PodRef, Request, Uid};

/// The scheduler retries every pod after five minutes, so one unheard of for longer is gone.
const FORGET_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Waiting(Mutex<HashMap<Uid, Waiter>>);

#[derive(Clone)]
struct Waiter {
    pod: Arc<(PodRef, Request, Offered)>,
    /// Gains up to here are known not to help.
    seen: Sequence,
    refused: Instant,
}

/// The nodes that the scheduler offered for a pod; on others it would not place the pod anyway.
/// A Bloom filter, to keep a long backlog on a large cluster small. The default includes all nodes.
#[derive(Default)]
pub struct Offered(Vec<u16>);

impl Offered {
    pub fn of(nodes: &[&str]) -> Self {
        let mut offered = Self(vec![0; nodes.len() + 16]);
        for node in nodes {
            let (word, bits) = offered.place_of(node);
            offered.0[word] |= bits;
        }
        offered
    }

    pub fn may_include(&self, node: &str) -> bool {
        let (word, bits) = self.place_of(node);
        self.0.get(word).is_none_or(|word| word & bits == bits)
    }

    fn place_of(&self, node: &str) -> (usize, u16) {
        let hash = foldhash::quality::FixedState::default().hash_one(node);
        ((hash >> 8) as usize % self.0.len().max(1), 1 << (hash & 15) | 1 << (hash >> 4 & 15))
    }
}

impl Waiting {
    pub fn add(&self, pod: &PodRef, request: &Request, offered: Offered, seen: Sequence) {
        let waiter = Waiter {
            pod: Arc::new((pod.clone(), request.clone(), offered)),
            seen,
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
            let is_of_them = |waiter: &&mut Waiter| {
                waiter.pod.1.membership.job.as_ref().is_some_and(|job| jobs.contains(job))
            };
            self.0.lock().values_mut().filter(is_of_them).for_each(|waiter| waiter.seen = 0);
        }
    }

    /// Offers `fits` each pod, longest waiting first, with the gains that it has not seen. A pod
    /// is tried against each gain once, which is what rules out a hot loop.
    pub fn take_fitting(
        &self,
        ledger: &Ledger,
        limit: usize,
        fits: impl Fn(&(PodRef, Request, Offered), &[(Sequence, NodeName)]) -> bool,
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
