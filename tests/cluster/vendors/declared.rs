//! Declared plugins and Cambricon's, under the real scheduler on its shipped configuration.

use crate::harness::*;

fn registered(name: &str, resource: &str, key: &str, slots: usize, memory: u32) -> Value {
    let cards =
        Value::from_iter(cards(name, 2, memory).into_iter().map(|it| it.and("count", slots)));
    bare_node(name, json!({resource: 2 * slots})).annotated(key, &cards.to_string())
}

#[tokio::test]
async fn every_shipped_vendor_gets_its_pods_served() {
    let mlu = json!({"cambricon.com/vmlu": 200, "cambricon.com/mlu.smlu.vcore": 200, "cambricon.com/mlu.smlu.vmemory": 192});
    let mut bed = testbed!([
        registered("dcu", "hygon.com/dcunum", "hami.io/node-dcu-register", 4, 32_000),
        registered("hcu", "hygon.com/hcunum", "hami.io/node-hcu-register", 4, 32_000),
        registered("bi", "iluvatar.ai/BI-V150-vgpu", "hami.io/node-BI-V150-register", 10, 32_768),
        registered("amd", "amd.com/gpu", "hami.io/node-amd-register", 10, 65_536),
        registered("biren", "birentech.com/gpu", "hami.io/node-biren-register", 1, 32_768),
        registered("va", "vastaitech.com/va", "hami.io/node-va-register", 1, 32_768),
        registered("xpu", "kunlunxin.com/vxpu", "hami.io/node-register-xpu", 4, 98_304),
        bare_node("rocm", json!({"amd.com/gpu": 4})),
        bare_node("mlu", mlu),
        bare_node("musa", json!({"mthreads.com/vgpu": 100})),
    ]);
    let sliced = |units: u32| json!({"cambricon.com/vmlu": 1, "cambricon.com/mlu.smlu.vcore": 60, "cambricon.com/mlu.smlu.vmemory": units});
    let cases = [
        (
            "dcu",
            json!({"hygon.com/dcunum": 1, "hygon.com/dcumem": 2000, "hygon.com/dcucores": 60}),
            "dcu-0,DCU,2000,60:",
        ),
        ("hcu", json!({"hygon.com/hcunum": 2}), "hcu-0,HCU,32000,100:hcu-1,HCU,32000,100:"),
        (
            "bi",
            json!({"iluvatar.ai/BI-V150-vgpu": 1, "iluvatar.ai/BI-V150.vMem": 64}),
            "bi-0,BI-V150,16384,0:",
        ),
        (
            "amd",
            json!({"amd.com/gpu": 1, "amd.com/gpumem": 4096, "amd.com/gpucores": 25}),
            "amd-0,AMD,4096,25:",
        ),
        ("rocm", json!({"amd.com/gpu": 4}), "4"),
        ("biren", json!({"birentech.com/gpu": 1}), "biren-0,Biren,32768,0:"),
        ("va", json!({"vastaitech.com/va": 1}), "va-0,Vastai,32768,0:"),
        (
            "xpu",
            json!({"kunlunxin.com/vxpu": 1, "kunlunxin.com/vxpu-memory": 1000}),
            "xpu-0,XPU,24576,25:",
        ),
        ("mlu", sliced(20), "0_60_20"),
    ];
    bed.create_all(cases.iter().map(|(node, limits, _)| pod(node, limits.clone()))).await;
    bed.start_scheduler();
    let mounted = async |name: &str| {
        let uid = text(&bed.running(name).await["metadata"]["uid"]).to_owned();
        bed.kubelet.mounts().remove(&(uid, "main".into())).unwrap()
    };
    for (node, _, expected) in &cases {
        assert_eq!((&*bed.node_of(node).await, &*mounted(node).await), (*node, *expected));
    }
    let half = json!({"kunlunxin.com/vxpu": 1, "kunlunxin.com/vxpu-memory": 49_152});
    bed.create_all([
        pod("half", half),
        pod("mlu-2", sliced(8)),
        pod("musa", json!({"mthreads.com/vgpu": 101})),
    ])
    .await;
    assert_eq!([mounted("half").await, mounted("mlu-2").await], ["xpu-1,XPU,49152,50:", "1_60_8"]);

    assert!(bed.explain("musa").to_string().contains("does not serve mthreads.com/vgpu of Moore"));

    bed.finish().await;
}

#[tokio::test]
async fn the_example_in_the_docs_adds_two_vendors_with_yaml_alone() {
    let mut bed = testbed!([
        registered("oak", "example.com/xpu", "hami.io/node-example-register", 4, 16_384),
        bare_node("elm", json!({"example.org/tpu": 2})),
    ]);
    let page = std::fs::read_to_string(repository("docs/vendors.md")).unwrap();
    let blocks = page.split("```yaml\n").skip(1).map(|it| it.split("```").next().unwrap());
    let [map, values, manifest]: [Value; 3] =
        Vec::from_iter(blocks.map(|it| serde_saphyr::from_str(it).unwrap())).try_into().unwrap();
    bed.api.create("/api/v1/namespaces/toposched/configmaps", &map).await;
    bed.wait_for_last_good("toposched", name(&map), "example.com/xpu").await;
    bed.start_scheduler_with(|config| {
        let managed = config["extenders"][0]["managedResources"].as_array_mut().unwrap();
        managed.extend_from_slice(list(&values["scheduler"]["extraResources"]));
    });
    bed.create(pod("ant", manifest["resources"]["limits"].clone())).await;
    bed.create(pod("bee", json!({"example.org/tpu": 2}))).await;
    let record = "hami.io/example-devices-allocated";
    assert_eq!(annotation(&bed.running("ant").await, record), Some("oak-0,EXAMPLE,4096,30:;"));
    bed.api.expect_event("bee", "2 of example.org/tpu").await;

    bed.api
        .put_config_map("toposched", name(&map), "device-plugins.yaml", "plugins: [{count: xpu}]")
        .await;
    bed.api.expect_event(name(&map), "must be a name such as example.com/npu").await;
    assert_eq!(bed.extender.used().await["oak-0"], [4096, 30, 1]);
    bed.finish().await;
}
