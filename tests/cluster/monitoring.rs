//! The metrics, the dashboard and the alert rules, with a real Prometheus.

use std::process::Command;

use axum::http::Request;

use crate::harness::*;
use crate::quotas::{QUOTAS, quota};

/// Has Prometheus evaluate the shipped rules on six minutes of this metrics page.
pub fn expect_alerts(metrics: &str, alerts: &[&str]) {
    expect_alerts_after(metrics, 6, alerts);
}

/// A value such as `0+1` rises by one each minute.
fn expect_alerts_after(metrics: &str, minutes: u32, alerts: &[&str]) {
    let samples = metrics
        .lines()
        .filter(|line| line.starts_with("toposched_"))
        .filter_map(|line| line.rsplit_once(' '));
    let series =
        samples.map(|(series, value)| json!({"series": series, "values": format!("{value}{}x{minutes}", if value.contains('+') { "" } else { "+0" })}));
    let firing = alerts
        .iter()
        .map(|alert| json!({"labels": format!("{{alertname=\"{alert}\"}}"), "value": 1}));
    let check = json!({"expr": "count by (alertname) (ALERTS{alertstate=\"firing\"})", "eval_time": format!("{minutes}m"), "exp_samples": firing.collect::<Value>()});
    let test = json!({"interval": "1m", "input_series": series.collect::<Value>(), "promql_expr_test": [check]});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        json!({"rule_files": [repository("deploy/alerts.yaml")], "tests": [test]}).to_string(),
    )
    .unwrap();
    let output =
        Command::new("promtool").args(["test", "rules"]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

struct Prometheus {
    url: String,
    _process: Process,
    _directory: tempfile::TempDir,
}

impl Prometheus {
    fn scraping(extender: &Extender) -> Self {
        let (directory, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let targets = json!([{"targets": [extender.admin_url.trim_start_matches("http://")]}]);
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository("deploy/alerts.yaml")],
            "scrape_configs": [{"job_name": "toposched", "honor_labels": true, "static_configs": targets}],
        });
        std::fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let args = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ];
        let process = Process::spawn(directory.path(), binaries::on_path(&["prometheus"]), args);
        Self { url: format!("http://{address}/api/v1"), _process: process, _directory: directory }
    }

    /// The values at a time so many seconds ahead, until which the last samples still count.
    async fn query(&self, query: &str, ahead: i64) -> Vec<f64> {
        let time = k8s_openapi::jiff::Timestamp::now().as_second() + 1 + ahead;
        let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let request = Request::get(format!("{}/query?time={time}&query={query}", self.url));
        let (status, reply) = http(request.body("".into()).unwrap()).await;
        assert!([0, 200, 503].contains(&status), "{reply}");
        let reply: Value = reply.parse().unwrap_or_default();
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series.map(|it| text(&it["value"][1]).parse().unwrap()).collect()
    }

    async fn expect(&self, query: &str, value: f64) {
        eventually(&format!("{query} to be {value}"), async || {
            self.query(query, 0).await == [value]
        })
        .await;
    }
}

