//! Names in our own files that match nothing in the cluster.

use crate::harness::*;

fn nodes() -> [Value; 2] {
    ["h-01", "h-02"].map(|name| node(name, 8, 16_000).labelled("example.com/rack", "r01"))
}

/// The command's output and its warnings, for this file and the two nodes.
fn check(kind: &str, text: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, dump(nodes(), [], []).to_string()).unwrap();
    let args = [kind, "check", "-", "--snapshot", file.path().to_str().unwrap()];
    let output = run(std::process::Command::new(PROGRAM).env_clear().args(args), text);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
}

#[test]
fn the_checks_warn_of_each_name_that_matches_nothing() {
    const RACKS: &str = "levels: [{name: rack, nodeLabel: example.com/rack}]";
    let topologies = [
        ("down: [{nodes: [h-1], cards: [0]}]", "`h-1`; did you mean `h-01`?"),
        (
            "down: [{nodes: [h-01], cards: [7, 8]}]",
            "card 8 of h-01 (its cards are numbered from 0 to 7)",
        ),
        ("down: [{nodes: [h-02], links: [[0, 9]]}]", "card 9 of h-02"),
        ("levels: [{name: rack, nodeLabel: example.com/rak}]", "did you mean `example.com/rack`?"),
        ("levels: [{name: rack}]", "no node is in the level `rack`"),
        (&format!("{RACKS}\ngroups: [{{name: r1, level: rack}}]"), "`r1`; did you mean `r01`?"),
        (
            &format!("{RACKS}\ngroups: [{{name: r, level: rack, nodes: ['h-[01-04]']}}]"),
            "2 nodes that do not exist: `h-03`, `h-04`",
        ),
        (
            "machines: [{nodeSelector: {example.com/rack: r1}, profile: nvswitch}]",
            "did you mean `r01`?",
        ),
        ("machines: [{nodes: [h-01], nics: {8: [eth0]}}]", "card 8 of h-01"),
        (
            "machines: [{nodes: ['h-[01-02]']}, {nodes: [h-02]}]",
            "entry 2 of machines is never used",
        ),
        ("profiles: [{name: mine}]", "the profile `mine` matches no node"),
        ("# later\r\n\r\n", "the file is empty"),
    ];
    for (text, warning) in topologies {
        let report = check("topology", text);
        assert_eq!(report.matches(warning).count(), 1, "{report}");
        assert!(report.contains("with 1 warning."), "{text}: {report}");
    }
    assert!(
        check("topology", &format!("{RACKS}\ndown: [{{nodes: [h-01], cards: [7]}}]"))
            .starts_with("The file is valid.")
    );
    assert!(check("policy", "").contains("warning: the file is empty"));
    assert!(
        check("policy", "faults: {conditions: {GpuDed: {}}}")
            .contains("`GpuDed`, which no node reports")
    );
    assert!(check("policy", "{}").contains("warning: the file is empty"));
    assert!(check("policy", "faults: {codes: {NodeNotRedy: ignore}}").contains("`NodeNotReady`?"));
    assert!(
        !check("policy", "faults: {codes: {NodeNotReady: ignore, XID63: ignore}}")
            .contains("warning")
    );
}

#[tokio::test]
async fn the_server_writes_an_event_until_the_name_matches() {
    let bed = testbed!(nodes());
    bed.set_topology("down: [{nodes: [h-3], cards: [0]}]").await;
    bed.api
        .expect_event(
            "toposched-topology",
            "the `down` section names 1 node that does not exist: `h-3`",
        )
        .await;
    bed.api.create(NODES, &node("h-3", 1, 16_000)).await;
    eventually("the warning to end", async || {
        bed.extender.api("config").await["unmatched"] == json!([])
    })
    .await;
    let plugins = "plugins: [{name: npu, count: nvidia.com/gpus}]";
    bed.api
        .put_config_map("toposched", "toposched-device-plugins", "device-plugins.yaml", plugins)
        .await;
    bed.api.expect_event("toposched-device-plugins", "did you mean `nvidia.com/gpu`?").await;
    bed.set_policy("").await;
    bed.api.expect_event("toposched-policy", "it is empty").await;
    bed.finish().await;
}
