use super::*;

#[test]
fn all_three_registrations_give_the_same_cards() {
    let read =
        |text: &str| node(json!({"hami.io/node-nvidia-register": text})).node.inventory.unwrap();
    let oldest = read("a,10,24000,100,NVIDIA L4,0,true:b,10,24000,100,NVIDIA L4,1,false:");
    assert_eq!(oldest.cards()[1].capacity, Share { memory: 24000, cores: 100, slots: 10 });
    assert_eq!((oldest.cards()[1].index, oldest.cards()[1].outage), (1, Some(Outage::Unhealthy)));
    assert_eq!(
        read(
            "b,10,24000,100,NVIDIA L4,1,false,1,hami-core:a,10,24000,100,NVIDIA L4,0,true,0,hami-core:"
        ),
        oldest
    );
    let newest = json!([
        {"id": "b", "index": 1, "count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA L4", "numa": 1, "mode": "hami-core"},
        {"id": "a", "count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA L4", "mode": "hami-core", "health": true},
    ]);
    assert_eq!(read(&newest.to_string()), oldest);
    assert_eq!(
        read("a,7,40000,100,A100,0,true,0,mig:").cards()[0].outage,
        Some(Outage::UnsupportedMode("MIG"))
    );
}

#[test]
fn a_junk_registration_closes_the_node_and_says_why() {
    let many: String = (0..129).map(|card| format!("c{card},1,1,1,T,0,true:")).collect();
    for (text, cause) in [
        ("[{", "EOF"),
        ("a,10,-5,100,L4,0,true:", "is not id,count"),
        ("a,1,1,1,T,0,true:a,1,1,1,T,0,true:", "listed twice"),
        (r#"[{"id":"a;b"}]"#, "not a card id"),
        (&many, "limit is 128"),
    ] {
        let reading = node(json!({"hami.io/node-nvidia-register": text}));
        assert_eq!(reading.node.closed, Some(ClosedReason::UnreadableInventory));
        assert!(reading.data_error.as_ref().unwrap().contains(cause), "{:?}", reading.data_error);
    }
}

#[test]
fn links_come_from_pair_scores_else_from_numa_ids() {
    let register = "a,1,1,1,T,0,true:b,1,1,1,T,0,true:c,1,1,1,T,1,true:";
    let read = |scores: &str| {
        let reading = node(
            json!({"hami.io/node-nvidia-register": register, "hami.io/node-nvidia-score": scores}),
        );
        (
            reading.links.pairs().map(|(.., link)| link).collect::<Vec<_>>(),
            reading.data_error.is_some(),
        )
    };
    let scores = r#"[{"uuid":"a","score":{"b":50,"c":410}},{"uuid":"b","score":{"a":50,"c":0}}]"#;
    assert_eq!(read(scores), (vec![Link::ONE_SWITCH, Link::direct(4), Link::CROSS_NUMA], false));
    assert_eq!(read("junk"), (vec![Link::SAME_NUMA, Link::CROSS_NUMA, Link::CROSS_NUMA], true));
}

#[test]
fn requests_follow_hamis_defaults_and_refuse_nonsense() {
    let asks = |limits| asks(&Codecs::default(), limits);
    assert_eq!(asks(json!({"nvidia.com/gpu": "2"})), Ok(Some((2, Memory::Percent(100), 0))));
    assert_eq!(asks(json!({"nvidia.com/gpu": "0", "nvidia.com/gpumem": "5"})), Ok(None));
    let both = json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4k", "nvidia.com/gpumem-percentage": "5", "nvidia.com/gpucores": "250"});
    assert_eq!(asks(both), Ok(Some((1, Memory::MiB(4000), 100))));
    for (limits, cause) in [
        (json!({"nvidia.com/gpumem": "5"}), "add nvidia.com/gpu: 1"),
        (json!({"nvidia.com/gpu": "-1"}), "is negative"),
        (json!({"nvidia.com/gpualloc": "1"}), "check --hami-namespace"),
        (json!({"nvidia.com/gpu": "1E"}), "no node has more than 128"),
        (json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "1e99"}), "is too large"),
    ] {
        assert!(asks(limits).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn a_sites_names_and_defaults_apply() {
    let config = "nvidia:\n  resourceCountName: nvidia.com/gpualloc\n  defaultMemory: 500\n  defaultCores: 5\n  memoryFactor: 1024\n  gpuCorePolicy: default\nvnpus: []";
    let codecs = Codecs::new(&hami::DeviceConfig::parse(config).unwrap());
    assert_eq!(
        asks(&codecs, json!({"nvidia.com/gpualloc": "1"})),
        Ok(Some((1, Memory::MiB(500), 5)))
    );
    assert_eq!(
        asks(&codecs, json!({"nvidia.com/gpualloc": "1", "nvidia.com/gpumem": "2"})),
        Ok(Some((1, Memory::MiB(2048), 5)))
    );
    // That name is now only the one of NVIDIA's own plugin.
    assert_eq!(asks(&codecs, json!({"nvidia.com/gpu": "1"})), Ok(Some((1, Memory::MiB(0), 0))));
}

#[test]
fn hamis_records_are_adopted_whatever_their_padding() {
    let card = container(json!({"nvidia.com/gpu": "1"}));
    let spec = json!({"nodeName": "oak", "initContainers": [card], "containers": [container(json!({})), card]});
    let held = |record: &str| {
        let pod = pod(spec.clone(), json!({"hami.io/vgpu-devices-allocated": record}));
        match Codecs::default()
            .bound(&pod, Timestamp::UNIX_EPOCH)
            .unwrap()
            .bound
            .records
            .remove(0)
            .1
        {
            Record::Holds(grants) => Some(
                grants.iter().map(|grant| (grant.card.to_string(), grant.share.memory)).collect(),
            ),
            Record::Unreadable(_) => None,
        }
    };
    for record in
        ["a,NVIDIA,8,0:;;a,NVIDIA,6,0:;", "a,NVIDIA,8,0:;a,NVIDIA,6,0:;", "a[1-2],NVIDIA,8,0:;"]
    {
        assert_eq!(held(record), Some(vec![("a".to_owned(), 8)]), "{record}");
    }
    for record in ["", ";;", "a,NVIDIA,-8,0:;", "junk"] {
        assert_eq!(held(record), None, "{record}");
    }
}

#[test]
fn a_node_is_count_only_unless_hami_is_on_its_alternative() {
    let read = |metadata| {
        read_node(
            json!({"metadata": metadata, "status": {"allocatable": {"nvidia.com/gpu": "8"}}}),
            "",
        )
    };
    assert_eq!(read(json!({})).node.inventory.unwrap().cards().len(), 8);
    assert_eq!(read(json!({"labels": {"gpu": "on"}})).node.inventory, None);
    let link =
        |product| read(json!({"labels": {"nvidia.com/gpu.product": product}})).links.between(0, 7);
    assert_eq!(
        [link("NVIDIA-A100-SXM4-80GB"), link("NVIDIA-L4")],
        [Link::direct(12), Link::SAME_NUMA]
    );
}

#[test]
fn the_operator_wins_over_the_plugin_and_the_plugin_over_a_built_in_profile() {
    let mut node = crate::sim::Machine::PCIE.node("gpu-03");
    let register = &mut node["metadata"]["annotations"]["hami.io/node-nvidia-register"];
    *register = register.as_str().unwrap().replace("L4", "A100-SXM4-80GB").into();
    assert_eq!(read_node(node.clone(), "").links.between(0, 4), Link::CROSS_NUMA);
    let named = "machines:\n- {nodes: ['gpu-[01-04]'], profile: dgx-1-v100}\n- {nodes: [gpu-03], profile: nvswitch}";
    let links = read_node(node.clone(), named).links;
    assert!(links.pairs().all(
        |(a, b, link)| usize::from(link.lanes()) == (crate::sim::Machine::DGX_1.nvlinks)(a, b)
    ));
    let own = "profiles: [{name: mine, match: [{model: '*a100*'}], links: [{link: nv4, pairs: [[4, 0]]}]}]";
    assert_eq!(read_node(node, own).links.between(0, 4), Link::direct(4));
}
