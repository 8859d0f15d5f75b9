//! Declarations, and what the cluster tests' vendors do not show.

use super::*;
use crate::device::declared::Declarations;
use crate::engine::Engine;
use crate::k8s::objects::Object;
use crate::ledger::Trials;

/// Binds each pod to the node in turn, and returns this annotation of it, or why it was refused.
fn place(codecs: &Codecs, node: Value, pods: &[(Value, Value)], key: &str) -> Vec<String> {
    let (engine, node) = (Engine::default(), serde_json::from_value(node).unwrap());
    let data = NodeData { node: &node, device_info: None };
    let reading = codecs.node(data, &Topology::default(), &Default::default());
    engine.set_node(&"oak".into(), reading.node, reading.links, None);
    engine.set_ready(true);
    let bind = |(number, (limits, annotations)): (usize, &(Value, Value))| {
        let mut pod = pod(json!({"containers": [container(limits.clone())]}), annotations.clone());
        pod.metadata.uid = Some(number.to_string());
        let mut manifest = json!({"spec": {"containers": [container(limits.clone())]}});
        codecs.amend(&mut Amendment { pod: &pod, manifest: &mut manifest, sparing: false })?;
        pod.spec = serde_json::from_value(manifest["spec"].take()).unwrap();
        let request = codecs.request(&pod, &Default::default()).map_err(|it| it.to_string())?;
        let assumed = engine
            .assume(&pod.reference(), &request, "oak", Trials::Ignored)
            .map_err(|it| it.to_string())?;
        let decision = engine.pre_bind(&assumed, &request).unwrap();
        let written = codecs.hand_over(&Allocation {
            decision: &decision,
            pod: &assumed.pod,
            node: "oak",
            now: Timestamp::default(),
        });
        pod.metadata.annotations.get_or_insert_default().extend(written);
        (pod.spec.node_name, pod.status.phase) = ("oak".to_owned().into(), "Running".into());
        let bound = codecs.bound(&pod, Timestamp::default()).unwrap().bound;
        engine.set_bound(bound, Default::default(), || None);
        Ok::<_, String>(pod.annotation(key).unwrap_or_default().to_owned())
    };
    pods.iter().enumerate().map(|it| bind(it).unwrap_or_else(|why| why)).collect()
}

fn registered(key: &str, count: usize, devmem: u32, devcore: u32) -> Value {
    let card = |at| json!({"id": format!("c{at}"), "index": at, "count": 10, "devmem": devmem, "devcore": devcore, "health": true, "type": "Ascend910C"});
    json!({"metadata": {"annotations": {key: Value::from_iter((0..count).map(card)).to_string(), "hami-vnpu-core": "true"}}})
}

fn expect(found: Vec<String>, expected: &[&str]) {
    assert!(
        found.len() == expected.len()
            && found.iter().zip(expected).all(|(own, part)| own.contains(part)),
        "{found:#?}"
    );
}

#[test]
fn amd_is_told_compute_units_and_adopted_in_percent() {
    let slice = |cores: u32| {
        (json!({"amd.com/gpu": 1, "amd.com/gpumem": 100, "amd.com/gpucores": cores}), json!({}))
    };
    let node = registered("hami.io/node-amd-register", 1, 1000, 304);
    let found = place(
        &Codecs::default(),
        node,
        &[slice(33), slice(67), slice(1)],
        "hami.io/amd-devices-allocated",
    );
    expect(found, &["c0,AMD,100,100:;", "c0,AMD,100,203:;", "1 core free"]);
}

#[test]
fn amd_cores_are_reported_in_percent_for_the_container_that_has_the_card() {
    let slice = json!({"amd.com/gpu": 1, "amd.com/gpumem": 100, "amd.com/gpucores": 33});
    let spec = json!({"nodeName": "oak", "containers": [container(json!({})), container(slice)]});
    let pod = pod(spec, json!({"hami.io/amd-devices-allocated": ";c0,AMD,100,100:;"}));
    let reading = Codecs::default().bound(&pod, Timestamp::default()).unwrap();
    let cores =
        reading.by_container.iter().map(|(container, grant)| (*container, grant.share.cores));
    assert_eq!(cores.collect::<Vec<_>>(), [(1, 33)]);
}

#[test]
fn hamis_configuration_renames_a_vendor_and_adds_a_model() {
    let text = "hygon: {resourceCountName: hygon.com/hcunum, resourceMemoryName: hygon.com/gib, memoryFactor: 1024}\n\
        kunlun: {resourceCountName: kunlunxin.com/xpu, resourceVCountName: k.com/v}\n\
        iluvatars: [{commonWord: TG-V200, resourceCountName: i.ai/new}]";
    let codecs = Codecs::new(&hami::DeviceConfig::parse(text).unwrap());
    assert_eq!(
        asks(&codecs, json!({"hygon.com/hcunum": 1, "hygon.com/gib": 2})),
        Ok(Some((1, Memory::MiB(2048), 100)))
    );
    assert_eq!(
        ["hygon.com/dcunum", "k.com/v", "kunlunxin.com/xpu"].map(|it| codecs.serves(it)),
        [true, true, false]
    );
    let node = registered("hami.io/node-TG-V200-register", 2, 1000, 100);
    let pods = [(json!({"i.ai/new": 2, "iluvatar.ai/TG-V200.vCore": 50}), json!({}))];
    expect(
        place(&codecs, node, &pods, "hami.io/TG-V200-devices-allocated"),
        &["c0,TG-V200,1000,100:c1,TG-V200,1000,100:;"],
    );
}

