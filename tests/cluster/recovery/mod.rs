//! Recovery from faults.

pub mod gangs;
mod mindcluster;
mod real_plugin;
mod sources;

use crate::harness::*;
use crate::make_room::survivors;

const OPT_IN: &str = "fault-scheduling";

async fn set_health(bed: &Testbed, node: &str, count: usize, sick: &[usize]) {
    let mut registered = cards(node, count, 16_000);
    sick.iter().for_each(|&card| registered[card]["health"] = json!(false));
    bed.api.annotate_node(node, REGISTER, json!(registered).to_string()).await;
}

async fn wait_until_gone(bed: &Testbed, pods: &[&str]) {
    let is_gone = async || bed.api.list(PODS).await.iter().all(|pod| !pods.contains(&name(pod)));
    eventually(&format!("{pods:?} to be evicted"), is_gone).await;
}

/// The runs are a second apart, so these outlast the 3 s for which a fault must settle.
async fn outwait_an_eviction(bed: &Testbed) {
    bed.wait_for_runs("recovery", 7).await;
}

#[tokio::test]
async fn a_fault_is_told_to_the_pods_on_its_card_and_evicts_those_that_opted_in() {
    let bed = testbed!([node("oak", 2, 16_000)]);
    for (name, card, wish) in
        [("ant", "oak-0", "grace"), ("bee", "oak-1", "grace"), ("cat", "oak-1", "off")]
    {
        let pod = pod(name, slice(8000)).annotated("nvidia.com/use-gpuuuid", card);
        bed.place(pod.labelled("fault-scheduling", wish), "oak").await;
    }
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[1])).await;
    bed.api.expect_event("cat", "fault 21000024 on the NIC hrn5_1 of card 1").await;
    bed.api.expect_event("bee", "EvictedForFault").await;
    bed.let_controller_act("recovery").await;
    assert_eq!(survivors(&bed).await, ["ant", "cat"]);
    bed.finish().await;
}

#[tokio::test]
async fn nobody_is_evicted_while_much_of_the_cluster_reports_faults() {
    let names = ["ash", "elm", "oak"];
    let bed = testbed!(names.map(|name| node(name, 1, 16_000)));
    bed.place(pod("ant", whole(1)).labelled("fault-scheduling", "force"), "oak").await;
    for name in names {
        bed.report_faults(name, &node_fault("22000026")).await;
    }
    bed.api.expect_event("ant", "CardFault").await;
    outwait_an_eviction(&bed).await;
    assert!(bed.extender.admin("/metrics").await.1.contains("toposched_recovery_halted 1"));
    assert_eq!(survivors(&bed).await, ["ant"]);
    bed.report_faults("ash", NO_FAULT).await;
    bed.api.expect_event("ant", "EvictedForFault").await;
    bed.finish().await;
}

#[tokio::test]
async fn a_gang_goes_together_but_not_for_a_precaution_and_not_without_opting_in() {
    let mut bed = testbed!([node("oak", 3, 16_000)]);
    bed.start_scheduler();
    for (name, wish) in [("ant", "grace"), ("bee", "force"), ("cat", "off")] {
        let member = pod(name, whole(1))
            .annotated("toposched.io/gang", "trio")
            .annotated("toposched.io/gang-size", "3");
        bed.create(member.labelled("fault-scheduling", wish)).await;
    }
    eventually("the gang to run", async || bed.count_running().await == 3).await;
    let report = json!({"NodeInfo": {"NodeStatus": "PreSeparate"}}).to_string();
    bed.api.put_config_map("mindx-dl", "mindx-dl-nodeinfo-oak", "NodeInfo", &report).await;
    bed.extender
        .expect_refusal(&bed.create(pod("new", slice(1))).await, "oak", "PreSeparate")
        .await;
    outwait_an_eviction(&bed).await;
    assert_eq!(bed.count_running().await, 3);

    let card = annotation(&bed.api.pod("ant").await, ALLOCATED).unwrap()["oak-".len()..][..1]
        .parse()
        .unwrap();
    bed.report_faults("oak", &nic_fault("21000024", "SeparateDPU", &[card])).await;
    bed.api.expect_event("ant", "EvictedForFault").await;
    assert_eq!(survivors(&bed).await, ["cat"]);
    bed.finish().await;
}
