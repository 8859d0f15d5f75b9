//! Changing the chart under a real Volcano and a kube-scheduler that are both at work.

use std::path::PathBuf;
use std::time::Duration;

use super::arrivals::{self, Arrivals};
use super::cluster::{Cluster, unedited};
use super::secrets::{KEY, VOLCANO_MAP};
use crate::harness::*;
use crate::volcano::bridge::member;
use crate::volcano::real;

const FIRST_RELEASE: &str = "bb4026b";
const VALUES: &str = "--set volcano.enabled=true,volcano.namespace=volcano-system";

/// Copies the configuration as the docs say, once, and runs Volcano on its ConfigMap.
async fn start_volcano(cluster: &mut Cluster) -> Process {
    real::define_kinds(&cluster.api).await;
    cluster
        .api
        .create("/api/v1/namespaces", &json!({"metadata": {"name": "volcano-system"}}))
        .await;
    let config = cluster.secret("toposched-volcano", KEY).await;
    cluster.api.put_config_map("volcano-system", "volcano-scheduler-configmap", KEY, &config).await;
    let (api, directory) = (cluster.api.clone(), cluster.plane.path().join("volcano"));
    let (file, host) = (directory.join(KEY), format!("toposched.{}.svc", cluster.namespace));
    std::fs::create_dir_all(&directory).unwrap();
    std::fs::write(&file, config.replace(&host, "127.0.0.1")).unwrap();
    let flag = format!("--scheduler-conf={}", file.display());
    // Its kubelet, which is slow to refresh the file.
    cluster.tasks.spawn(async move {
        loop {
            let config = text(&api.get(VOLCANO_MAP).await["data"][KEY]).replace(&host, "127.0.0.1");
            tokio::time::sleep(Duration::from_secs(5)).await;
            if config != std::fs::read_to_string(&file).unwrap() {
                std::fs::write(directory.with_extension("new"), config).unwrap();
                std::fs::rename(directory.with_extension("new"), &file).unwrap();
            }
        }
    });
    real::spawn(&cluster.plane, "vc-scheduler", &[&flag, "--cache-dumper=false"])
}

/// A third each: kube-scheduler's, Volcano's, and Volcano's with no card.
async fn arrival(cluster: &Cluster, number: usize) -> Value {
    let name = format!("job-{number}");
    let limits = [arrivals::limits(number), slice(6144), json!({"cpu": 1})][number % 3].clone();
    if number.is_multiple_of(3) {
        return unedited(&name, limits);
    }
    let group = real::object("PodGroup", &name, json!({"minMember": 1, "queue": "default"}));
    let _ = cluster
        .api
        .send("POST", &format!("{}/namespaces/default/podgroups", real::API), Some(&group))
        .await;
    member(&name, 0, limits)
}

async fn expect_no_secret_in_events(cluster: &Cluster, secrets: &[String]) {
    let events = cluster.api.get("/api/v1/events").await.to_string();
    assert!(!secrets.iter().any(|secret| events.contains(secret)), "{events}");
}

async fn secrets(cluster: &Cluster) -> [String; 2] {
    [cluster.secret("toposched", "volcano").await, cluster.secret("toposched", "webhook").await]
}

async fn upgrade_from_the_first_release(install: &str, upgrade: impl Fn(&str) -> String) {
    let released = PathBuf::from(std::env::var_os("RELEASED_BIN").unwrap()).canonicalize().unwrap();
    let mut cluster =
        Cluster::start("toposched", arrivals::nodes(), &[("released", released)]).await;
    let values = format!("{VALUES} {}", cluster.ports);
    let install = install.replace("VALUES", &format!("{values} --set image.repository=released"));
    cluster
        .shell(&format!("git archive {FIRST_RELEASE} deploy | tar -x -C ~ && cd ~ && {install}"))
        .await
        .unwrap();
    let _volcano = start_volcano(&mut cluster).await;
    let (cluster, arrivals, before) = (&cluster, Arrivals::default(), secrets(&cluster).await);
    let steps = async {
        cluster.shell(&upgrade(&values)).await.unwrap();
        eventually("the new form of URL", async || {
            cluster.api.get(VOLCANO_MAP).await.to_string().contains("//volcano:")
        })
        .await;
        arrivals.expect_progress(cluster).await;
        cluster.shell(&upgrade(&values)).await.unwrap();
        arrivals.expect_progress(cluster).await;
        assert_eq!(secrets(cluster).await, before);
    };
    arrivals.during(cluster, async |number| arrival(cluster, number).await, steps).await;
}

const APPLY: &str = "helm template toposched deploy -n toposched VALUES | kubectl apply -f - \
    && kubectl -n toposched rollout status deployment toposched";

#[test_with::env(RELEASED_BIN, VOLCANO_BIN)]
#[tokio::test]
async fn helm_upgrades_the_first_release_with_no_pod_lost() {
    let upgrade = "helm upgrade toposched deploy -n toposched --reuse-values --wait --set image.repository=new";
    upgrade_from_the_first_release(
        "helm install toposched deploy -n toposched --wait VALUES",
        |_| upgrade.into(),
    )
    .await;
}

#[test_with::env(RELEASED_BIN, VOLCANO_BIN)]
#[tokio::test]
async fn applying_the_chart_over_the_first_release_loses_no_pod() {
    upgrade_from_the_first_release(APPLY, |values| APPLY.replace("VALUES", values)).await;
}

#[test_with::env(VOLCANO_BIN)]
#[tokio::test]
async fn applying_again_rolling_and_changing_the_secrets_refuse_and_lose_no_pod() {
    let mut cluster = Cluster::start("toposched", arrivals::nodes(), &[]).await;
    let apply = APPLY.replace("VALUES", &format!("{VALUES} {} VALUES", cluster.ports));
    cluster.shell(&apply.replace("VALUES", "")).await.unwrap();
    let _volcano = start_volcano(&mut cluster).await;
    let (cluster, arrivals, first) = (&cluster, Arrivals::default(), secrets(&cluster).await);
    let steps = async {
        for values in ["", "", "--set podAnnotations.roll=1"] {
            cluster.shell(&apply.replace("VALUES", values)).await.unwrap();
            arrivals.expect_progress(cluster).await;
        }
        assert_eq!(secrets(cluster).await, first);
        cluster.shell("kubectl -n toposched delete secret toposched").await.unwrap();
        let [new, _] = secrets(cluster).await;
        eventually("Volcano to get the new secret", async || {
            cluster.api.get(VOLCANO_MAP).await.to_string().contains(&new)
        })
        .await;
        arrivals.expect_progress(cluster).await;
    };
    arrivals.during(cluster, async |number| arrival(cluster, number).await, steps).await;
    assert_eq!(arrivals.refused.get(), 0);

    let waiting = arrival(cluster, 3001).await;
    let waiting =
        cluster.api.create(PODS, &waiting.with("schedulingGates", json!([{"name": "test"}]))).await;
    cluster.shell("kubectl -n toposched scale deployment toposched --replicas=0").await.unwrap();
    eventually("toposched to stop", async || {
        cluster.api.list(&cluster.path_of("pods")).await.is_empty()
    })
    .await;
    cluster
        .api
        .patch(&format!("{PODS}/{}", name(&waiting)), json!({"spec": {"schedulingGates": null}}))
        .await;
    let cardless = cluster.api.create(PODS, &arrival(cluster, 3002).await).await;
    cluster.api.expect_event(name(&cardless), "Scheduled").await;
    cluster.api.expect_event(name(&waiting), "volcano:***@").await;
    expect_no_secret_in_events(cluster, &[first, secrets(cluster).await].concat()).await;
}
