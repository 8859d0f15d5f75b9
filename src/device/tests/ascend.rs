use super::*;

#[test]
fn hard_slices_round_up_to_the_models_own_templates() {
    let asks = |word: &str, count: u32, mib: &str| {
        asks(
            &Codecs::default(),
            json!({format!("huawei.com/{word}"): count, format!("huawei.com/{word}-memory"): mib}),
        )
    };
    for (word, mib, booked) in [
        ("Ascend910B3", "9k", Memory::MiB(16_384)),
        ("Ascend910B4", "8k", Memory::MiB(8192)),
        ("Ascend910B2", "8k", Memory::MiB(8192)),
        ("Ascend310P", "24576", Memory::Percent(100)),
    ] {
        assert_eq!(asks(word, 1, mib), Ok(Some((1, booked, 0))), "{word}");
    }
    assert!(asks("Ascend310P", 1, "24577").unwrap_err().contains("the chip has 24576"));
    assert!(asks("Ascend910B3", 2, "9000").unwrap_err().contains("cannot span several chips"));
    assert!(asks("Ascend910B3", 1, "16Gi").unwrap_err().contains("already MiB"));
}

#[test]
fn both_forms_of_a_sites_chip_list_are_read() {
    let chip = "{chipName: 910X, commonWord: Ascend910X, resourceName: example.com/x, memoryAllocatable: 900, templates: [{name: t, memory: 300, aiCore: 1}]}";
    for text in
        [format!("vnpus: [{chip}]"), format!("vnpus: {{hamiVnpuCore: true, configs: [{chip}]}}")]
    {
        let codecs = Codecs::new(&hami::DeviceConfig::parse(&text).unwrap());
        assert_eq!(
            asks(&codecs, json!({"example.com/x": 1, "huawei.com/Ascend910X-memory": 1})),
            Ok(Some((1, Memory::MiB(300), 0)))
        );
    }
}

#[test]
fn a_pod_has_cards_of_one_kind() {
    for other in
        ["nvidia.com/gpu", "huawei.com/npu", "huawei.com/Ascend910B3", "huawei.com/Ascend910-2c"]
    {
        let error =
            asks(&Codecs::default(), json!({"huawei.com/Ascend910": 1, other: 1})).unwrap_err();
        assert!(error.contains("one kind only"), "{error}");
    }
}

#[test]
fn chips_are_sorted_as_numbers_and_static_slices_are_not_chips() {
    let infos =
        json!({"Ascend910-10": {}, "Ascend910-2": {}, "Ascend910-2c-100-3": {}}).to_string();
    for annotations in [
        json!({"baseDeviceInfos": infos}),
        json!({"huawei.com/Ascend910": "Ascend910-10,Ascend910-2"}),
    ] {
        let inventory = node(annotations).node.inventory.unwrap();
        assert!(inventory.cards().iter().map(|card| card.index).eq([2, 10]));
    }
}

#[test]
fn dynamic_vnpu_picks_its_template_from_the_pods_labels() {
    let templates = |cores: u32, labels: Value| {
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container(json!({"huawei.com/npu-core": cores}))]}});
        let alternatives = Codecs::default()
            .request(&serde_json::from_value(pod).unwrap(), &Default::default())
            .map(|request| request.cards)
            .unwrap_or_default();
        let alternatives =
            alternatives.iter().filter(|alternative| alternative.kind.variant == "310P/8");
        alternatives
            .map(|alternative| {
                alternative
                    .details
                    .get("huawei.com/npu-core")
                    .cloned()
                    .unwrap_or(format!("{} chips", alternative.containers[0].count))
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(templates(4, json!({})), ["vir04_3c"]);
    assert_eq!(templates(4, json!({"vnpu-level": "high"})), ["vir04", "vir04_3c"]);
    assert_eq!(templates(4, json!({"vnpu-dvpp": "yes"})), ["vir04_4c_dvpp"]);
    assert_eq!(templates(2, json!({"vnpu-dvpp": "no"})), ["vir02_1c"]);
    assert_eq!(templates(16, json!({})), ["2 chips"]);
    assert_eq!(templates(3, json!({})), [""; 0]);
    assert_eq!(templates(4, json!({"ring-controller.atlas": "ascend-910"})), [""; 0]);
}
