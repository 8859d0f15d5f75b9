//! The secrets that toposched makes in the cluster, and what tenants can see of them.

use axum::http::Request;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::cluster::Cluster;
use crate::harness::*;

pub const KEY: &str = "volcano-scheduler.conf";
pub const VOLCANO_MAP: &str =
    "/api/v1/namespaces/volcano-system/configmaps/volcano-scheduler-configmap";
const WANTS_CARDS: &str = "toposched.io/wants-cards";

fn of_volcano(name: &str, limits: Value) -> Value {
    pod(name, limits).with("schedulerName", json!("volcano"))
}

/// The status and the reply.
async fn call(
    cluster: &Cluster,
    path: &str,
    password: Option<&str>,
    body: &Value,
) -> (u16, String) {
    let mut request =
        Request::post(format!("http://127.0.0.1:{}/volcano{path}", cluster.volcano_port));
    if let Some(password) = password {
        let pair = BASE64_STANDARD.encode(format!("volcano:{password}"));
        request = request.header("authorization", format!("Basic {pair}"));
    }
    http(request.body(body.to_string().into()).unwrap()).await
}

pub async fn volcano_needs_the_secret_and_is_never_made_to_quote_it(cluster: &Cluster) {
    let (secret, empty) = (cluster.secret("toposched", "volcano").await, &json!({}));
    let url =
        format!("http://volcano:{secret}@toposched.cards.svc:{}/volcano\n", cluster.volcano_port);
    assert!(cluster.secret("toposched-volcano", KEY).await.contains(&url));
    for (prefix, status) in
        [(format!("/{secret}"), 200), ("/guess".into(), 403), (String::new(), 403)]
    {
        assert_eq!(call(cluster, &format!("{prefix}/close"), None, empty).await.0, status);
    }
    assert_eq!(call(cluster, "/close", Some(&secret), empty).await, (200, "{}".into()));
    for (verb, password, why) in [
        ("/close", "guess", "does not accept"),
        ("/predicate", &secret, "400"),
        ("/other", &secret, "404"),
    ] {
        let (status, reply) = call(cluster, verb, Some(password), empty).await;
        assert!(status == 200 && reply.contains(why), "{status} {reply}");
    }

    // Admission does not see this pod, and Volcano's copy of it is older than our annotation.
    let unseen = of_volcano("unseen", slice(1000)).labelled("toposched.io/webhook", "ignore");
    let old = cluster.api.create(PODS, &unseen).await;
    eventually("the annotation", async || {
        annotation(&cluster.api.pod("unseen").await, WANTS_CARDS).is_some()
    })
    .await;
    for (copy, code) in [(old, 1), (cluster.api.pod("unseen").await, 0)] {
        let body = json!({"task": {"Pod": copy}, "node": {"Name": "oak"}});
        let reply: Value =
            call(cluster, "/predicate", Some(&secret), &body).await.1.parse().unwrap();
        assert_eq!(reply["code"], code, "{reply}");
    }
}

pub async fn a_new_secret_and_certificate_reach_everyone(cluster: &Cluster) {
    let api = &cluster.api;
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "volcano-system"}})).await;
    let old = cluster.secret("toposched", "volcano").await;
    let edited = format!("# ours\r\n{}", cluster.secret("toposched-volcano", KEY).await);
    api.put_config_map("volcano-system", "volcano-scheduler-configmap", KEY, &edited).await;
    let (new, before) = ("supplied-by-the-operator", cluster.webhooks().await);
    api.patch(
        &cluster.path_of("secrets/toposched"),
        json!({"stringData": {"volcano": format!("{new}\n"), "webhook": new}}),
    )
    .await;
    api.delete_all(&cluster.path_of("secrets/toposched-tls")).await;
    eventually("Volcano's new URL", async || {
        api.get(VOLCANO_MAP).await["data"][KEY] == edited.replace(&old, new)
    })
    .await;
    for password in [&old, new] {
        assert_eq!(call(cluster, "/close", Some(password), &json!({})).await.1, "{}");
    }
    eventually("the new authority", async || {
        cluster.webhooks().await[0]["clientConfig"] != before[0]["clientConfig"]
    })
    .await;
    let hooks = cluster.webhooks().await;
    assert_eq!(hooks.to_string().matches(new).count(), 2);
    assert!(
        list(&hooks).iter().map(|it| &it["name"]).eq(list(&before).iter().map(|it| &it["name"]))
    );
    let (volcano, pod) =
        (Api::connect(&cluster.plane.kubeconfig_of(VOLCANO_USER)).await, api.pod("unseen").await);
    eventually("a Binding to pass", async || {
        volcano
            .send("POST", &format!("{PODS}/unseen/binding"), Some(&binding_of(&pod, "oak")))
            .await
            .is_ok()
    })
    .await;
    assert!(annotation(&api.pod("unseen").await, ALLOCATED).is_some());
}

