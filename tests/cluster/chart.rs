//! The Helm chart, installed into a real API server. The test plays the kubelet for its pod.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::http::Request;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::harness::control_plane::ControlPlane;
use crate::harness::kubelet::Kubelet;
use crate::harness::*;

const NAMESPACE: &str = "/api/v1/namespaces/cards";

struct Helm<'a>(PathBuf, &'a ControlPlane);

impl Helm<'_> {
    fn run(&self, args: &str) -> Result<String, String> {
        let mut command = Command::new(&self.0);
        command
            .env_clear()
            .env("HOME", self.1.path())
            .env("KUBECONFIG", self.1.kubeconfig_of("admin"));
        let output = command.current_dir(repository("")).args(args.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }
}

#[tokio::test]
async fn the_chart_installs_and_its_pod_admits_places_and_guards() {
    let program = binaries::helm();
    // The release is left in it, so it is not given back.
    let plane = ControlPlane::lease().await;
    let (api, helm) = (plane.api().await, Helm(program, &plane));
    plane.kubectl(&[
        "delete",
        "--ignore-not-found",
        "clusterrole,clusterrolebinding,flowschema,prioritylevelconfiguration",
        "toposched",
        "toposched-volcano-bindings",
    ]);
    helm.run("lint --strict deploy").unwrap();
    let optional = "certManager.enabled=true,serviceMonitor.enabled=true,alerts.enabled=true,volcano.enabled=true,\
        mindcluster.enabled=true,mindcluster.jobNamespaces={a,b}";
    let rendered = helm.run(&format!("template toposched deploy --set {optional}")).unwrap();
    for kind in ["Certificate", "ServiceMonitor", "PrometheusRule", "FlowSchema"] {
        assert!(rendered.contains(&format!("kind: {kind}")), "{kind}");
    }
    assert_eq!(rendered.matches("  name: toposched-reset-configs\n  namespace: ").count(), 2);
    assert!(!helm.run("template toposched deploy").unwrap().contains("toposched-reset-configs"));
    assert!(
        helm.run("template toposched deploy --set volcano.enable=true")
            .unwrap_err()
            .contains("enable")
    );

    helm.run("install toposched deploy -n cards --create-namespace").unwrap();
    let secrets = api.get(&format!("{NAMESPACE}/secrets/toposched")).await["data"].take();
    let [extender, admin, volcano, peer, webhook] = [(); 5].map(|()| free_port());
    helm.run(&format!(
        "upgrade toposched deploy -n cards --set volcano.enabled=true,scheduler.serveHamiName=true,admission.cardlessPods=true,\
         dra.drivers={{gpu.nvidia.com}},scheduler.extraArgs={{--v=1}},\
         ports.extender={extender},ports.admin={admin},ports.volcano={volcano},ports.peer={peer},ports.webhook={webhook}"
    )).unwrap();
    assert_eq!(api.get(&format!("{NAMESPACE}/secrets/toposched")).await["data"], secrets);

    api.create(NODES, &node("oak", 4, 20_000)).await;
    let (programs, kubelet) = (run_pod(&plane).await, Kubelet::start(api.clone()));
    places_pods_of_every_scheduler(&plane).await;
    refuses_what_can_never_run(&api).await;
    guards_records(&plane).await;
    chooses_the_cards_of_claims(&api).await;
    reviews_no_binding_without_the_secret(&plane).await;
    checker::check(&api, &kubelet.mounts()).await;

    let config = decode(
        &api.get(&format!("{NAMESPACE}/secrets/toposched-volcano")).await["data"]["volcano-scheduler.conf"],
    );
    let secret = decode(&secrets["volcano"]);
    assert!(config.contains(&format!("http://toposched.cards.svc:{volcano}/volcano/{secret}\n")));
    for (prefix, status) in
        [(format!("/{secret}"), 200), ("/guess".into(), 403), (String::new(), 403)]
    {
        let close = Request::post(format!("http://127.0.0.1:{volcano}/volcano{prefix}/close"));
        assert_eq!(http(close.body("{}".into()).unwrap()).await.0, status);
    }
    let log = programs[0].log();
    assert!(!log.contains(&secret) && !log.contains(&decode(&secrets["webhook"])));
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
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
    let cards = dra::indices(&api.get(&format!("{}/four", dra::CLAIMS)).await);
    assert!(cards == [0, 1, 2, 3] || cards == [4, 5, 6, 7], "{cards:?}");
}

