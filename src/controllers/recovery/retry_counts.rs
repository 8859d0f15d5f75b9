//! Keeps each job's remaining `fault-retry-times` where MindCluster's operator looks for them. It
//! fails a job at its first failed pod if the job has no entry there.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::app::App;
use crate::controllers::Controller;
use crate::k8s::api::edit_config_map;
use crate::k8s::objects::{self, Object, Pod, Strings};
use crate::k8s::{Api, ApiError};
use crate::model::PodRef;
use crate::text::line;
use crate::workload::kinds::VOLCANO;
use crate::workload::recovery::{Mode, Recovery};

const NAMESPACE: &str = "volcano-system";
const NAME: &str = "vcjob-fault-npu-cm";
const KEY: &str = "remain-retry-times";
/// Someone may delete or overwrite the ConfigMap.
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// A job has no pods for a while in each retry.
const FORGET_AFTER: Duration = Duration::from_secs(30 * 60);

/// By `<namespace>/<job>-<job UID>`.
type Counts = BTreeMap<String, Count>;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Count {
    #[serde(rename = "UUID")]
    uid: String,
    #[serde(rename = "Times")]
    times: i64,
}

pub struct RetryCounts {
    app: App,
    /// When each job last had a pod, or was first found in the ConfigMap.
    last_seen: HashMap<String, Instant>,
    next_check: Instant,
}

impl RetryCounts {
    pub fn new(app: &App) -> Self {
        Self { app: app.clone(), last_seen: HashMap::new(), next_check: Instant::now() }
    }
}

impl Controller for RetryCounts {
    const NAME: &str = "retry-counts";

    async fn reconcile(&mut self) {
        let (now, mut jobs) = (Instant::now(), BTreeMap::<String, (Count, PodRef)>::new());
        for pod in self.app.store.labelled_pods().into_iter().map(|it| it.pod) {
            let Recovery { retries, mode, has_failed, .. } = Recovery::of(&pod);
            let counts = retries > 0 && !has_failed && mode.is_some_and(|it| it != Mode::Off);
            if let Some((key, uid)) = job_of(&pod).filter(|_| counts) {
                jobs.insert(key, (Count { uid, times: retries.into() }, pod.reference()));
            }
        }
        let has_new = jobs.keys().any(|key| !self.last_seen.contains_key(key));
        self.last_seen.extend(jobs.keys().map(|key| (key.clone(), now)));
        if !has_new && (self.last_seen.is_empty() || now < self.next_check) {
            return;
        }
        self.next_check = now + CHECK_EVERY;
        let (view, last_seen) = (self.app.engine.view(), &mut self.last_seen);
        let has_group = |key: &str| view.pods.groups.workload(VOLCANO, &key.into()).is_some();
        let written = edit(&*self.app.api, |counts| {
            counts.retain(|key, _| {
                has_group(key)
                    || last_seen.entry(key.clone()).or_insert(now).elapsed() < FORGET_AFTER
            });
            jobs.iter().for_each(|(key, (count, _))| {
                _ = counts.entry(key.clone()).or_insert(count.clone())
            });
        })
        .await;
        self.last_seen
            .retain(|key, at| at.elapsed() < FORGET_AFTER + 2 * CHECK_EVERY || has_group(key));
        match written {
            Err(ApiError::Rejected(why)) => jobs.values().for_each(|(_, pod)| {
                let message = format!("its job will not be retried, since toposched cannot write {NAMESPACE}/{NAME}; set mindcluster.enabled in the chart: {}", line(&why));
                self.app.recorder.warn_pod(pod, "RetriesNotCounted", message)
            }),
            Err(_) => self.next_check = now + Duration::from_secs(1),
            Ok(()) => {}
        }
    }
}

/// The key of the pod's job, and that job's UID.
fn job_of(pod: &Pod) -> Option<(String, String)> {
    let job = pod.controller()?;
    Some((format!("{}/{}-{}", pod.namespace_name(), job.name, job.uid), job.uid.clone()))
}

/// The operator takes text that it cannot read for an empty list too.
fn read(data: &Strings) -> Counts {
    data.get(KEY).and_then(|text| objects::json(text).ok()).unwrap_or_default()
}

pub async fn key_if_any_left(api: &dyn Api, pod: &Pod) -> Result<Option<String>, ApiError> {
    let counts = read(&api.config_map(NAMESPACE, NAME).await?.unwrap_or_default().data);
    let key = job_of(pod).map(|(key, _)| key);
    Ok(key.filter(|key| counts.get(key).is_some_and(|count| count.times > 0)))
}

pub async fn spend(api: &dyn Api, job: &str) -> Result<(), ApiError> {
    edit(api, |counts| {
        counts.get_mut(job).into_iter().for_each(|it| it.times = (it.times - 1).max(0))
    })
    .await
}

async fn edit(api: &dyn Api, mut change: impl FnMut(&mut Counts)) -> Result<(), ApiError> {
    edit_config_map(api, (NAMESPACE, NAME), |data| {
        let old = read(data);
        let mut counts = old.clone();
        change(&mut counts);
        let text = serde_json::to_string(&counts).ok().filter(|_| counts != old)?;
        Some([(KEY.into(), text)].into())
    })
    .await
}