/// The wrong path is mended at once, so this goes by a copy of the webhook.
pub async fn no_binding_is_reviewed_without_the_secret(cluster: &Cluster) {
    let (api, path) = (&cluster.api, format!("{ADMISSION}/mutatingwebhookconfigurations"));
    let hooks = cluster.webhooks().await;
    let mut hook =
        list(&hooks).iter().find(|it| it["name"] == "binding.toposched.io").unwrap().clone();
    hook["clientConfig"]["service"]["path"] = json!("/admit/binding/guess");
    api.create(
        &path,
        &json!({"metadata": {"name": "guess"}, "webhooks": [hook.and("failurePolicy", "Fail")]}),
    )
    .await;
    let volcano = Api::connect(&cluster.plane.kubeconfig_of(VOLCANO_USER)).await;
    let (dry_run, binding) =
        (format!("{PODS}/unseen/binding?dryRun=All"), binding_of(&api.pod("unseen").await, "oak"));
    eventually("the guess to be turned away", async || {
        volcano
            .send("POST", &dry_run, Some(&binding))
            .await
            .is_err_and(|it| it.to_string().contains("needs its secret"))
    })
    .await;
    api.delete_all(&format!("{path}/guess")).await;
}

pub async fn while_it_is_down_only_pods_with_cards_wait_and_no_error_has_the_secret(
    cluster: &Cluster,
) {
    let api = &cluster.api;
    let pods =
        api.create_all(PODS, [of_volcano("gpu", slice(1000)), of_volcano("cpu", json!({}))]).await;
    let claim = api.create(dra::CLAIMS, &dra::claim("late", dra::claim_of(dra::gpus(1)))).await;
    eventually("the narrower fallback", async || {
        cluster.webhooks().await.to_string().contains(WANTS_CARDS)
    })
    .await;
    cluster.shell("kubectl -n cards scale deployment toposched --replicas=0").await.unwrap();
    eventually("toposched to stop", async || api.list(&cluster.path_of("pods")).await.is_empty())
        .await;
    assert!(cluster.doctor().await["findings"][0].to_string().contains("scaled to zero"));

    let volcano = Api::connect(&cluster.plane.kubeconfig_of(VOLCANO_USER)).await;
    let bind = async |pod: &Value| {
        volcano
            .send("POST", &format!("{PODS}/{}/binding", name(pod)), Some(&binding_of(pod, "oak")))
            .await
    };
    bind(&pods[1]).await.unwrap();
    let result = json!({"request": claim["spec"]["devices"]["requests"][0]["name"], "driver": dra::DRIVER, "pool": "yew", "device": "gpu-0"});
    let allocation = json!({"status": {"allocation": {"devices": {"results": [result]}}}});
    let allocated =
        api.send("PATCH", &format!("{}/late/status", dra::CLAIMS), Some(&allocation)).await;
    let secret = cluster.secret("toposched", "webhook").await;
    for error in [bind(&pods[0]).await, allocated].map(|outcome| outcome.unwrap_err().to_string()) {
        assert!(error.contains("/admit/fallback") && !error.contains(&secret), "{error}");
    }
}

#[tokio::test]
async fn a_secret_in_a_file_is_read_again_when_it_changes() {
    let (file, port) = (tempfile::NamedTempFile::new().unwrap(), free_port());
    let (old, new) = ("a".repeat(16), "b".repeat(16));
    std::fs::write(&file, &old).unwrap();
    let flags = [
        format!("--volcano-listen=127.0.0.1:{port}"),
        format!("--volcano-secret-file={}", file.path().display()),
    ];
    let bed = testbed!([], Setup { args: flags.into(), ..Setup::default() });
    let status = async |secret: &str| {
        http(
            Request::post(format!("http://127.0.0.1:{port}/volcano/{secret}/close"))
                .body("{}".into())
                .unwrap(),
        )
        .await
        .0
    };
    std::fs::write(&file, "short").unwrap();
    eventually("a warning", async || bed.extender.process.log().contains("16 or more")).await;
    assert_eq!(status(&old).await, 200);
    std::fs::write(&file, format!("\u{feff}{new}\r\n")).unwrap();
    eventually("the new secret", async || status(&new).await == 200).await;
    assert_eq!(status(&old).await, 403);
    bed.finish().await;
}
