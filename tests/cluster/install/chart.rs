//! The Helm chart: what it renders, and what its pod does on a real API server.

use std::process::Command;

use super::cluster::{Cluster, unedited as plain};
use super::secrets;
use crate::harness::control_plane::ControlPlane;
use crate::harness::*;

fn helm(args: &str) -> Result<String, String> {
    let output = run(Command::new(binaries::helm()).env_clear().args(args.split(' ')), "");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn the_chart_renders_the_same_text_twice_and_each_value_has_its_effect() {
    helm("lint --strict deploy").unwrap();
    let digest = format!("sha256:{}", "0".repeat(64));
    let values = format!(
        "volcano.enabled=true,dra.drivers={{a.com}},serviceMonitor.enabled=true,serviceMonitor.labels.release=prom,\
         dashboard.enabled=true,metrics.perPod=false,alerts.enabled=true,alerts.labels.tier=1,mindcluster.enabled=true,mindcluster.jobNamespaces={{a,b}},autoscaler.enabled=true,\
         image.digest={digest},logLevel=debug,extraArgs={{--millicards}},podAnnotations.port=80,affinity.nodeAffinity.x=y,\
         policy.weights.links=20,secrets.existingSecret=mine,secrets.existingTlsSecret=my-tls"
    );
    let command = format!(
        "template toposched deploy --set {values} --set-file topology=examples/topology.yaml"
    );
    let rendered = helm(&command).unwrap();
    assert_eq!(rendered, helm(&command).unwrap());
    assert_eq!(rendered.matches("  name: toposched-reset-configs\n  namespace: ").count(), 2);
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let get = |kind: &str, wanted: &str| {
        objects.iter().find(|it| it["kind"] == kind && name(it) == wanted).expect(wanted)
    };
    let dashboard = get("ConfigMap", "toposched-dashboard");
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(
        text(&dashboard["data"]["toposched.json"]),
        std::fs::read_to_string(repository("deploy/dashboard.json")).unwrap()
    );
    assert!(rendered.contains("- --pod-metrics=false\n"));
    assert!(objects.iter().all(|it| it["kind"] != "Secret"));
    assert_eq!(get("ServiceMonitor", "toposched")["metadata"]["labels"]["release"], "prom");
    assert_eq!(get("PrometheusRule", "toposched")["metadata"]["labels"]["tier"], "1");
    get("Role", "toposched-placeholders");
    for own in ["policy", "topology"] {
        let file =
            text(&get("ConfigMap", &format!("toposched-{own}"))["data"][format!("{own}.yaml")]);
        assert!(file.contains("links: 20") || file.contains("levels"), "{file}");
        toposched(&[own, "check", "-"], file).unwrap();
    }
    let pod = &get("Deployment", "toposched")["spec"]["template"];
    assert_eq!(
        (annotation(pod, "port"), &pod["spec"]["affinity"]["nodeAffinity"]["x"]),
        (Some("80"), &json!("y"))
    );
    let container = pod["spec"]["containers"][0].to_string();
    for part in [
        &format!("toposched@{digest}"),
        "debug",
        "--millicards",
        "--placeholders",
        "--secret=mine",
        "--tls-secret=my-tls",
    ] {
        assert!(container.contains(part), "{part} in {container}");
    }

    assert!(!helm("template toposched deploy").unwrap().contains("toposched-reset-configs"));
    let issued = helm("template toposched deploy --set certManager.enabled=true").unwrap();
    assert!(
        issued.contains("kind: Certificate")
            && issued.contains("--tls-cert")
            && !issued.contains("--tls-secret")
    );
    assert!(
        helm("template toposched deploy --set volcano.enable=true").unwrap_err().contains("enable")
    );
    assert!(helm("template toposched deploy --kube-version 1.29.0").unwrap_err().contains("1.30"));
}

#[tokio::test]
async fn the_chart_installs_and_its_pod_admits_places_and_guards() {
    let cluster = &Cluster::start(
        "cards",
        vec![node("oak", 4, 20_000).labelled("kubernetes.io/hostname", "oak")],
        &[],
    )
    .await;
    let Cluster { api, plane, ports, .. } = cluster;
    let values = "replicas=1,volcano.enabled=true,scheduler.serveHamiName=true,admission.cardlessPods=true,\
        dra.drivers={gpu.nvidia.com},scheduler.extraArgs={--v=1}";
    let install = format!(
        "helm install toposched deploy -n cards --create-namespace --wait {ports} --set '{values}'"
    );
    assert!(cluster.shell(&install).await.unwrap().contains("get secret toposched-volcano"));
    let (secret, hooks) = (cluster.secret("toposched", "webhook").await, cluster.webhooks().await);
    cluster.shell("helm upgrade toposched deploy -n cards --reuse-values").await.unwrap();
    assert_eq!(cluster.webhooks().await[0], hooks[0]);

    places_pods_of_every_scheduler(plane).await;
    denies_what_can_never_run_and_warns_of_what_cannot_yet(cluster).await;
    guards_records(plane).await;
    chooses_the_cards_of_claims(api).await;
    secrets::volcano_needs_the_secret_and_is_never_made_to_quote_it(cluster).await;
    secrets::no_binding_is_reviewed_without_the_secret(cluster).await;
    let log = cluster.logs();
    assert!(!log.contains(&secret) && !log.contains(&cluster.secret("toposched", "volcano").await));
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    secrets::a_new_secret_and_certificate_reach_everyone(cluster).await;
    checker::check(api, &cluster.kubelet.mounts()).await;
    secrets::while_it_is_down_only_pods_with_cards_wait_and_no_error_has_the_secret(cluster).await;
}

async fn chooses_the_cards_of_claims(api: &Api) {
    api.create(NODES, &bare_node("yew", json!({}))).await;
    api.create(dra::SLICES, &dra::resource_slice("yew", dra::DRIVER, 8)).await;
    api.create(dra::CLASSES, &dra::class(dra::DRIVER)).await;
    api.create(dra::CLAIMS, &dra::claim("four", dra::claim_of(dra::gpus(4)))).await;
    let pod = api
        .create(PODS, &dra::pod_with("claimant", &["four"]).with("schedulerName", Value::Null))
        .await;
    assert_eq!(pod["spec"]["schedulerName"], "toposched");
    api.expect_event("claimant", "Scheduled").await;
    let claim = api.get(&format!("{}/four", dra::CLAIMS)).await;
    assert_eq!(annotation(&claim, "toposched.io/reviewed"), None);
    let cards = dra::indices(&claim);
    assert!(cards == [0, 1, 2, 3] || cards == [4, 5, 6, 7], "{cards:?}");
}

async fn places_pods_of_every_scheduler(plane: &ControlPlane) {
    let api = plane.api().await;
    let probe = plain("ant", json!({"nvidia.com/gpumem": 3000}));
    eventually("the webhook to answer", async || {
        let reply = api.send("POST", &format!("{PODS}?dryRun=All"), Some(&probe)).await;
        reply.is_ok_and(|pod| pod["spec"]["schedulerName"] == "toposched")
    })
    .await;
    let named = |name, scheduler| pod(name, whole(1)).with("schedulerName", json!(scheduler));
    let pods =
        [probe, named("bee", "hami-scheduler"), named("cat", "volcano"), plain("dog", json!({}))];
    let pods = api.create_all(PODS, pods).await;
    let limits = |pod: &Value| pod["spec"]["containers"][0]["resources"]["limits"].clone();
    assert_eq!(limits(&pods[0])["nvidia.com/gpu"], "1");
    assert_eq!(limits(&pods[1])["nvidia.com/gpucores"], "100");
    assert_eq!(pods[2]["spec"]["schedulerName"], "volcano");
    assert_eq!(pods[3]["spec"]["schedulerName"], "default-scheduler");

    let volcano = Api::connect(&plane.kubeconfig_of(VOLCANO_USER)).await;
    volcano.create(&format!("{PODS}/cat/binding"), &binding_of(&pods[2], "oak")).await;
    for name in ["ant", "bee", "cat"] {
        eventually(name, async || api.pod(name).await["status"]["phase"] == "Running").await;
    }
}

async fn denies_what_can_never_run_and_warns_of_what_cannot_yet(cluster: &Cluster) {
    let on = |key: &str, value: &str, limits| {
        plain("x", limits).with("nodeSelector", json!({key: value}))
    };
    for (pod, is_admitted, words) in [
        (plain("x", whole(1).and("nvidia.com/gpumem", "16Gi")), false, "16384"),
        (plain("x", slice(1000).and("nvidia.com/gpumem-percentage", 50)), false, "keep one"),
        (plain("x", whole(1)).with("nodeName", json!("oak")), false, "nodeSelector"),
        (on("kubernetes.io/hostname", "oak", whole(5)), false, "1, 2, 3, 4"),
        (on("pool", "at-zero", whole(8)), true, "Warning: no node with such cards matches"),
        (plain("x", whole(5)), true, "Warning: no existing node can take this pod"),
        (plain("x", slice(30_000)), true, "less memory"),
    ] {
        let manifest = pod.and("apiVersion", "v1").and("kind", "Pod");
        let outcome = cluster
            .shell(&format!("echo '{manifest}' | kubectl create --dry-run=server -f -"))
            .await;
        assert_eq!(outcome.is_ok(), is_admitted, "{outcome:?}");
        let printed = outcome.unwrap_or_else(|error| error);
        assert!(printed.rsplit("-f -: ").next().unwrap().contains(words), "{printed}");
    }
}

async fn guards_records(plane: &ControlPlane) {
    let tenant = Api::connect(&plane.user_who_may("tenant", "patch", "pods,pods/status")).await;
    let plugin = Api::connect(&plane.user_who_may("plugin", "patch", "pods,nodes")).await;
    tenant.annotate_pod("ant", "note", "mine").await;
    for (path, value) in
        [("ant", json!("oak-0,NVIDIA,1,0:;")), ("ant", Value::Null), ("ant/status", Value::Null)]
    {
        let edit = json!({"metadata": {"annotations": {ALLOCATED: value}}});
        let error = tenant.send("PATCH", &format!("{PODS}/{path}"), Some(&edit)).await.unwrap_err();
        assert!(error.to_string().contains("cannot be edited"), "{error}");
    }
    plugin.annotate_pod("ant", "hami.io/bind-phase", "failed").await;
}
