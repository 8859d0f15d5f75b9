//! `status` and `snapshot`, and every way of giving a command its cluster.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

const SECRET: &str = "hunter2hunter2hunter2";

fn status(source: &[&str], input: &str) -> Value {
    toposched_json(&[&["status"], source].concat(), input)
}

fn reader(bed: &Testbed, user: &str, resources: &str) -> String {
    format!("--kubeconfig={}", bed.plane.user_who_may(user, "list", resources).display())
}

#[tokio::test]
async fn a_cluster_its_snapshot_and_its_dumps_all_show_the_servers_ledger() {
    let mut bed = testbed!(fleet::nodes());
    bed.start_scheduler();
    bed.report_faults("atlas-a3", &nic_fault("21000023", "SubHealthFault", &[15])).await;
    for pod in bed.create_all(fleet::pods()).await {
        bed.running(name(&pod)).await;
    }
    let viewer = reader(&bed, "viewer", "nodes,pods,configmaps");
    eventually("the server to see it all", async || {
        status(&[&viewer], "")["nodes"] == json!(bed.extender.ledger().await)
    })
    .await;
    let live = status(&[&viewer], "");
    let kubectl = |format| bed.plane.kubectl(&["get", "nodes,pods,configmaps", "-A", "-o", format]);
    for file in [toposched(&["snapshot", &viewer], "").unwrap(), kubectl("json"), kubectl("yaml")] {
        assert_eq!(status(&["--snapshot=-"], &file), live);
        let figures = toposched_json(&["simulate", "--snapshot=-", "--policy=default"], &file);
        assert!(figures[0]["allocated_at_130"].as_f64().unwrap() > 50.0, "{figures}");
    }
    let error = toposched(&["status", &reader(&bed, "blind", "nodes")], "").unwrap_err();
    assert!(error.contains("cannot list the pods"), "{error}");
    bed.finish().await;
}

