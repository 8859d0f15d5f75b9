//! The pods of each job, and the workloads that say how large a job is.

use std::collections::HashMap as Ranks;
use std::sync::{Arc, OnceLock};

use imbl::{HashMap, OrdMap, OrdSet};

use super::pods::PodInfo;
use super::ranks::{self, Sizing};
use super::verdicts::SchedulerVerdict;
use crate::model::{Gang, Size, Uid, Workload, WorkloadKey};

#[derive(Clone, Default)]
pub struct PodGroups {
    groups: HashMap<Arc<str>, PodGroup>,
    /// By kind and name.
    workloads: HashMap<(&'static str, Arc<str>), Arc<Workload>>,
    /// The kinds of workload that the cluster has.
    kinds: OrdSet<&'static str>,
}

#[derive(Clone, Default)]
struct PodGroup {
    /// By [`PodInfo::number`].
    pods: OrdMap<u64, Arc<PodInfo>>,
    /// The workloads that its pods have named.
    dependencies: OrdSet<(&'static str, Arc<str>)>,
    /// Worked out by the first reader that needs it, so never under the engine's lock.
    ranked: Arc<OnceLock<Ranked>>,
    /// Kept so that a pod with no rank of its own does not move when another leaves.
    earlier_ranks: Arc<Ranks<Uid, u32>>,
    /// By the signature of its pods.
    verdicts: HashMap<u64, SchedulerVerdict>,
}

/// The gang, and the rank of every pod before those without cards are left out.
type Ranked = (Arc<Gang>, Arc<Ranks<Uid, u32>>);

impl PodGroup {
    fn invalidate(&mut self) {
        if let Some((_, ranks)) = std::mem::take(&mut self.ranked).get() {
            self.earlier_ranks = ranks.clone();
        }
    }
}

impl PodGroups {
    pub fn contains(&self, job: &str) -> bool {
        self.groups.contains_key(job)
    }

    pub fn workload(&self, kind: &'static str, name: &Arc<str>) -> Option<&Workload> {
        self.workloads.get(&(kind, name.clone())).map(Arc::as_ref)
    }

    pub fn gang(&self, job: &Arc<str>) -> Option<Arc<Gang>> {
        let group = self.groups.get(job)?;
        Some(group.ranked.get_or_init(|| self.rank(job, group)).0.clone())
    }

    pub(super) fn pods(&self, job: &str) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.groups.get(job).into_iter().flat_map(|group| group.pods.values())
    }

    pub(super) fn verdict(&self, job: &str, signature: u64) -> Option<&SchedulerVerdict> {
        self.groups.get(job)?.verdicts.get(&signature)
    }

    /// Returns how many verdicts the job has now.
    pub(super) fn set_verdict(
        &mut self,
        job: &str,
        signature: u64,
        verdict: SchedulerVerdict,
    ) -> usize {
        let Some(PodGroup { pods, verdicts, .. }) = self.groups.get_mut(job) else { return 0 };
        if verdicts.len() > 2 * pods.len() {
            let in_use: OrdSet<u64> =
                pods.values().map(|it| it.membership.constraints.signature).collect();
            verdicts.retain(|signature, _| in_use.contains(signature));
        }
        verdicts.insert(signature, verdict);
        verdicts.len()
    }

    pub(super) fn retain_verdicts(&mut self, job: &str, keep: impl Fn(&SchedulerVerdict) -> bool) {
        self.groups.get_mut(job).into_iter().for_each(|it| it.verdicts.retain(|_, it| keep(it)));
    }

    /// A pending pod of each job that also has a bound one.
    pub(super) fn half_bound(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        let begun = self
            .groups
            .values()
            .filter(|group| group.pods.values().any(|pod| pod.is_bound_with_cards()));
        begun.filter_map(|group| group.pods.values().find(|pod| pod.request.is_some()))
    }

    /// Adds the pod to its job, or replaces it there. Returns the job.
    pub(super) fn join(&mut self, pod: Arc<PodInfo>) -> Option<Arc<str>> {
        let job = pod.membership.job.clone()?;
        let group = self.groups.entry(job.clone()).or_default();
        group.dependencies.extend(pod.membership.dependencies());
        group.pods.insert(pod.number, pod);
        group.invalidate();
        Some(job)
    }

