//! `explain` with the name of a job.

use crate::harness::*;

fn owned(mut pod: Value, kind: &str, name: &str) -> Value {
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true}]);
    pod
}

fn in_namespace(mut pod: Value, namespace: &str) -> Value {
    pod["metadata"]["namespace"] = json!(namespace);
    pod
}

fn pod_group(name: &str, spec: Value, phase: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": metadata, "spec": spec, "status": {"phase": phase}})
}

fn summary(cluster: &Value, args: &[&str]) -> Result<String, String> {
    let args = [&["explain", "--snapshot", "-"], args].concat();
    toposched(&args, &cluster.to_string()).map(|text| text.lines().next().unwrap().into())
}

#[test]
fn a_job_is_found_by_its_name_alone() {
    let running = |name: &str, card: usize| resident(name, "oak", &[card], 16_000, 100);
    let pods = [
        in_namespace(
            owned(running("chat-5d9f-x", 0), "ReplicaSet", "chat-5d9f")
                .labelled("pod-template-hash", "5d9f"),
            "web",
        ),
        owned(running("bert-master-0", 1), "PyTorchJob", "bert"),
        owned(pod("bert-worker-0", whole(4)), "PyTorchJob", "bert"),
        owned(running("done-x", 2), "Job", "done").and("status", json!({"phase": "Succeeded"})),
        in_namespace(running("twin", 2), "a"),
        in_namespace(running("twin", 3), "b"),
    ];
    let unadmitted = owned(
        pod_group("llm-1234", json!({"queue": "night", "minResources": whole(8)}), "Pending"),
        "Job",
        "llm",
    );
    let cardless = pod_group("spark", json!({"minResources": {"count/pods": 2}}), "Pending");
    let job = |name: &str, suspend: bool| {
        let spec = json!({"suspend": suspend, "template": {"spec": pod("", whole(1))["spec"]}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
    };
    let others =
        [unadmitted, cardless, job("queued", true), job("denied", false), job("done", false)];
    let cluster = dump([node("oak", 4, 16_000)], pods, others);
    for (args, expected) in [
        (&["chat"][..], "Deployment web/chat has 1 pod bound to oak"),
        (&["deployment.apps/chat"], "Deployment web/chat has"),
        (&["chat-5d9f-x"], "Pod web/chat-5d9f-x is bound to oak with card 0"),
        (
            &["bert"],
            "PyTorchJob default/bert has 1 of its 2 pods bound to oak. Pod bert-worker-0 does not fit",
        ),
        (&["job/done"], "Pod default/done-x has finished"),
        (
            &["llm"],
            "Job default/llm has no pods yet, since Volcano has not admitted it to the queue `night`",
        ),
        (&["queued"], "Job default/queued has no pods, since it is suspended"),
        (&["denied"], "Job default/denied has no pods with cards. Unless it has finished"),
        (&["spark"], "error: unknown pod or job `default/spark`\n"),
        (&["twin"], "error: several namespaces have `twin`, so name one of these: a/twin, b/twin"),
        (&["b/twin"], "Pod b/twin is bound to oak with card 3"),
        (
            &["chat", "-n", "default"],
            "error: unknown pod or job `default/chat`; did you mean `web/chat`?",
        ),
    ] {
        let (Ok(answer) | Err(answer)) = summary(&cluster, args);
        assert!(format!("{answer}\n").starts_with(expected), "{args:?}: {answer}");
    }
}

#[test]
fn a_pod_that_volcano_holds_back_is_not_said_to_fit() {
    let member = |group: &str| {
        let refused = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "pod group is not ready"}]);
        crate::volcano::bridge::member(group, 0, whole(1))
            .and("status", json!({"conditions": refused}))
    };
    let groups = [
        pod_group("queued", json!({"queue": "night"}), "Pending"),
        pod_group("tight", json!({"networkTopology": {"highestTierAllowed": 1}}), "Inqueue"),
    ];
    let cluster = dump([node("oak", 4, 16_000)], ["queued", "tight"].map(member), groups);
    for (pod, cause) in
        [("queued-0", "to the queue `night`"), ("tight-0", "single HyperNode of tier 1")]
    {
        let answer = summary(&cluster, &[pod]).unwrap();
        assert!(answer.contains(cause) && !answer.contains(&format!("{pod} fits")), "{answer}");
    }
}

#[test]
fn a_remedy_for_a_waiting_gang_lets_all_its_pods_start() {
    let remedies = |racks: &[&str]| {
        let nodes = racks.iter().enumerate().map(|(at, rack)| {
            node(&format!("n{at}"), 4, 16_000).labelled("network.topology.nvidia.com/leaf", rack)
        });
        let pods = (0..3).map(|rank| {
            owned(pod(&format!("train-{rank}"), whole(4)), "Job", "train")
                .labelled("batch.kubernetes.io/job-name", "train")
                .annotated("batch.kubernetes.io/job-completion-index", &rank.to_string())
                .annotated("toposched.io/required-level", "leaf")
        });
        let cluster = dump(nodes, pods, []).to_string();
        toposched_json(&["explain", "--snapshot=-", "train"], &cluster)["remedies"].to_string()
    };
    assert!(remedies(&["a", "a", "b"]).contains(r#""remove toposched.io/required-level""#));
    assert!(!remedies(&["a", "a"]).contains(r#""remove toposched.io/required-level""#));
}
