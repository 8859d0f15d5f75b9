//! Explains pods and workloads that do not exist yet, as if the whole manifest were applied.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::hearing::Court;
use super::remedies::Remedy;
use super::{Explanation, Placed, Verdict};
use crate::cluster::Cluster;
use crate::model::MAX_GANG;
use crate::objects::{Object, Pod};
use crate::text::{counted, line, printable};
use crate::vendor::controllers::Brood;
use crate::vendor::{self, workloads};
use crate::yaml;

/// One object of the manifest, and the pods that it comes to.
struct Subject {
    kind: String,
    name: String,
    pods: Vec<Arc<Pod>>,
    /// The first pod that admission would turn away, and why.
    denial: Option<(usize, String)>,
}

/// One explanation for each object that makes pods. Each finds the earlier ones placed.
pub fn manifest(
    cluster: &Cluster,
    objects: Vec<Value>,
    namespace: &str,
) -> Result<Vec<Explanation>, String> {
    let court = Court::new(cluster);
    let (mut subjects, mut unbound) = (Vec::new(), cluster.pending_pods());
    let existing = unbound.len();
    for (position, object) in objects.into_iter().flat_map(items).enumerate() {
        let subject = court.introduce(object, position, namespace)?;
        unbound.extend(subject.pods.iter().cloned());
        if unbound.len() - existing > MAX_GANG as usize {
            return Err(format!("more than {MAX_GANG} pods"));
        }
        subjects.extend(Some(subject).filter(|subject| !subject.pods.is_empty()));
    }
    if subjects.is_empty() {
        return Err("it has no pod, and no workload that would make one".into());
    }
    Ok(subjects.into_iter().filter_map(|subject| court.try_out(subject, &unbound)).collect())
}

fn items(mut object: Value) -> Vec<Value> {
    yaml::drop_nulls(&mut object);
    match object.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![object],
    }
}

impl Court<'_> {
    /// Does what the controller, the API server and admission would do.
    fn introduce(
        &self,
        object: Value,
        position: usize,
        usual_namespace: &str,
    ) -> Result<Subject, String> {
        let (meta, kind) =
            (&object["metadata"], printable(object["kind"].as_str().unwrap_or("Pod")));
        let name =
            line(meta["name"].as_str().or(meta["generateName"].as_str()).unwrap_or("unnamed"));
        let namespace = meta["namespace"].as_str().unwrap_or(usual_namespace);
        let blame = |why: String| format!("{kind} {name}: {}", line(&why));
        // Under a name of its own, so that it does not join a namesake that exists.
        let brood = Brood::of(&object, &format!("{name}.new-{position}")).map_err(blame)?;
        for (kind, name, workload) in brood.workloads {
            self.inquiry.suppose_workload(kind, workloads::key(namespace, &name), workload);
        }
        let (mut pods, mut denial) = (Vec::new(), None);
        for (index, mut manifest) in brood.pods.into_iter().enumerate() {
            let own_name = if kind.eq_ignore_ascii_case("pod") {
                name.clone()
            } else {
                format!("{name}-{index}")
            };
            let identity = json!({"name": own_name, "namespace": namespace, "uid": format!("new-{position}-{index}"), "deletionTimestamp": null});
            json_patch::merge(&mut manifest, &json!({"metadata": identity, "status": null}));
            denial = denial.or(self
                .cluster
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
            self.enrol(&pod);
            pods.push(Arc::new(pod));
        }
        Ok(Subject { kind, name, pods, denial })
    }

    fn enrol(&self, pod: &Pod) {
        let uid = pod.reference().uid;
        match self.request(pod) {
            Ok(request) if request.cards.is_empty() => self
                .inquiry
                .suppose_without_cards(&uid, &vendor::membership(pod).unwrap_or_default()),
            Ok(request) => self.inquiry.suppose(&uid, &request),
            Err(_) => {}
        }
    }

    fn try_out(
        &self,
        Subject { kind, name, pods, denial }: Subject,
        unbound: &[Arc<Pod>],
    ) -> Option<Explanation> {
        let wanting: Vec<&Pod> = pods
            .iter()
            .map(Arc::as_ref)
            .filter(|pod| self.request(pod).map_or(true, |request| request.concerns_us()))
            .collect();
        let explanation = match denial {
            Some((pod, why)) => match self.explain(&pods[pod], unbound) {
                invalid @ Explanation { verdict: Verdict::Invalid, .. } => invalid,
                other => Explanation {
                    verdict: Verdict::Denied,
                    summary: line(&format!("would be refused at creation: {why}")),
                    ..other
                },
            },
            None if wanting.is_empty() => self.explain(pods.first()?, unbound),
            None => self.place_all(&wanting, unbound),
        };
        Some(Explanation { kind, name, ..explanation })
    }

    /// The first pod's explanation if all fit, and else that of the first that does not.
    fn place_all(&self, pods: &[&Pod], unbound: &[Arc<Pod>]) -> Explanation {
        let first = self.explain(pods[0], unbound);
        if first.verdict != Verdict::Fits {
            return first;
        }
        let plan: Vec<Placed> = pods.iter().map_while(|pod| self.place(pod)).collect();
        let (fitting, wanted) = (plan.len(), pods.len());
        let Some(misfit) = pods.get(fitting) else {
            let summary = if wanted == 1 {
                first.summary.clone()
            } else {
                format!("fits: all {wanted} pods have a place")
            };
            return Explanation { summary, plan, ..first };
        };
        let rest = self.explain(misfit, unbound);
        let fewer =
            Remedy::of_pod(&format!("ask for {} in place of {wanted}", counted(fitting, "pod")));
        // The others were sought for one pod, and need not do for all that are left.
        let for_the_last =
            rest.remedies.into_iter().filter(|remedy| remedy.of != "pod" && fitting + 1 == wanted);
        let summary =
            format!("has room for {fitting} of its {wanted} pods; the next {}", rest.summary);
        Explanation {
            summary,
            plan,
            remedies: [fewer].into_iter().chain(for_the_last).collect(),
            ..rest
        }
    }

    fn place(&self, pod: &Pod) -> Option<Placed> {
        let (reference, request) = (pod.reference(), self.request(pod).ok()?);
        let goal = self.inquiry.goal(&reference, &request).ok()?;
        let node = self.hear(pod, &goal).fitting.first()?.0;
        self.inquiry
            .suppose_placed(&reference, &goal, node)
            .then(|| Placed { pod: pod.name().into(), node: node.into() })
    }
}