fn decode(data: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap()
}

/// Starts both containers on loopback, with the chart's arguments, files and service account.
async fn run_pod(plane: &ControlPlane) -> [Process; 2] {
    let (api, root) = (plane.api().await, plane.path().join("pod"));
    let token = plane.kubectl(&["create", "token", "toposched", "--namespace=cards"]);
    let kubeconfig = plane.kubeconfig("chart", &token, None);
    let spec = api.get("/apis/apps/v1/namespaces/cards/deployments/toposched").await["spec"]["template"]["spec"].take();
    for volume in spec["volumes"].as_array().unwrap() {
        mount(&api, volume, &root).await;
    }
    let path = root.join("scheduler/config.yaml");
    let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
    config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
    fs::write(path, config.to_string()).unwrap();

    api.delete_all(&format!("{NAMESPACE}/services/toposched")).await;
    let service = json!({"metadata": {"name": "toposched"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    api.create(&format!("{NAMESPACE}/services"), &service).await;
    let start = |container: usize, program: PathBuf, extra: String| {
        let local = |arg: &Value| {
            arg.as_str()
                .unwrap()
                .replace("=:", "=127.0.0.1:")
                .replace("$(POD_IP)", "127.0.0.1")
                .replace("/etc/toposched/", "")
        };
        let args = spec["containers"][container]["args"].as_array().unwrap().iter().map(local);
        Process::spawn(&root, program, args.chain([extra]))
    };
    [
        start(0, PROGRAM.into(), format!("--kubeconfig={}", kubeconfig.display())),
        start(1, binaries::program("kube-scheduler"), "--secure-port=0".into()),
    ]
}

async fn mount(api: &Api, volume: &Value, root: &Path) {
    let secret = volume["secret"]["secretName"].as_str();
    let source = match secret {
        Some(name) => format!("secrets/{name}"),
        None => format!("configmaps/{}", volume["configMap"]["name"].as_str().unwrap()),
    };
    let directory = root.join(volume["name"].as_str().unwrap());
    fs::create_dir_all(&directory).unwrap();
    for (file, data) in api.get(&format!("{NAMESPACE}/{source}")).await["data"].as_object().unwrap()
    {
        let text = if secret.is_some() { decode(data) } else { data.as_str().unwrap().into() };
        fs::write(directory.join(file), text).unwrap();
    }
}

fn plain(name: &str, limits: Value) -> Value {
    pod(name, limits).with("schedulerName", Value::Null)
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

async fn refuses_what_can_never_run(api: &Api) {
    for (pod, fix) in [
        (plain("x", whole(1).and("nvidia.com/gpumem", "16Gi")), "16384"),
        (plain("x", slice(1000).and("nvidia.com/gpumem-percentage", 50)), "keep one"),
        (plain("x", whole(5)), "1, 2, 3, 4"),
        (plain("x", slice(30_000)), "less memory"),
        (plain("x", whole(1)).with("nodeName", json!("oak")), "nodeSelector"),
    ] {
        let error = api.send("POST", PODS, Some(&pod)).await.unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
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

async fn reviews_no_binding_without_the_secret(plane: &ControlPlane) {
    let (api, path) =
        (plane.api().await, format!("{ADMISSION}/mutatingwebhookconfigurations/toposched"));
    let mut hooks = api.get(&path).await["webhooks"].take();
    hooks.as_array_mut().unwrap().last_mut().unwrap()["clientConfig"]["service"]["path"] =
        json!("/admit/binding/guess");
    api.patch(&path, json!({"webhooks": hooks})).await;
    let volcano = Api::connect(&plane.kubeconfig_of(VOLCANO_USER)).await;
    let eel =
        api.create(PODS, &pod("eel", slice(1000)).with("schedulerName", json!("volcano"))).await;
    let (path, binding) = (format!("{PODS}/eel/binding?dryRun=All"), binding_of(&eel, "oak"));
    eventually("the guess to be turned away", async || {
        volcano
            .send("POST", &path, Some(&binding))
            .await
            .is_err_and(|error| error.to_string().contains("needs its secret"))
    })
    .await;
}
