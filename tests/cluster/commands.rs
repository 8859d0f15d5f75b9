//! The commands that need no cluster.

use std::process::Command;

use crate::harness::*;

#[tokio::test]
async fn the_demo_places_its_pods_and_keeps_serving() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo = Extender::start(directory.path(), &["demo", "--output=json"]).await;
    eventually("the demo's report", async || demo.process.log().contains("Ctrl-C")).await;
    let log = demo.process.log();
    let outcomes: Value =
        serde_json::Deserializer::from_str(&log).into_iter().next().unwrap().unwrap();
    let nodes: Vec<_> =
        outcomes.as_array().unwrap().iter().map(|outcome| outcome["node"].as_str()).collect();
    assert_eq!(
        nodes,
        [Some("hgx-1"), Some("dgx-1"), Some("dgx-1"), Some("dgx-1"), Some("hgx-2"), None]
    );
    assert!(outcomes[5]["why"].to_string().contains("fault 21000024"));

    let mut own = pod("mine", whole(2));
    own["metadata"] = json!({"name": "mine", "namespace": "default", "uid": "1"});
    demo.expect_fit(&own, "hgx-2").await;
    demo.bind(&own, "hgx-2").await.unwrap();
    demo.process.signal("TERM");
    assert_eq!(demo.process.exit_code().await, 0);
}

#[test]
fn policy_check_prints_what_would_be_in_force_or_the_mistake() {
    let check = |file: &std::path::Path| {
        Command::new(env!("CARGO_BIN_EXE_toposched"))
            .args(["policy", "check", "--output=json"])
            .arg(file)
            .output()
            .unwrap()
    };
    let policies: Value =
        serde_json::from_slice(&check(&repository("examples/policy.yaml")).stdout).unwrap();
    assert_eq!(policies["inference"]["weights"]["spread"], 10);
    assert_eq!(policies["inference"]["faults"]["codes"]["21000023"], "ignore");

    let broken = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&broken, "weights:\n  helth: 1\n").unwrap();
    let output = check(broken.path());
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("line 2, column 3: unknown key `helth`; did you mean `health`?")
    );
}