    pub(super) fn leave(&mut self, pod: &PodInfo) -> Option<Arc<str>> {
        let job = pod.membership.job.clone()?;
        let group = self.groups.get_mut(&job)?;
        group.pods.remove(&pod.number);
        group.invalidate();
        if group.pods.is_empty() {
            self.groups.remove(&job);
        }
        Some(job)
    }

    /// Returns the jobs that this changes.
    pub(super) fn set_workload(
        &mut self,
        kind: &'static str,
        name: Arc<str>,
        workload: Option<Workload>,
    ) -> Vec<Arc<str>> {
        if self.workload(kind, &name) == workload.as_ref() {
            return Vec::new();
        }
        let key = (kind, name);
        match workload {
            Some(workload) => self.workloads.insert(key.clone(), Arc::new(workload)),
            None => self.workloads.remove(&key),
        };
        self.invalidate_where(|dependency| *dependency == key)
    }

    /// Says whether the cluster has this kind of workload. Returns the jobs that this changes.
    pub(super) fn set_kind(&mut self, kind: &'static str, exists: bool) -> Vec<Arc<str>> {
        let existed = if exists { self.kinds.insert(kind) } else { self.kinds.remove(kind) };
        self.invalidate_where(|dependency| existed.is_some() != exists && dependency.0 == kind)
    }

    fn invalidate_where(
        &mut self,
        test: impl Fn(&(&'static str, Arc<str>)) -> bool,
    ) -> Vec<Arc<str>> {
        let affected = self.groups.iter().filter(|(_, group)| group.dependencies.iter().any(&test));
        let jobs: Vec<Arc<str>> = affected.map(|(job, _)| job.clone()).collect();
        for job in &jobs {
            self.groups.get_mut(job).into_iter().for_each(PodGroup::invalidate);
        }
        jobs
    }

    /// The job's newest pending pod says what size it is, since that one has any edit.
    fn rank(&self, job: &Arc<str>, group: &PodGroup) -> Ranked {
        let pods: Vec<&PodInfo> = group.pods.values().map(Arc::as_ref).collect();
        let newest = pods.iter().max_by_key(|pod| (pod.wants_cards, pod.request.is_some()));
        let membership = newest.map(|pod| &pod.membership);
        let unseen =
            |kind| if self.kinds.contains(kind) { Sizing::Awaited } else { Sizing::ByPodCount };
        let summed;
        let sizing = match membership.map(|membership| &membership.size) {
            Some(Size::Declared(size)) => Sizing::Declared(*size),
            Some(Size::WithCards(size)) => Sizing::WithCards(*size),
            Some(Size::Of { kind, name, copies }) => {
                self.workload(kind, name).map_or(unseen(kind), |it| Sizing::Copies(it, *copies))
            }
            Some(Size::OfRole { kind, name, role }) => match self.workload(kind, name) {
                Some(workload) => workload
                    .roles
                    .get(role)
                    .map_or(Sizing::ByPodCount, |&size| Sizing::Declared(size)),
                None => unseen(kind),
            },
            Some(Size::OfParts { whole: (kind, name), parts }) => {
                let size = |(role, (kind, name)): &(_, WorkloadKey)| {
                    Some((Clone::clone(role), self.workload(kind, name)?.size))
                };
                summed = Workload::of_roles(parts.iter().filter_map(size).collect());
                let workload = self.workload(kind, name).or(Some(&summed).filter(|it| it.size > 0));
                workload.map_or(unseen(&parts.first().map_or(*kind, |(_, part)| part.0)), |it| {
                    Sizing::Copies(it, 1)
                })
            }
            Some(Size::Counted) | None => Sizing::ByPodCount,
        };
        let owners = membership.into_iter().flat_map(|membership| &membership.workloads);
        let owners: Vec<&Workload> =
            owners.filter_map(|(kind, name)| self.workload(kind, name)).collect();
        let (gang, ranks) = ranks::build_gang(job, pods, &group.earlier_ranks, sizing, &owners);
        (Arc::new(gang), Arc::new(ranks))
    }
}
