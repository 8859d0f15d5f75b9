//! Explains pods and workloads that do not exist yet, as if the whole manifest were applied.

use std::sync::Arc;

use kube::core::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::remedies::Case;
use super::simulator::Simulator;
use super::{Explanation, Verdict};
use crate::app::App;
use crate::device::dra;
use crate::k8s::objects::{Object, Pod, check_kind};
use crate::model::{MAX_GANG, NodeName};
use crate::text::{line, printable, quoted, some_of};
use crate::workload::expand::{ExpandedWorkload, daemon_tolerations};
use crate::workload::{kinds, train_job};
use crate::yaml;

/// One object of the manifest, and the pods that it comes to.
struct Subject {
    kind: String,
    name: String,
    pods: Vec<Pod>,
    quorum: Option<usize>,
    /// The first pod that admission would turn away, and why.
    denial: Option<(usize, String)>,
}

/// One explanation for each object that makes pods. Each finds the earlier ones placed.
/// `runtimes` are those that the cluster has for TrainJobs.
pub fn manifest(
    app: &App,
    objects: Vec<Value>,
    runtimes: Vec<Value>,
    namespace: &str,
) -> Result<Vec<Explanation>, String> {
    let (own, objects): (Vec<_>, _) =
        objects.into_iter().flat_map(items).partition(train_job::is_runtime);
    let objects = add_dra_objects(app, objects, namespace)?;
    Simulator::run(app, |simulator| {
        explain_objects(simulator, objects, &[own, runtimes].concat(), namespace)
    })
}

/// Adds the claims and templates to `app`, and returns the other objects.
fn add_dra_objects(
    app: &App,
    objects: Vec<Value>,
    usual_namespace: &str,
) -> Result<Vec<Value>, String> {
    let mut others = Vec::new();
    for object in objects {
        let kind = match object["kind"].as_str() {
            Some("ResourceClaim") => dra::CLAIMS,
            Some("ResourceClaimTemplate") => dra::TEMPLATES,
            Some("DeviceClass") => dra::CLASSES,
            _ => {
                others.push(object);
                continue;
            }
        };
        let mut object = DynamicObject::deserialize(object).map_err(|it| line(&it.to_string()))?;
        if kind != dra::CLASSES {
            object.metadata.namespace.get_or_insert_with(|| usual_namespace.into());
        }
        let key = kinds::key(object.namespace_name(), object.name());
        // The spec of a claim that exists cannot change, and it may be allocated.
        let mut dra = app.store.dra.write();
        if kind != dra::CLAIMS || dra.claim(&key).is_none() {
            dra.set(kind, key, Some(&object));
        }
    }
    Ok(others)
}

fn explain_objects(
    mut simulator: Simulator,
    objects: Vec<Value>,
    runtimes: &[Value],
    namespace: &str,
) -> Result<Vec<Explanation>, String> {
    let (mut subjects, mut unbound) = (Vec::new(), simulator.app.store.pending_pods());
    let (existing, mut left_out) = (unbound.len(), Vec::new());
    for (position, object) in objects.into_iter().enumerate() {
        let subject = simulator.introduce(&object, position, runtimes, namespace)?;
        if let (true, Some(runtime)) =
            (subject.pods.is_empty(), object["spec"]["runtimeRef"]["name"].as_str())
        {
            left_out.push(format!(
                "{} {} (its runtime {} was not found)",
                subject.kind,
                subject.name,
                quoted(runtime)
            ));
        } else if subject.pods.is_empty() && looks_like_work(&object) {
            left_out.push(format!("{} {}", subject.kind, subject.name));
        }
        unbound.extend(subject.pods.iter().cloned().map(Arc::new));
        if unbound.len() - existing > MAX_GANG as usize {
            return Err(format!("more than {MAX_GANG} pods"));
        }
        subjects.extend(Some(subject).filter(|subject| !subject.pods.is_empty()));
    }
    let caveat = (!left_out.is_empty()).then(|| {
        format!("These objects were left out, because their kind is unknown or they have no replicas: {}.", some_of(left_out, 4))
    });
    if subjects.is_empty() {
        let caveat = caveat.map(|caveat| format!(". {caveat}")).unwrap_or_default();
        return Err(format!(
            "it has no pod, and no workload of a known kind with replicas{caveat}"
        ));
    }
    let explain = |subject| {
        let mut explanation = simulator.try_out(subject, &unbound);
        explanation.notes.extend(caveat.clone());
        explanation
    };
    Ok(subjects.into_iter().map(explain).collect())
}

