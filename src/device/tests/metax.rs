use super::*;

#[test]
fn a_bare_number_is_gib_and_a_suffixed_one_bytes() {
    let asks = |memory: &str| {
        asks(
            &Codecs::default(),
            json!({"metax-tech.com/sgpu": 1, "metax-tech.com/vmemory": memory}),
        )
    };
    assert_eq!(asks("4"), Ok(Some((1, Memory::MiB(4096), 100))));
    assert_eq!(asks("2Gi"), Ok(Some((1, Memory::MiB(2048), 100))));
    assert_eq!(asks("0"), Ok(Some((1, Memory::Percent(100), 100))));
    for nonsense in ["4k", "8192"] {
        assert!(asks(nonsense).unwrap_err().contains("write GiB as a bare number"));
    }
}

#[test]
fn link_zones_become_links_in_bus_order() {
    let device = |bdf: &str, zone: u32| json!({"uuid": bdf.replace(':', "-"), "bdf": bdf, "linkZone": zone, "healthy": true});
    let devices =
        json!([device("0:c", 1), device("0:d", 0), device("0:a", 1), device("0:b", 0)]).to_string();
    let links = node(json!({"metax-tech.com/node-gpu-devices": devices})).links;
    assert!(
        links.pairs().filter(|(.., link)| link.is_direct()).map(|(a, b, _)| (a, b)).eq([(0, 2)])
    );
}
