//! Sharing a cluster with hami-scheduler, and taking its place.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::arrivals::{self, Arrivals};
use super::cluster::{Cluster, unedited};
use super::deployments::Deployment;
use crate::harness::*;

const HAMI_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const DEVICES: &str = "nvidia: {resourceCountName: nvidia.com/gpu, resourceMemoryName: nvidia.com/gpumem, \
    resourceMemoryPercentageName: nvidia.com/gpumem-percentage, resourceCoreName: nvidia.com/gpucores, \
    resourcePriorityName: nvidia.com/priority, defaultGPUNum: 1, memoryFactor: 1}";

fn hami_pod(flags: &[&str]) -> Value {
    let command = [&["scheduler", "--scheduler-name=hami-scheduler"], flags].concat();
    let container = json!({"name": "vgpu-scheduler-extender", "image": "hami", "command": command});
    let labels =
        json!({"app.kubernetes.io/component": "hami-scheduler", "hami.io/webhook": "ignore"});
    json!({"metadata": {"name": "hami", "labels": labels}, "spec": {"containers": [container]}})
}

#[tokio::test]
async fn a_node_is_closed_while_another_allocator_may_be_granting_there() {
    let bed = testbed!([node("oak", 2, 8000).labelled("pool", "old"), node("elm", 2, 8000)]);
    let (ant, bee) =
        (bed.create(pod("ant", slice(1000))).await, bed.create(pod("bee", slice(1000))).await);
    bed.create(hami_pod(&[])).await;
    bed.wait_until_pod_is_seen("hami").await;
    assert_eq!(
        bed.extender.filter(&ant, &["oak"]).await,
        [Verdict::Fits],
        "a tenant has closed it"
    );

    bed.api.create(HAMI_PODS, &hami_pod(&["--node-label-selector", "pool=old"])).await;
    bed.extender.expect_refusal(&ant, "oak", "another scheduler").await;
    bed.api.expect_event("oak", "kube-system/hami").await;
    bed.extender.expect_fit(&ant, "elm").await;
    bed.api.delete_all(HAMI_PODS).await;
    bed.extender.expect_fit(&ant, "oak").await;

    // One that runs where we cannot see it gives itself away by its first Binding.
    bed.kubelet.expect_resident("bee");
    let binding = binding_of(&bee.annotated(ALLOCATED, "elm-0,NVIDIA,1000,0:;"), "elm");
    bed.api.create(&format!("{PODS}/bee/binding"), &binding).await;
    bed.extender.expect_refusal(&ant, "elm", "another scheduler").await;
    bed.api.expect_event("elm", "default/bee was just given cards").await;
    bed.extender.bind(&ant, "oak").await.unwrap();
    bed.running("ant").await;
    bed.force_delete("bee").await;
    bed.extender.expect_fit(&bed.create(pod("cat", slice(1000))).await, "elm").await;
    bed.finish().await;
}

