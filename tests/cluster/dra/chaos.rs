//! Two replicas, our scheduler and a stock one that knows nothing of us, while the leader is killed.
//! `CHAOS_PODS` sets a longer round.

use std::cell::Cell;

use super::*;
use crate::chaos::setting;

/// A few more cards than the nodes have.
const LIVE_PODS: usize = 24;

#[tokio::test]
async fn no_device_is_in_two_claims_and_none_leaks() {
    let setup = Setup { proxied: true, ..Setup::args(&["--leader-elect"]) };
    let mut bed = start(nodes_of("a1 a2 b1 b2 c1", 8), setup).await;
    let mut second = bed.start_replica(&NAMED).await;
    let quick = |config: &mut Value| config["podMaxBackoffSeconds"] = json!(1);
    bed.start_scheduler_with(quick);
    bed.start_scheduler_with(|config| {
        quick(config);
        (config["extenders"], config["profiles"]) =
            (json!([]), json!([{"schedulerName": "default-scheduler"}]));
    });
    let (pods, created, api) = (setting("CHAOS_PODS", 160), Cell::new(0), bed.api.clone());
    let mut dice = fastrand::Rng::with_seed(setting("CHAOS_SEED", 1) as u64);

    let churn = async {
        loop {
            let live = api.list(PODS).await;
            if live.is_empty() && created.get() == pods {
                break;
            }
            let arrivals = (created.get()..pods).take(LIVE_PODS - live.len()).map(|number| {
                let templates =
                    dice.choice([&["gpu1"][..], &["gpu2"], &["gpu4"], &["gpu1", "gpu1"]]).unwrap();
                let pod = pod_from(&format!("pod-{number}"), templates);
                match number % 2 {
                    0 => pod,
                    _ => pod
                        .with("schedulerName", Value::Null)
                        .labelled("toposched.io/webhook", "ignore"),
                }
            });
            created.set(created.get() + api.create_all(PODS, Vec::from_iter(arrivals)).await.len());
            let running = format!("{PODS}?fieldSelector=status.phase=Running");
            eventually("a pod to start", async || !api.list(&running).await.is_empty()).await;
            assert_eq!(checker::rejected(&api).await, [Value::Null; 0]);
            api.delete_all(&running).await;
            if created.get() == pods {
                eventually("a pod to start, or none to be left", async || {
                    api.list(PODS).await.is_empty() || !api.list(&running).await.is_empty()
                })
                .await;
            }
        }
    };
    let trouble = async {
        let after = async |quarters: usize| {
            eventually("more pods", async || created.get() >= pods * quarters / 4).await
        };
        after(1).await;
        bed.proxy.cause(|trouble| trouble.watches_stalled = true);
        linger().await;
        bed.proxy.cause(|trouble| {
            (trouble.watches_stalled, trouble.watch_generation) =
                (false, trouble.watch_generation + 1)
        });
        after(2).await;
        assert!(bed.extender.grants().await);
        bed.extender.respawn();
        eventually("a new leader", async || bed.extender.grants().await || second.grants().await)
            .await;
        after(3).await;
        let leader = if second.grants().await { &mut second } else { &mut bed.extender };
        leader.process.signal("TERM");
        leader.process.exit_code().await;
        leader.respawn();
    };
    tokio::select! {
        _ = async { tokio::join!(churn, trouble) } => {}
        () = keep_checking(&api) => unreachable!("a watch never ends"),
    }

    // Before any restart could hide a leak.
    eventually("the claims to go with their pods", async || api.list(CLAIMS).await.is_empty())
        .await;
    eventually("a leader", async || bed.extender.grants().await || second.grants().await).await;
    let leader = if second.grants().await { &second } else { &bed.extender };
    eventually("no hold", async || {
        leader.ledger().await.iter().all(|node| node["holds"] == json!([]))
    })
    .await;
    assert!(!second.process.log().contains("panicked"));
    second.process.signal("TERM");
    second.process.exit_code().await;
    eventually("the first to lead", async || bed.extender.grants().await).await;
    finish_without_slices(bed).await;
}
