//! Which pods each job has, bound or not, and what its workload says of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::roster::{self, Enrolment, Sizing};
use crate::model::{Gang, Membership, Request, Size, Strings, Uid, Workload};

/// How long a pod counts that a scheduler has shown us and the watch has not.
const HEARSAY_TTL: Duration = Duration::from_secs(60);

/// A pod's gang, and its rank there.
pub type Enlisted = (Arc<Gang>, u32);

/// What is known of a pod.
#[derive(Clone, Copy)]
pub enum Sighting<'a> {
    Unbound(&'a Request),
    Bound(&'a Membership),
    WithoutCards(&'a Membership),
}

#[derive(Default)]
pub struct Jobs(Mutex<Census>);

#[derive(Clone, Default)]
struct Census {
    job_of: HashMap<Uid, Arc<str>>,
    jobs: HashMap<Arc<str>, Job>,
    hearsay: HashMap<Uid, Instant>,
    /// By kind, for the kinds that the cluster has, and then by name.
    workloads: HashMap<&'static str, HashMap<Arc<str>, Workload>>,
    arrivals: u64,
}

#[derive(Clone, Default)]
struct Job {
    pods: HashMap<Uid, Enrolment>,
    /// Worked out when it is first needed.
    gang: Option<Arc<Gang>>,
}

impl Jobs {
    pub(super) fn fork(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }

    /// Returns the job that the pod has left without pods, if any.
    pub fn see(&self, uid: &Uid, sighting: Sighting) -> Option<Arc<str>> {
        let mut census = self.0.lock();
        census.hearsay.remove(uid);
        census.enrol(uid, sighting)
    }

    /// Returns the job that the pod has left without pods, if any.
    pub fn forget(&self, uid: &str) -> Option<Arc<str>> {
        self.0.lock().remove(uid)
    }

    pub(super) fn job_of(&self, uid: &str) -> Option<Arc<str>> {
        self.0.lock().job_of.get(uid).cloned()
    }

    pub fn retain(&self, listed: &HashSet<Uid>) {
        let mut census = self.0.lock();
        let gone: Vec<Uid> =
            census.job_of.keys().filter(|uid| !listed.contains(*uid)).cloned().collect();
        gone.iter().for_each(|uid| drop(census.remove(uid)));
    }

    pub fn forget_old_hearsay(&self) {
        let mut census = self.0.lock();
        let old: Vec<_> =
            census.hearsay.extract_if(|_, heard| heard.elapsed() > HEARSAY_TTL).collect();
        old.iter().for_each(|(uid, _)| drop(census.remove(uid)));
    }

    /// `None` if the cluster does not have the kind. Returns the jobs that this changes.
    pub fn set_workloads(
        &self,
        kind: &'static str,
        workloads: Option<HashMap<Arc<str>, Workload>>,
    ) -> Vec<Arc<str>> {
        let mut census = self.0.lock();
        match workloads {
            Some(workloads) => census.workloads.insert(kind, workloads),
            None => census.workloads.remove(kind),
        };
        census.outdate(kind, None)
    }

    /// Returns the jobs that this changes.
    pub fn set_workload(
        &self,
        kind: &'static str,
        name: Arc<str>,
        workload: Option<Workload>,
    ) -> Vec<Arc<str>> {
        let mut census = self.0.lock();
        let known = census.workloads.entry(kind).or_default();
        if known.get(&name) == workload.as_ref() {
            return Vec::new();
        }
        match workload {
            Some(workload) => known.insert(name.clone(), workload),
            None => known.remove(&name),
        };
        census.outdate(kind, Some(&name))
    }

    pub fn markers(&self, kind: &str, workload: &str) -> Option<Strings> {
        let markers = self.0.lock().workloads.get(kind)?.get(workload)?.markers.clone();
        Some(markers).filter(|markers| !markers.is_empty())
    }

    /// The gang of a pod that is being placed, and its rank there.
    pub fn gang_of(&self, uid: &Uid, request: &Request) -> Option<Enlisted> {
        let name = request.membership.job.as_ref()?;
        let mut census = self.0.lock();
        if !census.job_of.contains_key(uid) {
            census.hearsay.insert(uid.clone(), Instant::now());
        }
        if !census.jobs.get(name).and_then(|job| job.pods.get(uid)).is_some_and(Enrolment::is_bound)
        {
            census.enrol(uid, Sighting::Unbound(request));
        }
        let Census { jobs, workloads, .. } = &mut *census;
        let Job { pods, gang } = jobs.get_mut(name)?;
        let gang = gang.get_or_insert_with(|| {
            let sizing = match &request.membership.size {
                Size::Counted => Sizing::Counted,
                Size::Declared(size) => Sizing::Declared(*size),
                Size::Of { kind, name, copies } => {
                    match workloads.get(kind).map(|known| known.get(name)) {
                        Some(Some(workload)) => Sizing::Copies(workload, *copies),
                        Some(None) => Sizing::Awaited,
                        None => Sizing::Counted,
                    }
                }
            };
            let owners = request
                .membership
                .workloads
                .iter()
                .filter_map(|(kind, name)| workloads.get(kind)?.get(name));
            Arc::new(roster::draw_up(name, pods, sizing, &owners.collect::<Vec<_>>()))
        });
        Some((gang.clone(), *gang.ranks.get(uid)?))
    }

    /// An unbound pod of each job that also has a bound one.
    pub(super) fn half_bound(&self) -> Vec<(Uid, Request)> {
        let census = self.0.lock();
        let begun = census.jobs.values().filter(|job| job.pods.values().any(Enrolment::is_bound));
        let unbound = |(uid, pod): (&Uid, &Enrolment)| {
            let request = Request {
                membership: pod.membership.clone(),
                ..Request::clone(pod.shape.as_ref()?)
            };
            Some((uid.clone(), request))
        };
        begun.filter_map(|job| job.pods.iter().find_map(unbound)).collect()
    }
}

impl Census {
    fn enrol(&mut self, uid: &Uid, sighting: Sighting) -> Option<Arc<str>> {
        let (membership, request, wants_cards) = match sighting {
            Sighting::Unbound(request) => (&request.membership, Some(request), true),
            Sighting::Bound(membership) => (membership, None, true),
            Sighting::WithoutCards(membership) => (membership, None, false),
        };
        let emptied =
            if self.job_of.get(uid) == membership.job.as_ref() { None } else { self.remove(uid) };
        let Some(name) = &membership.job else { return emptied };
        let job = self.jobs.entry(name.clone()).or_default();
        let old = job.pods.get(uid);
        let is_same = |old: &Enrolment| {
            let same_shape = old
                .shape
                .as_ref()
                .zip(request)
                .map_or(old.shape.is_none() && request.is_none(), |(old, new)| old.is_like(new));
            same_shape && old.membership == *membership && old.wants_cards == wants_cards
        };
        if !old.is_some_and(is_same) {
            // Alike pods share one request, so that shapes can be told apart by address.
            let known = |request: &Request| {
                job.pods
                    .values()
                    .filter_map(|pod| pod.shape.as_ref())
                    .find(|shape| shape.is_like(request))
                    .cloned()
            };
            let shape =
                request.map(|request| known(request).unwrap_or_else(|| Arc::new(request.clone())));
            self.arrivals += 1;
            let (arrival, given_rank) =
                old.map_or((self.arrivals, None), |old| (old.arrival, old.given_rank));
            job.pods.insert(
                uid.clone(),
                Enrolment {
                    membership: membership.clone(),
                    wants_cards,
                    shape,
                    arrival,
                    given_rank,
                },
            );
            job.gang = None;
            self.job_of.insert(uid.clone(), name.clone());
        }
        emptied
    }

    fn remove(&mut self, uid: &str) -> Option<Arc<str>> {
        let name = self.job_of.remove(uid)?;
        let job = self.jobs.get_mut(&name)?;
        job.pods.remove(uid);
        job.gang = None;
        job.pods.is_empty().then(|| self.jobs.remove(&name)).map(|_| name)
    }

    fn outdate(&mut self, changed: &str, workload: Option<&str>) -> Vec<Arc<str>> {
        let is_it = |kind: &str, name: &str| {
            kind == changed && workload.is_none_or(|workload| name == workload)
        };
        let relies = |pod: &Enrolment| {
            matches!(&pod.membership.size, Size::Of { kind, name, .. } if is_it(kind, name))
                || pod.membership.workloads.iter().any(|(kind, name)| is_it(kind, name))
        };
        let mut affected = Vec::new();
        for (name, job) in self.jobs.iter_mut().filter(|(_, job)| job.pods.values().any(relies)) {
            job.gang = None;
            affected.push(name.clone());
        }
        affected
    }
}
