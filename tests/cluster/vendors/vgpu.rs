//! Volcano's own vGPU plugin.

use crate::harness::plugins::vgpu::TO_ALLOCATE;
use crate::harness::*;

pub async fn configure(bed: &Testbed) {
    let config = "nvidia: {resourceCountName: volcano.sh/vgpu-number, resourceMemoryName: volcano.sh/vgpu-memory, \
        resourceCoreName: volcano.sh/vgpu-cores, deviceSplitCount: 10, deviceCoreScaling: 1, gpuMemoryFactor: 1024}";
    bed.api
        .put_config_map("kube-system", "volcano-vgpu-device-config", "device-config.yaml", config)
        .await;
    bed.wait_until_map_is_seen("kube-system", "volcano-vgpu-device-config").await;
}

pub fn vgpu(cards: usize, gib: u32) -> Value {
    json!({"volcano.sh/vgpu-number": cards, "volcano.sh/vgpu-memory": gib, "volcano.sh/vgpu-cores": 10})
}

#[tokio::test]
async fn pods_that_deviceshare_placed_are_adopted_and_no_stale_pod_takes_a_turn() {
    let offers = json!({"volcano.sh/vgpu-number": 20, "volcano.sh/vgpu-memory": 64, "volcano.sh/vgpu-cores": 200});
    let register =
        "oak-0,10,32,NVIDIA-NVIDIA A10,true,hami-core:oak-1,10,32,NVIDIA-NVIDIA A10,true:";
    let mut bed =
        testbed!([bare_node("oak", offers).annotated("volcano.sh/node-vgpu-register", register)]);
    configure(&bed).await;
    let placed = |name: &str, left: &str| {
        pod(name, vgpu(1, 30))
            .annotated("volcano.sh/vgpu-node", "oak")
            .annotated("volcano.sh/vgpu-time", "100")
            .annotated("volcano.sh/vgpu-ids-new", "oak-0,NVIDIA,30,10:")
            .annotated(TO_ALLOCATE, left)
    };
    bed.create_running(placed("old", "").with("nodeName", json!("oak"))).await;
    bed.create(placed("unbound", "oak-0,NVIDIA,30,10:").with("schedulerName", json!("other")))
        .await;
    eventually("the adoption", async || {
        bed.extender.grants().await
            && bed.extender.used().await.get("oak-0") == Some(&[30_720, 10, 1])
    })
    .await;
    bed.wait_until_pod_is_seen("unbound").await;

    let beside = pod("ant", json!({}))
        .with("initContainers", json!([container("init", json!({}))]))
        .with("containers", json!([container("log", json!({})), container("main", vgpu(1, 20))]));
    bed.start_scheduler();
    bed.create(beside).await;
    assert_eq!(
        annotation(&bed.running("ant").await, "volcano.sh/vgpu-ids-new"),
        Some(";oak-1,NVIDIA,20,10:")
    );
    assert_eq!(annotation(&bed.api.pod("unbound").await, TO_ALLOCATE), Some(""));

    // This pod is rejected before the plugin is called, and so keeps its stamp and its list.
    bed.kubelet.behaviour.send_modify(|kubelet| kubelet.plugin_down = vec!["oak"]);
    bed.create(pod("lost", vgpu(1, 2))).await;
    eventually("the rejection", async || !checker::rejected(&bed.api).await.is_empty()).await;
    bed.kubelet.behaviour.send_replace(Default::default());
    bed.create(pod("bee", vgpu(1, 0).and("volcano.sh/vgpu-memory-percentage", 25))).await;
    assert_eq!(
        annotation(&bed.running("bee").await, "volcano.sh/vgpu-ids-new"),
        Some("oak-1,NVIDIA,8,10:")
    );
    bed.force_delete("lost").await;

    let two = bed.create(pod_of("two", 2, vgpu(1, 1))).await;
    bed.extender.expect_refusal(&two, "oak", "serves one app container").await;
    bed.finish().await;
}
