//! The pods that no node would take, until one would.

use std::collections::HashMap;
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
    pod: Arc<(PodRef, Request)>,
    /// Gains up to here are known not to help.
    seen: Sequence,
    refused: Instant,
}

impl Waiting {
    pub fn add(&self, pod: &PodRef, request: &Request, seen: Sequence) {
        let waiter =
            Waiter { pod: Arc::new((pod.clone(), request.clone())), seen, refused: Instant::now() };
        self.0.lock().insert(pod.uid.clone(), waiter);
    }

    pub fn remove(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    /// Offers `fits` each pod, longest waiting first, with the gains that it has not seen. A pod
    /// is tried against each gain once, which is what rules out a hot loop.
    pub fn take_fitting(
        &self,
        ledger: &Ledger,
        limit: usize,
        fits: impl Fn(&Request, &[(Sequence, NodeName)]) -> bool,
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
            let (pod, request) = &*waiter.pod;
            // Unlocked, so that filter calls do not wait for this.
            let fits = fits(request, &gains[gains.partition_point(|(at, _)| *at <= waiter.seen)..]);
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
