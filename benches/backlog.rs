//! What waiting gangs cost everyone else, on 3,000 nodes where other pods keep ending.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use serde_json::{Value, json};
use toposched::bench::{Sandbox, pod};

use common::{busy_cluster, post};

const MEASURE_FOR: Duration = Duration::from_secs(8);
const END_A_POD_EVERY: Duration = Duration::from_millis(250);

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (name, gangs, size, for_quota) in [
        ("one gang of 2,000, waiting for quota", 1, 2000, true),
        ("100 gangs of 20, waiting for quota", 100, 20, true),
        ("one gang of 2,000, waiting for room", 1, 2000, false),
    ] {
        println!("{name}");
        runtime.block_on(run(gangs, size, for_quota));
    }
}

async fn run(gangs: usize, size: usize, for_quota: bool) {
    let (names, mut manifests) = busy_cluster(3000);
    let running: Vec<Value> =
        manifests.iter().filter(|it| it["kind"] == "Pod").step_by(50).cloned().collect();
    let (metadata, hard) = (
        json!({"namespace": "team", "name": "cards"}),
        json!({"limits.nvidia.com/gpumem": 100_000}),
    );
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}});
    manifests.extend(for_quota.then_some(quota));
    let member = |number: usize| {
        let mut pod = pod(&format!("member-{number}"), if for_quota { 1 } else { 5 }, 0, 100);
        pod["metadata"]["namespace"] = json!("team");
        pod["metadata"]["annotations"] = json!({"toposched.io/gang": (number / size).to_string(), "toposched.io/gang-size": size.to_string()});
        pod
    };
    let members: Vec<Value> = (0..gangs * size).map(member).collect();
    let sandbox =
        Arc::new(Sandbox::start(manifests.into_iter().chain(members.clone())).await.unwrap());
    let routes = sandbox.extender();
    let call = |pod: &Value| Bytes::from(json!({"Pod": pod, "NodeNames": names}).to_string());
    let probe = call(&pod("probe", 1, 6000, 20));
    let idle = filter_times(&routes, &probe).await;
    for member in &members {
        assert!(post(&routes, "/filter", &call(member)).await.starts_with(br#"{"NodeNames":[]"#));
    }

    let ending = tokio::spawn(async move {
        for mut pod in running {
            pod["status"]["phase"] = json!("Succeeded");
            sandbox.apply(pod).unwrap();
            tokio::time::sleep(END_A_POD_EVERY).await;
        }
    });
    let before = cpu_seconds();
    tokio::time::sleep(MEASURE_FOR).await;
    let load = 100.0 * (cpu_seconds() - before) / MEASURE_FOR.as_secs_f64();
    let busy = filter_times(&routes, &probe).await;
    ending.abort();
    println!("  the server alone uses {load:.1}% of a core");
    for (at, label) in ["median", "p99", "longest"].iter().enumerate() {
        let (idle, busy) = (idle[at], busy[at]);
        println!(
            "  another pod's filter, {label}: {busy:.2} ms, against {idle:.2} ms idle ({:.1} times)",
            busy / idle
        );
    }
}

/// The median, the p99 and the longest, in ms. Each call is a task, as the server's are.
async fn filter_times(routes: &Router, body: &Bytes) -> [f64; 3] {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < MEASURE_FOR {
        let (routes, body, sent) = (routes.clone(), body.clone(), Instant::now());
        tokio::spawn(async move { post(&routes, "/filter", &body).await }).await.unwrap();
        times.push(sent.elapsed().as_secs_f64() * 1000.0);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    // The first call fills the fit cache.
    times.remove(0);
    times.sort_by(f64::total_cmp);
    [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1])
}

/// User and system time of this process, from Linux's ticks of 10 ms.
fn cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
