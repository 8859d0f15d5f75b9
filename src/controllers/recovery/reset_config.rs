//! Updates `reset-config-<job>`, through which MindCluster's agents in a job's containers learn
//! that they should save a checkpoint and exit, or that a pod has been replaced. We never create it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::app::App;
use crate::controllers::Controller;
use crate::device::hardware::ASCEND;
use crate::engine::ClusterState;
use crate::k8s::ApiError;
use crate::k8s::api::edit_config_map;
use crate::k8s::objects::{self, Object, Pod, Strings};
use crate::model::Uid;
use crate::text::line;
use crate::workload::recovery::{LabelledPod, Recovery, Scope, SubHealthStrategy};

const KEY: &str = "reset.json";

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reset {
    rank_list: Value,
    update_time: i64,
    retry_time: i64,
    graceful_exit: i64,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

pub struct ResetConfigs {
    app: App,
    /// By job, its pods when it was last whole.
    placed: HashMap<Arc<str>, HashSet<Uid>>,
}

impl ResetConfigs {
    pub fn new(app: &App) -> Self {
        Self { app: app.clone(), placed: HashMap::new() }
    }

    /// `earlier` is `None` if this process has not seen the job whole before.
    async fn note_placement(
        &self,
        view: &ClusterState,
        pods: &[Pod],
        earlier: Option<&HashSet<Uid>>,
    ) -> Result<(), ApiError> {
        let created = || {
            pods.iter()
                .filter_map(|pod| Some(pod.metadata.creation_timestamp.as_ref()?.0.as_second()))
        };
        let has_cards = |pod: &&Pod| {
            view.ledger.hold_of_pod(&pod.reference().uid).is_some_and(|it| it.1.has_cards())
        };
        let Some(pod) = pods.iter().find(has_cards) else { return Ok(()) };
        let (replaces_pods, now) =
            (Recovery::of(pod).scope == Scope::PodThenJob, self.app.api.now());
        edit(&self.app, pod, |reset| {
            reset.graceful_exit = 0;
            // After our own restart, the time of the last update tells which pods are new.
            let (has_new, has_old) = match earlier {
                Some(earlier) => {
                    (true, pods.iter().any(|pod| earlier.contains(&pod.reference().uid)))
                }
                None => (
                    created().any(|at| at > reset.update_time),
                    created().any(|at| at <= reset.update_time),
                ),
            };
            (replaces_pods && has_new).then(|| {
                (reset.rank_list, reset.update_time) = (Value::Array(Vec::new()), now.as_second());
                reset.retry_time = if has_old { reset.retry_time.saturating_add(1) } else { 0 };
                "podReschedule"
            })
        })
        .await
    }
}

impl Controller for ResetConfigs {
    const NAME: &str = "reset-configs";

    async fn reconcile(&mut self) {
        let (view, mut jobs) = (self.app.engine.view(), HashMap::<Arc<str>, Vec<Pod>>::new());
        for LabelledPod { pod, job } in self.app.store.labelled_pods() {
            let Recovery { scope, sub_health, .. } = Recovery::of(&pod);
            let is_told =
                scope == Scope::PodThenJob || sub_health == Some(SubHealthStrategy::GraceExit);
            job.filter(|_| is_told)
                .into_iter()
                .for_each(|job| jobs.entry(job).or_default().push(pod.clone()));
        }
        self.placed.retain(|job, _| jobs.contains_key(job));
        for (job, pods) in jobs {
            let uids: HashSet<Uid> = pods.iter().map(|pod| pod.reference().uid).collect();
            let running = view.running_pods(&job);
            let size = view.pods.groups.gang(&job).and_then(|gang| gang.declared).unwrap_or(0);
            let is_whole = uids.iter().all(|uid| running.iter().any(|(pod, _)| pod.uid == *uid))
                && running.iter().filter(|(_, has_cards)| *has_cards).count() >= size;
            let earlier = self.placed.get(&job);
            if !is_whole || earlier.is_some_and(|earlier| uids.is_subset(earlier)) {
                continue;
            }
            match self.note_placement(&view, &pods, earlier).await {
                Ok(()) | Err(ApiError::Rejected(_)) => drop(self.placed.insert(job, uids)),
                Err(_) => {}
            }
        }
    }
}

/// The eviction goes ahead even if the job cannot be told.
pub async fn announce_exit(app: &App, pod: &Pod) {
    let announce = |reset: &mut Reset| {
        reset.graceful_exit = 1;
        None
    };
    let _ = edit(app, pod, announce).await;
}

/// `change` returns the type of restart to announce, if any. A failure becomes an Event.
async fn edit(
    app: &App,
    pod: &Pod,
    change: impl Fn(&mut Reset) -> Option<&'static str>,
) -> Result<(), ApiError> {
    // The labels serve every vendor, but only MindCluster's jobs have this ConfigMap.
    let info = pod.node().and_then(|node| app.engine.node(node)).unwrap_or_default();
    let is_ascend = info.inventory().is_some_and(|it| it.kind().plugin.vendor == ASCEND);
    let Some(job) = pod.controller().filter(|job| objects::is_name(&job.name) && is_ascend) else {
        return Ok(());
    };
    let name = format!("reset-config-{}", job.name);
    let changed = |data: &Strings| {
        let old: Reset = objects::json(data.get(KEY)?).ok()?;
        let mut new = old.clone();
        let restart = change(&mut new).map(|kind| ("restartType".into(), kind.into()));
        let text = serde_json::to_string(&new).ok().filter(|_| new != old)?;
        let check_code = format!("{:x}", Sha256::digest(&text));
        Some(
            [(KEY.into(), text), ("checkCode".into(), check_code)]
                .into_iter()
                .chain(restart)
                .collect(),
        )
    };
    edit_config_map(&*app.api, (pod.namespace_name(), &name), changed).await.inspect_err(|error| {
        let message = format!("toposched cannot update the ConfigMap {name}, which needs the chart's mindcluster.enabled and mindcluster.jobNamespaces: {}", line(&error.to_string()));
        app.recorder.warn_pod(&pod.reference(), "ResetConfigNotUpdated", message);
    })
}