#[test_with::executable(prometheus)]
#[tokio::test]
async fn prometheus_reads_who_has_what_and_every_panel_of_the_dashboard_has_data() {
    let closed = node("elm", 1, 16_000).annotated(REGISTER, "[{");
    let mut bed = testbed!([node("oak", 4, 16_000), closed]);
    let prometheus = Prometheus::scraping(&bed.extender);
    bed.api.create(QUOTAS, &quota(100_000)).await;
    prometheus.expect("toposched_pod_wait_seconds_count", 0.0).await;
    bed.start_scheduler();
    let containers = [
        container("none", json!({})),
        container("a", slice(4000).and("nvidia.com/gpucores", 10)),
        container("b", slice(8000)),
    ];
    bed.create_all([
        pod("train", whole(2)),
        pod("serve", json!({})).with("containers", json!(containers)),
    ])
    .await;
    bed.running("train").await;
    bed.running("serve").await;
    bed.create(pod("big", whole(3))).await;
    for (query, value) in [
        (r#"toposched_allocated_cards{namespace="default",model="NVIDIA A10"}"#, 2.75),
        (r#"toposched_pod_allocated_cards{namespace="default",pod="train",node="oak"}"#, 2.0),
        (r#"toposched_pending_pods{namespace="default"}"#, 1.0),
        (
            r#"toposched_pod_pending_seconds{pod="big"} == bool on() toposched_longest_wait_seconds"#,
            1.0,
        ),
        ("toposched_pod_wait_seconds_count", 2.0),
        (
            r#"hami_vgpu_memory_allocated_bytes{zone="vGPU",node="oak",pod="serve",container_index="2"} / 2^20"#,
            8000.0,
        ),
        (
            r#"hami_vgpu_core_allocated_ratio{namespace="default",pod="serve",container_index="1"}"#,
            10.0,
        ),
        (
            r#"count(hami_vgpu_memory_allocated_bytes{pod="train",container_index="0",device_uuid=~"oak-."})"#,
            2.0,
        ),
        (r#"hami_resource_quota_used{quota_name="nvidia.com/gpumem",limit="100000"}"#, 44_000.0),
        (r#"hami_resource_quota_limit{namespace="default"}"#, 100_000.0),
        (r#"ALERTS{alertname="ToposchedNodesClosed",reason="UnreadableInventory"}"#, 1.0),
    ] {
        prometheus.expect(query, value).await;
    }

    let dashboard: Value =
        std::fs::read_to_string(repository("deploy/dashboard.json")).unwrap().parse().unwrap();
    for target in list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"])) {
        let query =
            text(&target["expr"]).replace("$__range", "1h").replace("$__rate_interval", "5m");
        let has_data = async || prometheus.query(&query, 60).await.iter().any(|it| it.is_finite());
        eventually(&format!("data for {query}"), has_data).await;
    }
    bed.finish().await;
}

#[tokio::test]
async fn the_series_of_each_pod_can_be_turned_off() {
    let bed = testbed!([node("oak", 2, 16_000)], Setup::args(&["--pod-metrics=false"]));
    bed.place(pod("ant", whole(1)), "oak").await;
    bed.wait_until_pod_is_seen(name(&bed.create(pod("bee", whole(2))).await)).await;
    bed.wait_until_pod_is_seen("ant").await;
    let metrics = bed.extender.admin("/metrics").await.1;
    assert!(metrics.contains("toposched_allocated_cards{namespace=\"default\""), "{metrics}");
    assert!(!metrics.contains("pod=\""), "{metrics}");
    bed.finish().await;
}

#[test_with::executable(promtool)]
#[test]
fn each_alert_fires_on_its_own_series() {
    let slow = "toposched_hand_over_wait_seconds_bucket";
    expect_alerts_after(
        &format!(
            "toposched_ready 1\ntoposched_closed_nodes{{reason=\"PluginDown\"}} 1\ntoposched_stale_fault_reports 1\n{slow}{{le=\"16\"}} 0\n{slow}{{le=\"32\"}} 0+1\n{slow}{{le=\"+Inf\"}} 0+1"
        ),
        35,
        &["ToposchedNodesClosed", "ToposchedSlowHandOvers", "ToposchedStaleFaultReports"],
    );
    expect_alerts("toposched_ready 0", &["ToposchedNotGranting"]);
    expect_alerts("toposched_ready 1\ntoposched_data_age_seconds 2", &[]);
    for (series, alert) in [
        ("data_age_seconds 180", "ToposchedStaleData"),
        ("invalid_configmap{name=\"toposched-policy\"} 1", "ToposchedInvalidConfigMap"),
        ("recovery_halted 1", "ToposchedRecoveryHalted"),
    ] {
        expect_alerts(&format!("toposched_ready 1\ntoposched_{series}"), &[alert]);
    }
}

#[tokio::test]
async fn a_containers_series_comes_once_for_each_card() {
    let containers =
        [container("none", json!({})), container("a", slice(1000).and("nvidia.com/gpu", 2))];
    let twice = resident("ant", "oak", &[0], 1000, 0)
        .with("containers", json!(containers))
        .annotated("hami.io/vgpu-devices-allocated", ";oak-0,NVIDIA,1000,0:oak-0,NVIDIA,1000,0:;")
        .annotated("hami.io/a-devices-allocated", ";x,NVIDIA,1,0:;");
    let directory = tempfile::tempdir().unwrap();
    let cluster = dump([node("oak", 2, 16_000)], [twice], []);
    std::fs::write(directory.path().join("dump.json"), cluster.to_string()).unwrap();
    let demo = Extender::start(directory.path(), &["demo", "--snapshot=dump.json"]).await;
    let metrics = demo.admin("/metrics").await.1;
    let series = Vec::from_iter(metrics.lines().filter(|it| it.starts_with("hami_vgpu_memory")));
    assert_eq!(series.len(), 1, "{series:?}");
    assert!(
        series[0].ends_with(r#"container_index="1",device_uuid="oak-0"} 2097152000.0"#),
        "{series:?}"
    );
}

#[tokio::test]
async fn data_grows_old_while_a_list_hangs_though_other_requests_are_answered() {
    let bed = testbed!([node("oak", 1, 8000)], Setup::proxied());
    let age = async || bed.extender.api("summary").await["ageSeconds"].as_f64().unwrap();
    bed.proxy.cause(|trouble| (trouble.watch_generation, trouble.pod_lists_stalled) = (1, true));
    eventually("the data to grow old", async || age().await > 8.0).await;
    bed.proxy.cause(|trouble| trouble.pod_lists_stalled = false);
    eventually("the data to be current", async || age().await < 4.0).await;
    bed.finish().await;
}