#[tokio::test]
async fn a_snapshot_keeps_no_variable_or_secret_and_still_knows_a_gangs_size() {
    let bed = testbed!([node("oak", 4, 8000).annotated("huawei.com/token", SECRET)]);
    let variables =
        json!([{"name": "API_TOKEN", "value": SECRET}, {"name": "PET_NNODES", "value": "3"}]);
    let leaky = |name: &str, limits| {
        container(name, limits)
            .and("env", variables.clone())
            .and("command", json!(["serve", "--token", SECRET]))
    };
    let worker = pod("ant", json!({}))
        .with("containers", json!([leaky("main", whole(2))]))
        .labelled("training.kubeflow.org/job-name", "train")
        .annotated("toposched.io/required-level", "node")
        .annotated("kubectl.kubernetes.io/last-applied-configuration", SECRET);
    bed.create_all([
        worker,
        pod("toposched", json!({})).with("containers", json!([leaky("toposched", json!({}))])),
    ])
    .await;
    let url = format!("http://user:{SECRET}@toposched:9482/volcano/{SECRET}");
    let condition = json!({"type": "PodScheduled", "status": "False", "message": format!("Post {url}/predicate?token={SECRET}: EOF")});
    bed.api
        .patch(&format!("{PODS}/ant/status"), json!({"status": {"conditions": [condition]}}))
        .await;
    let job = json!({"metadata": {"name": "leaky"}, "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [leaky("main", whole(1))]}}}});
    bed.api.create("/apis/batch/v1/namespaces/default/jobs", &job).await;
    let plugins = json!([{"name": "extender", "arguments": {"extender.urlPrefix": url, "extender.token": SECRET}}]);
    bed.api
        .put_config_map(
            "kube-system",
            "volcano",
            "volcano-scheduler.conf",
            &json!({"tiers": [{"plugins": plugins}]}).to_string(),
        )
        .await;
    bed.api.put_config_map("kube-system", "database", "password", SECRET).await;
    bed.api.put_config_map("toposched", "toposched-policy", "password", SECRET).await;
    let hook = json!({"name": "binding.toposched.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": format!("https://127.0.0.1:1/admit/binding/{SECRET}")}});
    bed.api
        .create(
            &format!("{ADMISSION}/mutatingwebhookconfigurations"),
            &json!({"metadata": {"name": "toposched"}, "webhooks": [hook]}),
        )
        .await;

    let file = bed.plane.path().join("snapshot.json");
    let (path, kubeconfig) = (file.to_str().unwrap(), bed.plane.kubeconfig_of("admin"));
    assert_eq!(
        toposched_json(&["snapshot", path, "--kubeconfig", kubeconfig.to_str().unwrap()], "")["pods"],
        2
    );
    let saved = std::fs::read_to_string(&file).unwrap();
    for unwanted in [SECRET, "API_TOKEN", "PET_NNODES", "\"env\""] {
        assert!(!saved.contains(unwanted), "{unwanted} in {saved}");
    }
    let explained = toposched_json(&["explain", "ant", "--snapshot", path], "");
    assert!(text(&explained["summary"]).contains("the 3 unplaced pods of the gang"), "{explained}");
    let served = bed.extender.api("pending/default/ant").await.to_string();
    assert!(
        served.contains("Post http://toposched:9482/volcano/predicate") && !served.contains(SECRET),
        "{served}"
    );
    assert!(
        toposched(&["snapshot", path, "--snapshot", path], "").unwrap_err().contains("overwritten")
    );
    bed.finish().await;
}

#[tokio::test]
async fn kubectl_runs_it_as_a_plugin_with_contexts_and_namespaces() {
    let bed = testbed!([node("oak", 2, 8000)]);
    bed.api.create("/api/v1/namespaces/mindx-dl/pods", &pod("ant", whole(4))).await;
    let mut config: Value =
        std::fs::read_to_string(bed.plane.kubeconfig_of("admin")).unwrap().parse().unwrap();
    let other = json!({"name": "other", "context": {"cluster": "test", "user": "test", "namespace": "mindx-dl"}});
    config["contexts"].as_array_mut().unwrap().push(other);
    let kubeconfig = bed.plane.path().join("contexts.kubeconfig");
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let kubectl = |args: &str| {
        let plugins = Path::new(env!("CARGO_BIN_EXE_kubectl-toposched")).parent().unwrap();
        let mut command = Command::new(binaries::program("kubectl"));
        let output = run(
            command
                .env_clear()
                .env("PATH", plugins)
                .env("KUBECONFIG", &kubeconfig)
                .arg("toposched")
                .args(args.split(' ')),
            "",
        );
        (
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            output.status.success(),
        )
    };
    for args in [
        "explain ant -n mindx-dl",
        "explain pod/ant --context other",
        "explain mindx-dl/ant",
        "-n mindx-dl explain ant",
        "-nmindx-dl --output=text explain ant",
    ] {
        let (said, succeeded) = kubectl(args);
        assert!(
            succeeded && said.starts_with("Pod mindx-dl/ant does not fit: 1 node has only 2 cards"),
            "{args}: {said}"
        );
    }
    assert!(kubectl("status oak -n mindx-dl -o json").0.contains("\"links\""));
    assert!(kubectl("doctor -n mindx-dl --context other").1);
    assert_eq!(
        (
            kubectl("explain ant -n default").1,
            kubectl("status --context none").1,
            kubectl("status elm").1
        ),
        (false, false, false)
    );
    bed.api.delete_all("/api/v1/namespaces/mindx-dl/pods").await;
    bed.finish().await;
}

#[test]
fn room_follows_rules_faults_cordons_and_the_installed_selector() {
    let own = pod("toposched", json!({}))
        .with("containers", json!([{"name": "toposched", "args": ["serve", "--namespace=$(HERE)", "--node-selector", "pool notin (old)"]}]));
    let nodes = [
        fleet::chips("atlas", fleet::A910, 8, "module"),
        node("oak", 8, 8000),
        node("elm", 8, 8000),
        node("roped", 8, 8000).with("unschedulable", json!(true)),
        node("dead", 8, 8000).with(
            "taints",
            json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]),
        ),
        node("theirs", 8, 8000).labelled("pool", "old"),
    ];
    let fault = config_map(
        "kube-system",
        "dpuinfo-oak",
        "DpuInfoCfg",
        &nic_fault("1", "SeparateDPU", &[0, 1]),
    );
    let cluster = dump(
        nodes,
        [
            fleet::on_chip("atlas", 0),
            fleet::on_chip("atlas", 4),
            resident("ant", "oak", &[2], 1, 0),
            own,
        ],
        [fault],
    )
    .to_string();
    let room = |flags: &[&str]| {
        list(&status(&[&["--snapshot=-"], flags].concat(), &cluster)["models"])
            .iter()
            .map(|model| model["room"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        room(&[]),
        json!([{"1": 6, "2": 2, "4": 0, "8": 0}, {"1": 13, "2": 6, "4": 3, "8": 1}])
    );
    assert_eq!(room(&["--node-selector=pool=old"]), json!([{"1": 8, "2": 4, "4": 2, "8": 1}]));
}

/// The file is as the first release with snapshots wrote it, and must never be written again.
#[test]
fn a_version_1_snapshot_opens_whole() {
    let stored = include_str!("version-1.json");
    assert_eq!(
        toposched(&["snapshot", "--snapshot=-"], stored).unwrap().parse::<Value>().unwrap(),
        stored.parse::<Value>().unwrap()
    );
    let explained = toposched_json(&["explain", "waiting", "--snapshot=-"], stored);
    assert_eq!(explained["remedies"][0]["change"], "set nvidia.com/gpumem to 8000 instead of 9000");
    // Its topology has a level with no nodes.
    let report = toposched_json(&["doctor", "--snapshot=-"], stored);
    let checks = Vec::from_iter(list(&report["findings"]).iter().map(|it| &it["check"]));
    assert_eq!(checks, ["MatchesNothing"]);
}

#[test]
fn a_file_that_is_no_snapshot_says_why() {
    let whole = dump([node("oak", 1, 1)], [], []).to_string();
    for (file, why) in [
        (
            r#"{"kind": "ToposchedSnapshot", "version": 2, "nodes": 7}"#,
            "unknown snapshot version `2`",
        ),
        (&whole[..whole.len() / 2], "EOF"),
        ("", "no nodes"),
        ("kind: List\nitems: []", "no nodes"),
        ("NAME   STATUS\noak    Ready", "output of kubectl get with -o json"),
        ("kind: 'Pod '\nmetadata: {name: ant}", "is not a kind"),
        ("kind: Pdo\nmetadata: {name: ant}\nspec: {nodeName: oak, containers: []}", "is not a Pod"),
        ("kind: Node\nmetadata: {name: oak, labels: 3}", "Node `oak`"),
    ] {
        let error = toposched(&["status", "--snapshot=-"], file).unwrap_err();
        assert!(error.contains(why), "{file}: {error}");
    }
    let pasted = format!("\u{feff}$ kubectl get nodes -o json\r\n{whole}\r\n$ ");
    assert_eq!(status(&["--snapshot=-"], &pasted), status(&["--snapshot=-"], &whole));
}
