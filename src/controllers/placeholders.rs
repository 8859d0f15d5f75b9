//! Shows cluster-autoscaler the pods that wait for cards.
//!
//! It goes by node totals and calls no extender, so it takes a node with 40% of each card free for
//! one that a 60% slice fits. Each waiting pod therefore gets a placeholder: an unschedulable pod of
//! the same size, which no scheduler serves and which excludes the nodes in use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use serde_json::{Value, json};

use super::Controller;
use crate::app::App;
use crate::device::PLACEHOLDER_MILLICARDS;
use crate::engine::{Engine, Job, UnplacedPods};
use crate::k8s::{Api, ApiError};
use crate::ledger::Time;
use crate::model::NodeName;
use crate::tasks::blocking;

const LABEL: &str = "toposched.io/placeholder";
/// Of the jobs that wait longest; the others get theirs as these start.
const MAX_JOBS: usize = 64;
const MAX_PODS: usize = 256;
/// Someone may have deleted one.
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// The list of nodes in use is kept this long, or a busy cluster would replace every placeholder in each run.
const NODE_LIST_LASTS: Duration = Duration::from_secs(300);
/// The placeholders go when this ConfigMap does, which is when the feature is turned off.
const OWNER: &str = "toposched-placeholders";

pub struct Placeholders {
    api: Arc<dyn Api>,
    engine: Arc<Engine>,
    namespace: String,
    /// The names that were last written in full, and when.
    written: Option<(BTreeSet<String>, Time)>,
    /// By job and class of its pods: the nodes that its placeholders exclude, and since when.
    excluded: HashMap<(Arc<str>, usize), (Vec<NodeName>, Time)>,
}

impl Controller for Placeholders {
    const NAME: &str = "placeholders";
    const PERIOD: Duration = Duration::from_secs(2);

    async fn reconcile(&mut self) {
        let (wanted, now) = (blocking(|| self.wanted()), self.engine.view().ledger.now());
        let names: BTreeSet<String> = wanted.keys().cloned().collect();
        if self.written.as_ref().is_some_and(|(old, at)| *old == names && now < *at + CHECK_EVERY) {
            return;
        }
        let outcome = self.write(wanted).await;
        if let Err(error) = &outcome {
            tracing::warn!(error = ?error.to_string(), "cannot write the placeholder pods");
        }
        self.written = outcome.ok().map(|()| (names, now));
    }
}

impl Placeholders {
    pub fn new(app: &App) -> Self {
        let App { api, engine, options, .. } = app.clone();
        Self {
            api,
            engine,
            namespace: options.namespace.clone(),
            written: None,
            excluded: HashMap::new(),
        }
    }

    /// By name. A pod's spec cannot be changed, so another spec has another name.
    fn wanted(&mut self) -> BTreeMap<String, Value> {
        let (view, mut wanted) = (self.engine.view(), BTreeMap::new());
        let (now, mut earlier) = (view.ledger.now(), std::mem::take(&mut self.excluded));
        for job in view.waiting_jobs(self.api.now()).iter().take(MAX_JOBS) {
            for (class, mut pods) in view.unplaced_pods(job).into_iter().enumerate() {
                let key = (job.name.clone(), class);
                let kept = earlier.remove(&key).filter(|(_, since)| now < *since + NODE_LIST_LASTS);
                let excluded = kept.unwrap_or((pods.used_nodes, now));
                pods.used_nodes = excluded.0.clone();
                let pod = placeholder(job, &pods);
                let digest =
                    foldhash::quality::FixedState::default().hash_one((&key, pod.to_string()));
                let numbers = 0..pods.count.min(MAX_PODS - wanted.len());
                wanted.extend(
                    numbers.map(|it| (format!("placeholder-{digest:016x}-{it}"), pod.clone())),
                );
                self.excluded.insert(key, excluded);
            }
        }
        wanted
    }

    async fn write(&self, mut wanted: BTreeMap<String, Value>) -> Result<(), ApiError> {
        for pod in self.api.pods_labelled(&self.namespace, LABEL).await? {
            let reference = pod.reference();
            if !wanted.contains_key(&*reference.name) {
                self.api.delete_own_pod(&reference).await?;
            } else if pod.is_unschedulable() {
                wanted.remove(&*reference.name);
            }
        }
        let owner = self.api.config_map(&self.namespace, OWNER).await.ok().flatten();
        let owners = Vec::from_iter(owner.map(|map| {
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": OWNER, "uid": map.metadata.uid})
        }));
        for (name, mut pod) in wanted {
            json_patch::merge(
                &mut pod,
                &json!({"metadata": {"name": name, "ownerReferences": owners}}),
            );
            self.api.create_unschedulable_pod(&self.namespace, pod).await?;
        }
        Ok(())
    }
}

fn placeholder(
    job: &Job,
    UnplacedPods { millicards, constraints, used_nodes, .. }: &UnplacedPods,
) -> Value {
    // A requirement on the name takes only one value.
    let elsewhere = used_nodes.iter().map(|node| NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "NotIn".into(),
        values: Some(vec![node.to_string()]),
    });
    let own = constraints.affinity.clone().map(|it| it.node_selector_terms);
    let mut terms = own.unwrap_or(vec![NodeSelectorTerm::default()]);
    terms
        .iter_mut()
        .for_each(|term| term.match_fields.get_or_insert_default().extend(elsewhere.clone()));
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    let has_terms = constraints.affinity.is_some() || !used_nodes.is_empty();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": {LABEL: "true"}, "annotations": {"toposched.io/placeholder-for": job.pod.to_string()}},
        "spec": {
            "schedulerName": "toposched-placeholder",
            "nodeSelector": constraints.selector,
            "affinity": {"nodeAffinity": has_terms.then_some(required)},
            "tolerations": constraints.tolerations,
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "placeholder",
                "image": "never-pulled",
                "resources": {"limits": {PLACEHOLDER_MILLICARDS: millicards.to_string()}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
