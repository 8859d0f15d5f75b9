//! Two replicas, each with a scheduler that wants every pod, under seeded trouble.
//! `CHAOS_PODS`, `CHAOS_FAULTS` and `CHAOS_SEED` set a longer round.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use strum::VariantArray;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::harness::kubelet::Kubelet;
use crate::harness::*;

const NAMES: [&str; 10] = ["ash", "bay", "box", "elm", "fig", "fir", "gum", "oak", "sal", "yew"];
/// About as many as the nodes can hold, so that the last cards are fought over.
const LIVE_PODS: usize = 80;

#[derive(Clone, Copy, Debug, VariantArray)]
enum Fault {
    KillLeader,
    PauseLeader,
    StopLeader,
    RestartApiServer,
    DropReplies,
    DelayReplies,
    StallWatches,
    FlipReports,
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test]
async fn no_card_is_over_promised_swapped_or_leaked() {
    let setup = Setup { proxied: true, ..Setup::args(&["--leader-elect"]) };
    let mut bed = testbed!(NAMES.map(|name| node(name, 4, 24_000)), setup);
    let (pods, faults) =
        (setting("CHAOS_PODS", 500), setting("CHAOS_FAULTS", Fault::VARIANTS.len()));
    let mut dice = Rng::with_seed(setting("CHAOS_SEED", 1) as u64);
    let mut second = bed.start_replica().await;
    for url in [bed.extender.url.clone(), second.url.clone()] {
        let scheduler =
            bed.plane.start_scheduler(&url, |config| config["podMaxBackoffSeconds"] = json!(1));
        eventually("the scheduler to read its file", async || !scheduler.log().is_empty()).await;
        linger().await;
        bed.programs.push(scheduler);
    }

    let (created, api_is_up, arrivals) =
        (Cell::new(0), Mutex::new(()), mixed_pods("pod", pods, dice.u64(..)));
    let churn = churn(&bed.api, &bed.kubelet, arrivals, &created, &api_is_up, dice.fork());
    let trouble = async {
        let mut order = Fault::VARIANTS.to_vec();
        for number in 0..faults {
            if number % order.len() == 0 {
                dice.shuffle(&mut order);
            }
            eventually("more pods", async || created.get() >= (number + 1) * pods / (faults + 1))
                .await;
            eventually("a leader", async || bed.extender.grants().await || second.grants().await)
                .await;
            let leader = if second.grants().await { &mut second } else { &mut bed.extender };
            let (fault, a_while) =
                (order[number % order.len()], Duration::from_millis(dice.u64(500..2500)));
            println!("{number}: {fault:?} after {} pods", created.get());
            match fault {
                Fault::KillLeader => leader.respawn(),
                Fault::StopLeader => {
                    leader.process.signal("TERM");
                    assert_eq!(leader.process.exit_code().await, 0);
                    leader.respawn();
                }
                Fault::PauseLeader => {
                    leader.process.signal("STOP");
                    // Half the time, past the end of its Lease.
                    sleep(a_while + Duration::from_secs(if dice.bool() { 16 } else { 0 })).await;
                    leader.process.signal("CONT");
                }
                Fault::RestartApiServer => {
                    // A real device plugin fails a pod too if it cannot reach the API server.
                    let _down = api_is_up.lock().await;
                    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.stalled = NAMES.into());
                    linger().await;
                    bed.plane.restart_api_server().await;
                    bed.kubelet.behaviour.send_replace(Default::default());
                }
                Fault::FlipReports => {
                    let (sick, card) = (dice.choice(NAMES).unwrap(), dice.u32(..4));
                    let reports = [
                        nic_fault("21000024", "SeparateDPU", &[card]),
                        node_fault("22000026"),
                        NO_FAULT.into(),
                    ];
                    for report in reports {
                        bed.api
                            .put_config_map(
                                "kube-system",
                                &format!("dpuinfo-{sick}"),
                                "DpuInfoCfg",
                                &report,
                            )
                            .await;
                        sleep(a_while / 3).await;
                    }
                }
                Fault::DropReplies | Fault::DelayReplies | Fault::StallWatches => {
                    bed.proxy.cause(|trouble| match fault {
                        Fault::DropReplies => trouble.replies_dropped = true,
                        Fault::DelayReplies => trouble.reply_delay = a_while,
                        _ => trouble.watches_stalled = true,
                    });
                    sleep(a_while).await;
                    let loses_events = matches!(fault, Fault::StallWatches);
                    bed.proxy.cause(|trouble| {
                        (trouble.replies_dropped, trouble.watches_stalled) = (false, false);
                        trouble.reply_delay = Duration::ZERO;
                        trouble.watch_generation += u32::from(loses_events);
                    });
                }
            }
        }
    };
    tokio::select! {
        _ = async { tokio::join!(churn, trouble) } => {}
        () = checker::keep_checking(&bed.api) => unreachable!("a watch never ends"),
    }

    // Before any restart could hide a leak.
    bed.programs.clear();
    eventually("a leader", async || bed.extender.grants().await || second.grants().await).await;
    let leader = if second.grants().await { &second } else { &bed.extender };
    eventually("an empty ledger", async || leader.used().await.is_empty()).await;
    assert!(!second.process.log().contains("panicked"));
    second.process.signal("TERM");
    second.process.exit_code().await;
    eventually("the first to lead", async || bed.extender.grants().await).await;
    bed.finish().await;
}

/// Creates the pods, and deletes each some time after it has started, until all have come and gone.
async fn churn(
    api: &Api,
    kubelet: &Kubelet,
    arrivals: Vec<Value>,
    created: &Cell<usize>,
    api_is_up: &Mutex<()>,
    mut dice: Rng,
) {
    let (mut arrivals, mut idle_rounds) = (arrivals.into_iter(), 0);
    loop {
        sleep(Duration::from_secs(1)).await;
        let _up = api_is_up.lock().await;
        let live = api.list(PODS).await;
        if live.is_empty() && arrivals.len() == 0 {
            return;
        }
        // After the list, so that no pod is deleted before its mounts are checked.
        checker::check(api, &kubelet.mounts()).await;
        let leaving: Vec<_> = live
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running" && dice.u8(..4) > 0)
            .collect();
        idle_rounds = if leaving.is_empty() { idle_rounds + 1 } else { 0 };
        assert!(idle_rounds < 120, "{} pods are stuck", live.len());
        let delete = async |pod: &&Value| api.delete_all(&format!("{PODS}/{}", name(pod))).await;
        futures::stream::iter(&leaving).for_each_concurrent(8, delete).await;
        let room = LIVE_PODS + leaving.len() - live.len();
        created.set(created.get() + api.create_all(PODS, arrivals.by_ref().take(room)).await.len());
    }
}
