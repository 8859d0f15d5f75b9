//! Placeholder pods, and the real cluster-autoscaler that `AUTOSCALER_BIN` names, with its kwok provider.

use std::path::PathBuf;

use crate::harness::*;
use crate::quotas::{QUOTAS, quota};

const PLACEHOLDERS: &str = "/api/v1/namespaces/toposched/pods";
const RESOURCE: &str = "toposched.io/placeholder-millicards";

/// Its one node has 40% of each card free, so its totals have room for any of the tests' pods.
async fn fragmented_cluster() -> Testbed {
    let mut bed = testbed!(
        [node("oak", 4, 10_000).labelled("pool", "gpu")],
        Setup::args(&["--placeholders"])
    );
    bed.plane.kubectl(&[
        "apply",
        "-f",
        repository("deploy/placeholders-rbac.yaml").to_str().unwrap(),
    ]);
    for card in 0..4 {
        bed.create_running(resident(&format!("resident-{card}"), "oak", &[card], 6000, 0)).await;
    }
    bed.wait_until_pod_is_seen("resident-3").await;
    bed.start_scheduler();
    bed
}

fn gang(size: usize, limits: Value) -> impl Iterator<Item = Value> {
    replicas(size, limits).map(move |pod| {
        pod.annotated("toposched.io/gang", "job")
            .annotated("toposched.io/gang-size", &size.to_string())
    })
}

async fn expect_placeholders(bed: &Testbed, millicards: &[&str]) -> Vec<Value> {
    let size = |pod: &Value| {
        let is_marked = pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        is_marked.then(|| {
            text(&pod["spec"]["containers"][0]["resources"]["limits"][RESOURCE]).to_owned()
        })
    };
    eventually(&format!("placeholders of {millicards:?}"), async || {
        let mut sizes = Vec::from_iter(bed.api.list(PLACEHOLDERS).await.iter().map(size));
        sizes.sort();
        sizes.iter().map(Option::as_deref).eq(millicards.iter().copied().map(Some))
    })
    .await;
    bed.api.list(PLACEHOLDERS).await
}

#[tokio::test]
async fn a_pod_has_a_placeholder_just_while_a_new_node_would_help_it() {
    let bed = fragmented_cluster().await;
    let waiting = pod("slice", slice(6000)).with("nodeSelector", json!({"pool": "gpu"}));
    bed.create_all([waiting, pod("too-large", slice(20_000))]).await;
    let placeholder = &expect_placeholders(&bed, &["600"]).await[0];
    assert_eq!(placeholder["spec"]["nodeSelector"], json!({"pool": "gpu"}));
    assert!(placeholder["spec"]["affinity"].to_string().contains(r#""NotIn","values":["oak"]"#));
    assert_eq!(bed.api.get(&format!("{NODES}/oak")).await["status"]["allocatable"][RESOURCE], "4k");

    bed.create_all(gang(2, whole(2))).await;
    expect_placeholders(&bed, &["2k", "2k", "600"]).await;
    bed.api.create(QUOTAS, &quota(40_000)).await;
    expect_placeholders(&bed, &["600"]).await;
    bed.api.create(NODES, &node("elm", 4, 10_000).labelled("pool", "gpu")).await;
    bed.running("slice").await;
    expect_placeholders(&bed, &[]).await;
    bed.finish().await;
}

/// One node group, at zero, whose template lists only what the docs ask for.
async fn start_autoscaler(bed: &Testbed) -> Process {
    let mut template = bare_node("template", json!({RESOURCE: 4000}))
        .labelled("pool", "gpu")
        .labelled("kwok-nodegroup", "gpu")
        .annotated("cluster-autoscaler.kwok.nodegroup/min-count", "0")
        .annotated("cluster-autoscaler.kwok.nodegroup/max-count", "10");
    template["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    let templates = dump([template.and("apiVersion", "v1")], [], []).to_string();
    let config = "{apiVersion: v1alpha1, readNodesFrom: configmap, nodegroups: {fromNodeLabelKey: kwok-nodegroup}, \
        nodes: {skipTaint: true}, configmap: {name: kwok-provider-templates}}";
    bed.api.put_config_map("kube-system", "kwok-provider-config", "config", config).await;
    bed.api.put_config_map("kube-system", "kwok-provider-templates", "templates", &templates).await;
    let program =
        PathBuf::from(std::env::var_os("AUTOSCALER_BIN").unwrap()).canonicalize().unwrap();
    let kubeconfig = bed.plane.kubeconfig_of("admin").display().to_string();
    let line = format!(
        "POD_NAMESPACE=kube-system KWOK_PROVIDER_MODE=local KUBECONFIG={kubeconfig} {} --cloud-provider=kwok \
         --kubeconfig={kubeconfig} --leader-elect=false --address=127.0.0.1:{} --scan-interval=1s \
         --scale-down-enabled=false --frequent-loops-enabled=false --write-status-configmap=false",
        program.display(),
        free_port()
    );
    Process::spawn(bed.plane.path(), "/usr/bin/env", line.split(' '))
}

#[test_with::env(AUTOSCALER_BIN)]
#[tokio::test]
async fn cluster_autoscaler_adds_just_the_nodes_that_a_slice_and_a_gang_need() {
    let bed = fragmented_cluster().await;
    let autoscaler = start_autoscaler(&bed).await;
    // The device plugin of each new node.
    let register = async || {
        for new in bed.api.list(NODES).await.iter().filter(|it| annotation(it, REGISTER).is_none())
        {
            let cards = node(name(new), 4, 10_000);
            bed.api
                .patch(&format!("{NODES}/{}/status", name(new)), json!({"status": cards["status"]}))
                .await;
            bed.api.annotate_node(name(new), REGISTER, annotation(&cards, REGISTER)).await;
        }
    };
    for (pods, nodes) in [(vec![pod("slice", slice(6000))], 2), (gang(2, whole(4)).collect(), 4)] {
        let running = bed.count_running().await + pods.len();
        bed.create_all(pods).await;
        eventually("new nodes for the pods", async || {
            register().await;
            bed.count_running().await == running
        })
        .await;
        expect_placeholders(&bed, &[]).await;
        linger().await;
        assert_eq!(bed.api.list(NODES).await.len(), nodes);
    }
    drop(autoscaler);
    bed.finish().await;
}
