//! The commands that need no cluster.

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
    let policies: Value =
        toposched(&["policy", "check", "--output=json", "examples/policy.yaml"], "")
            .unwrap()
            .parse()
            .unwrap();
    assert_eq!(policies["inference"]["weights"]["spread"], 10);
    assert_eq!(policies["inference"]["faults"]["codes"]["21000023"], "ignore");
    let error = toposched(&["policy", "check", "-"], "weights:\n  helth: 1\n").unwrap_err();
    assert!(error.contains("line 2, column 3: unknown key `helth`; did you mean `health`?"));
}

#[test]
fn an_imported_matrix_is_a_valid_topology_and_the_example_can_be_shown() {
    let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
    let yaml = toposched(&["topology", "import", "-", "--nodes", "gpu-[1-4]"], matrix).unwrap();
    let summary: Value =
        toposched(&["topology", "check", "-", "-o", "json"], &yaml).unwrap().parse().unwrap();
    assert_eq!(summary["machines"][0]["matrixCards"], 2);

    let show = |format| {
        toposched(&["topology", "show", "examples/topology.yaml", "-o", format], "").unwrap()
    };
    assert!(show("text").starts_with("spine s1\n  rack r1\n    gpu-01 gpu-02"));
    assert!(show("dot").contains(
        "v1 [label=\"spine s1\", shape=box];\n  v2 [label=\"rack r1\", shape=box];\n  v1 -- v2;"
    ));
}

#[test]
fn the_published_schemas_are_current_and_admit_the_examples() {
    for kind in ["policy", "topology"] {
        let schema = toposched(&[kind, "schema"], "").unwrap();
        let published =
            std::fs::read_to_string(repository(&format!("docs/schemas/{kind}.json"))).unwrap();
        assert!(published == schema, "run: toposched {kind} schema > docs/schemas/{kind}.json");
        let validator = jsonschema::validator_for(&schema.parse().unwrap()).unwrap();
        let text =
            read_yaml(&format!("examples/{kind}.yaml"))[0]["data"][format!("{kind}.yaml")].take();
        let example: Value = serde_saphyr::from_str(text.as_str().unwrap()).unwrap();
        validator.validate(&example).unwrap();
        assert!(!validator.is_valid(&example.and("typo", 1)));
    }
}
