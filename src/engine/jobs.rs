//! How many pods with cards each job has, bound or not. Some hard rules depend on it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{Membership, Uid};

#[derive(Default)]
pub struct Jobs(Mutex<Census>);

#[derive(Default)]
struct Census {
    job_of: HashMap<Uid, Arc<str>>,
    sizes: HashMap<Arc<str>, usize>,
}

impl Jobs {
    pub fn see(&self, uid: &Uid, membership: &Membership) {
        let mut census = self.0.lock();
        if census.job_of.get(uid) != membership.job.as_ref() {
            census.remove(uid);
            if let Some(job) = &membership.job {
                census.job_of.insert(uid.clone(), job.clone());
                *census.sizes.entry(job.clone()).or_default() += 1;
            }
        }
    }

    pub fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    pub fn retain(&self, keep: impl Fn(&Uid) -> bool) {
        let mut census = self.0.lock();
        let gone: Vec<Uid> = census.job_of.keys().filter(|uid| !keep(uid)).cloned().collect();
        gone.iter().for_each(|uid| census.remove(uid));
    }

    pub(super) fn has_several(&self, membership: &Membership) -> bool {
        membership.several
            || membership.job.as_ref().is_some_and(|job| self.0.lock().sizes.get(job) > Some(&1))
    }
}

impl Census {
    fn remove(&mut self, uid: &str) {
        if let Some(job) = self.job_of.remove(uid)
            && let Some(size) = self.sizes.remove(&job).filter(|&size| size > 1)
        {
            self.sizes.insert(job, size - 1);
        }
    }
}