#[test]
fn a_super_pod_slice_is_on_both_chips_and_soft_cores_are_percent() {
    let text = "vnpus: [{commonWord: Ascend910C, memoryAllocatable: 65536, superPod: true, templates: [{name: q, memory: 16384}]}]";
    let codecs = Codecs::new(&hami::DeviceConfig::parse(text).unwrap());
    let hard = json!({"huawei.com/Ascend910C": 1, "huawei.com/Ascend910C-memory": 16_384});
    let mut soft = hard.clone();
    soft["huawei.com/Ascend910C-core"] = json!(30);
    let pods = [(hard, json!({})), (soft, json!({"huawei.com/vnpu-mode": "hami-core"}))];
    let node = registered("hami.io/node-register-Ascend910C", 4, 65_536, 20);
    let expected = [
        "c0,Ascend910C,16384,0:c1,Ascend910C,16384,0:;",
        "c2,Ascend910C,16384,30:c3,Ascend910C,16384,30:;",
    ];
    expect(place(&codecs, node, &pods, "hami.io/Ascend910C-devices-allocated"), &expected);
}

#[test]
fn an_online_pod_joins_offline_ones_and_then_keeps_others_off() {
    let cards = json!([{"uuid": "c0", "model": "sgpu", "totalDevCount": 16, "totalCompute": 100, "totalVRam": 65_536, "healthy": true}]);
    let node = json!({"metadata": {"annotations": {"metax-tech.com/node-gpu-devices": cards.to_string()}}, "status": {"allocatable": {"metax-tech.com/sgpu": 16}}});
    let of = |class: &str, cards: u32, cores: u32| {
        let annotations = Value::from_iter(
            Some(("metax-tech.com/sgpu-app-class", class)).filter(|_| !class.is_empty()),
        );
        (
            json!({"metax-tech.com/sgpu": cards, "metax-tech.com/vmemory": 1, "metax-tech.com/vcore": cores}),
            annotations,
        )
    };
    let run = |pods: &[_]| {
        place(&Codecs::default(), node.clone(), pods, "hami.io/metax-sgpu-devices-allocated")
    };
    let other = "another policy or mode";
    expect(
        run(&[of("offline", 1, 100), of("online", 1, 50), of("online", 1, 100)]),
        &["1024,100:", "1024,0:", "1024,0:"],
    );
    expect(
        run(&[
            of("offline", 1, 10),
            of("offline", 1, 10),
            of("", 1, 10),
            of("online", 1, 10),
            of("offline", 1, 10),
            of("", 1, 10),
        ]),
        &["1024,10:", "1024,10:", other, "1024,0:", other, other],
    );
    expect(
        run(&[
            of("", 1, 10),
            of("offline", 1, 10),
            of("online", 1, 10),
            of("online", 2, 10),
            of("onlin", 1, 10),
        ]),
        &["1024,10:", other, other, "can have one card", "online"],
    );
}

#[test]
fn a_declaration_reads_as_people_save_it_and_a_flaw_is_named_with_its_line() {
    let clean = Declarations::parse("plugins:\n  - count: a.com/b\n    vendor: A\n").unwrap();
    assert_eq!(
        Declarations::parse("\u{feff}\r\nPlugins:\r\n\t- Count: a.com/b\r\n\t  VENDOR: A\r\n"),
        Ok(clean)
    );
    let family = "count: a.com/b, register: hami.io/r, word: W, allocated: hami.io/a";
    for (plugins, flaw) in [
        ("{cuont: a.com/b}", "count"),
        ("{count: a.com/b}, {count: a.com/b}", "declared twice"),
        ("{count: a.com/b, word: W}", "only counts"),
        ("{count: a.com/b, models: [x]}", "needs {}"),
        ("{count: 'a.com/{}', models: ['x y']}", "must be a name"),
        (&format!("{{{family}}}"), "toAllocate is"),
        (&format!("{{{family}, toAllocate: a.com/t}}"), "under hami.io/"),
        (
            &format!(
                "{{{family}, toAllocate: hami.io/t, memory: {{resource: a.com/m, sizes: [2, 1]}}}}"
            ),
            "rising",
        ),
    ] {
        let error =
            Declarations::parse(&format!("\nplugins: [{plugins}]")).unwrap_err().to_string();
        assert!(error.starts_with("line 2") && error.contains(flaw), "{error}");
    }
}