fn looks_like_work(value: &Value) -> bool {
    let names_a_device = |key| {
        value[key].as_object().is_some_and(|amounts| amounts.keys().any(|name| name.contains('/')))
    };
    match value {
        Value::Object(map) => {
            value["containers"].is_array()
                || ["limits", "requests"].into_iter().any(names_a_device)
                || map.values().any(looks_like_work)
        }
        Value::Array(items) => items.iter().any(looks_like_work),
        _ => false,
    }
}

fn items(mut object: Value) -> Vec<Value> {
    yaml::drop_nulls(&mut object);
    match (object.get_mut("items").map(Value::take), object) {
        (Some(Value::Array(items)), _) | (_, Value::Array(items)) => items,
        (_, object) => vec![object],
    }
}

impl Simulator<'_> {
    /// Does what the controller, the API server and admission would do.
    fn introduce(
        &mut self,
        object: &Value,
        position: usize,
        runtimes: &[Value],
        usual_namespace: &str,
    ) -> Result<Subject, String> {
        let (meta, kind) =
            (&object["metadata"], printable(object["kind"].as_str().unwrap_or("Pod")));
        let name =
            line(meta["name"].as_str().or(meta["generateName"].as_str()).unwrap_or("unnamed"));
        let namespace = meta["namespace"].as_str().unwrap_or(usual_namespace);
        let blame = |why: String| format!("{kind} {name}: {}", line(&why));
        check_kind(object["kind"].as_str().unwrap_or_default()).map_err(blame)?;
        // Under a name of its own, so that it does not join a namesake that exists.
        let own_name = format!("{name}.new-{position}");
        let runtime =
            train_job::runtime(object, namespace, runtimes).filter(|_| kind == "TrainJob");
        let parts =
            runtime.map_or(vec![object.clone()], |it| train_job::objects(object, it, &own_name));
        let mut expanded = ExpandedWorkload::default();
        for part in &parts {
            let part = ExpandedWorkload::of(part, &own_name).map_err(blame)?;
            expanded = ExpandedWorkload {
                workloads: [expanded.workloads, part.workloads].concat(),
                ..part
            };
        }
        let nodes = match expanded.pods.first().filter(|_| kind.eq_ignore_ascii_case("daemonset")) {
            Some(template) => {
                let nodes =
                    self.daemon_nodes(template).map_err(|error| blame(error.to_string()))?;
                expanded.pods = vec![template.clone(); nodes.len()];
                nodes
            }
            None => Vec::new(),
        };
        for (kind, name, workload) in expanded.workloads {
            self.statement.simulate().set_workload(
                kind,
                kinds::key(namespace, &name),
                Some(workload),
            );
        }
        let (mut pods, mut denial) = (Vec::new(), None);
        for (index, mut manifest) in expanded.pods.into_iter().enumerate() {
            let own_name = if kind.eq_ignore_ascii_case("pod") {
                name.clone()
            } else {
                format!("{name}-{index}")
            };
            let identity = json!({"name": own_name, "namespace": namespace, "uid": format!("new-{position}-{index}"), "deletionTimestamp": null});
            json_patch::merge(&mut manifest, &json!({"metadata": identity, "status": null}));
            denial = denial.or(self
                .app
                .admit_pod(namespace, &mut manifest)
                .err()
                .map(|why| (index, why)));
            let mut pod = Pod::deserialize(&manifest).map_err(|error| blame(error.to_string()))?;
            for container in pod.spec.containers_mut() {
                let resources = &mut container.resources;
                resources.requests = resources
                    .limits
                    .clone()
                    .into_iter()
                    .chain(resources.requests.clone())
                    .collect();
            }
            if let Some(node) = nodes.get(index) {
                pod.spec.node_name = Some(node.to_string());
                pod.spec.tolerations.extend(daemon_tolerations());
            }
            self.apply(&pod);
            pods.push(pod);
        }
        Ok(Subject { kind, name, pods, quorum: expanded.quorum, denial })
    }

    /// The nodes for which a DaemonSet makes a pod, whether or not it fits there.
    fn daemon_nodes(&self, template: &Value) -> serde_json::Result<Vec<NodeName>> {
        let mut spec = Pod::deserialize(template)?.spec;
        spec.tolerations.extend(daemon_tolerations());
        let constraints = spec.node_constraints();
        let is_eligible = |name: &&NodeName| {
            let node = self.node(name).and_then(|info| info.node.as_ref());
            node.is_some_and(|node| constraints.hurdle(name, &node.labels, &node.taints).is_none())
        };
        Ok(self.nodes.iter().filter(is_eligible).cloned().collect())
    }

    fn try_out(
        &mut self,
        Subject { kind, name, pods, quorum, denial }: Subject,
        unbound: &[Arc<Pod>],
    ) -> Explanation {
        let untried = Case { simulator: self, pods: &pods, fitting: 0, unbound };
        let mut explanation = match denial {
            None if pods.len() == 1 => self.explain(&pods[0], &untried),
            None => self.explain_all(&pods, unbound),
            Some((at, why)) => match self.explain(&pods[at], &untried) {
                invalid @ Explanation { verdict: Verdict::Invalid, .. } => invalid,
                other => Explanation {
                    verdict: Verdict::Denied,
                    summary: line(&format!("would be refused at creation: {why}")),
                    ..other
                },
            },
        };
        let starts = match explanation.verdict {
            Verdict::Fits | Verdict::NoCards => true,
            Verdict::DoesNotFit => quorum
                .is_none_or(|quorum| self.clone().place_each(&pods).flatten().count() >= quorum),
            _ => false,
        };
        // The objects that follow find these placed.
        if starts {
            explanation.plan = self.place_each(&pods).flatten().collect();
        }
        if let Some(quorum) = quorum.filter(|_| starts && explanation.plan.len() < pods.len()) {
            explanation.notes.push(format!("It would start, since its minAvailable is {quorum}."));
        }
        if pods.iter().any(|pod| pod.node().is_some()) && kind.eq_ignore_ascii_case("daemonset") {
            explanation.notes.push("It has one pod for each node that it selects.".into());
        }
        Explanation { kind, name, ..explanation }
    }

    /// If all fit, the explanation of the first with cards; else that of the first that does not.
    fn explain_all(&self, pods: &[Pod], unbound: &[Arc<Pod>]) -> Explanation {
        let (wanted, mut trial) = (pods.len(), self.clone());
        let mut outcomes = trial.place_each(pods).collect::<Vec<_>>().into_iter();
        let (placed, misfits): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|_| outcomes.next().flatten().is_some());
        let has_cards = |pod: &Pod| self.request(pod).is_ok_and(|request| request.concerns_us());
        let worker = placed.iter().find(|pod| has_cards(pod));
        // A launcher is of no use without its workers.
        let is_idle = worker.is_none() && misfits.iter().any(|pod| has_cards(pod));
        let fitting = if is_idle { 0 } else { placed.len() };
        let case = Case { simulator: self, pods, fitting, unbound };
        let mut explanation = match misfits.first() {
            Some(misfit) => trial.explain(misfit, &case),
            None => self.explain(worker.unwrap_or(&&pods[0]), &case),
        };
        match explanation.verdict {
            Verdict::Fits if fitting == wanted => {
                explanation.summary = format!("fits: all {wanted} pods have a place")
            }
            Verdict::NoCards if fitting == wanted => {}
            Verdict::Invalid => {}
            Verdict::Fits => {
                let summary = format!(
                    "has room for {fitting} of its {wanted} pods, which must each have a node to themselves"
                );
                explanation = Explanation {
                    verdict: Verdict::DoesNotFit,
                    summary,
                    best: Vec::new(),
                    ..explanation
                };
            }
            Verdict::DoesNotFit if fitting == 0 => {}
            _ => {
                let summary = format!(
                    "has room for {fitting} of its {wanted} pods; the next pod {}",
                    explanation.summary
                );
                explanation = Explanation { verdict: Verdict::DoesNotFit, summary, ..explanation };
            }
        }
        explanation
    }
}