/// As HAMi's chart does: its extender beside a kube-scheduler, and a webhook that fails open.
async fn install_hami(cluster: &mut Cluster) {
    let (api, port, tls) = (cluster.api.clone(), free_port(), cluster.plane.path().to_owned());
    let (authority, kubeconfig) = (issue_certificate(&tls), cluster.plane.kubeconfig_of("admin"));
    api.put_config_map("kube-system", "hami-scheduler-device", "device-config.yaml", DEVICES).await;
    let program = PathBuf::from(std::env::var_os("HAMI_BIN").unwrap()).canonicalize().unwrap();
    let runtime = move |spec: &Value, root: &Path, address: &str| {
        let resources = ["gpu", "gpumem", "gpucores"]
            .map(|it| json!({"name": format!("nvidia.com/{it}"), "ignoredByScheduler": true}));
        let extender = json!({
            "urlPrefix": format!("https://{address}:{port}"), "filterVerb": "filter", "bindVerb": "bind", "nodeCacheCapable": true,
            "enableHTTPS": true, "tlsConfig": {"insecure": true}, "httpTimeout": "30s", "managedResources": resources,
        });
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "extenders": [extender],
            "profiles": [{"schedulerName": "hami-scheduler"}], "leaderElection": {"leaderElect": false}, "clientConnection": {"kubeconfig": kubeconfig},
        });
        fs::write(root.join("scheduler.json"), config.to_string()).unwrap();
        let own = list(&spec["containers"][0]["command"])[1..]
            .iter()
            .map(text)
            .collect::<Vec<_>>()
            .join(" ");
        let (kubeconfig, program, tls) = (kubeconfig.display(), program.display(), tls.display());
        let line = format!(
            "KUBECONFIG={kubeconfig} {program} {own} --http_bind={address}:{port} --metrics-bind-address={address}:0 \
             --cert_file={tls}/tls.crt --key_file={tls}/tls.key --device-config-file=devices/device-config.yaml"
        );
        vec![
            Process::spawn(root, "/usr/bin/env", line.split(' ')),
            Process::spawn(
                root,
                binaries::program("kube-scheduler"),
                ["--config=scheduler.json", "--secure-port=0"],
            ),
        ]
    };
    let (namespace, name, directory) =
        ("kube-system", "hami-scheduler", cluster.plane.path().join("pods"));
    let deployment = Deployment {
        namespace,
        name,
        runtime: Box::new(runtime),
        ports: vec![port],
        probe_port: None,
        directory,
    };
    cluster.tasks.spawn(deployment.run(api.clone()));

    let template = hami_pod(&[]).with(
        "volumes",
        json!([{"name": "devices", "configMap": {"name": "hami-scheduler-device"}}]),
    );
    let spec =
        json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
    api.create(
        "/apis/apps/v1/namespaces/kube-system/deployments",
        &json!({"metadata": {"name": name}, "spec": spec}),
    )
    .await;
    let hook = json!({
        "name": "vgpu.hami.io", "admissionReviewVersions": ["v1beta1"], "sideEffects": "None", "failurePolicy": "Ignore",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/webhook"), "caBundle": BASE64_STANDARD.encode(authority)},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "objectSelector": {"matchExpressions": [{"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}]},
    });
    let configuration = json!({"metadata": {"name": "hami-webhook"}, "webhooks": [hook]});
    api.create(&format!("{ADMISSION}/mutatingwebhookconfigurations"), &configuration).await;
    let (dry_run, probe) = (format!("{PODS}?dryRun=All"), unedited("probe", whole(1)));
    eventually("HAMi's webhook", async || {
        api.create(&dry_run, &probe).await["spec"]["schedulerName"] == name
    })
    .await;
}

/// The commands under a heading of the page.
fn commands(heading: &str) -> Vec<String> {
    let page = fs::read_to_string(repository("docs/migrate.md")).unwrap().replace("\\\n", "");
    let section = page
        .split("\n##")
        .find(|it| it.trim_start_matches(['#', ' ']).starts_with(heading))
        .unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    blocks
        .flat_map(str::lines)
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(Into::into)
        .collect()
}

#[test_with::env(HAMI_BIN)]
#[tokio::test]
async fn the_pages_steps_lead_from_hami_and_back_while_unedited_pods_arrive() {
    let mut cluster = Cluster::start("toposched", arrivals::nodes(), &[]).await;
    install_hami(&mut cluster).await;
    let (cluster, arrivals) = (&cluster, Arrivals::default());
    let expect_step = async |step: usize| {
        eventually(&format!("doctor to see step {step}"), async || {
            cluster.doctor().await["migration"]["step"] == step
        })
        .await;
        let report = cluster.doctor().await;
        assert_eq!(report["errors"], 0, "{report}");
    };
    let placed_by_us = async || {
        cluster
            .api
            .list("/api/v1/namespaces/default/events?fieldSelector=reason=CardsAssigned")
            .await
            .len()
    };
    let steps = async {
        assert_eq!(commands("The three steps").len(), 3);
        for (done, line) in commands("The three steps").iter().enumerate() {
            expect_step(done).await;
            assert_eq!(placed_by_us().await, 0);
            let ports = if done == 0 { &cluster.ports } else { "" };
            cluster.shell(&format!("{line} {ports}")).await.unwrap();
            arrivals.expect_progress(cluster).await;
        }
        expect_step(3).await;
        arrivals.expect_progress(cluster).await;
        assert!(placed_by_us().await > 0);
        for line in commands("Going back") {
            cluster.shell(&line).await.unwrap();
        }
        eventually("toposched to be gone", async || {
            cluster.api.list(&cluster.path_of("pods")).await.is_empty()
        })
        .await;
        arrivals.expect_progress(cluster).await;
    };
    arrivals
        .during(
            cluster,
            async |number| unedited(&format!("pod-{number}"), arrivals::limits(number)),
            steps,
        )
        .await;
    assert_eq!(arrivals.refused.get(), 0);
}
