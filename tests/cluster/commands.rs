//! The commands that need no cluster.

use crate::harness::*;

#[tokio::test]
async fn the_demo_places_its_pods_and_keeps_serving() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo = Extender::start(directory.path(), &["demo", "--output=json"]).await;
    eventually("the demo's report", async || demo.process.log().contains("Ctrl-C")).await;
    let log = demo.process.log();
    let outcomes = serde_json::Deserializer::from_str(&log[log.find("[\n").unwrap()..])
        .into_iter()
        .next()
        .unwrap();
    let outcomes: Value = outcomes.unwrap_or_else(|error| panic!("{error}: {log}"));
    let nodes: Vec<_> =
        outcomes.as_array().unwrap().iter().map(|outcome| outcome["node"].as_str()).collect();
    let [first, gang] = [&nodes[..6], &nodes[6..9]];
    assert_eq!(
        first,
        [Some("hgx-1"), Some("dgx-1"), Some("hgx-2"), Some("hgx-2"), Some("pcie-1"), None]
    );
    assert_eq!(gang, ["atlas-5", "atlas-6", "atlas-7"].map(Some));
    assert_eq!(nodes[9..12], ["atlas-1", "c500-1", "c500-1"].map(Some));
    assert!(nodes[12..].iter().all(Option::is_some), "{nodes:?}");
    assert!(text(&outcomes[14]["why"][0]).starts_with("fitted once embed-"), "{}", outcomes[14]);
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

#[test]
fn simulate_writes_placements_that_add_up_to_its_figures() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let nodes: String = (0..12).map(|node| format!("n{node},64000,9000,4,T4\n")).collect();
    std::fs::write(file("nodes.csv"), format!("sn,cpu_milli,memory_mib,gpu,model\n{nodes}"))
        .unwrap();
    let pods = "name,num_gpu,gpu_milli,cpu_milli,memory_mib\n\"a,1\",1,300,2000,10\nb,2,1000,9000,10\nc,0,0,4000,10\nd,1,650,1000,10";
    let args = [
        "--nodes",
        &file("nodes.csv"),
        "--placements",
        &file("out.csv"),
        "--plot",
        &file("out.svg"),
    ];
    let figures: Value =
        toposched(&[&["simulate", "--pods", "-", "-o", "json"][..], &args].concat(), pods)
            .unwrap()
            .parse()
            .unwrap();

    let mut used = std::collections::BTreeMap::<_, u32>::new();
    for row in csv::Reader::from_path(file("out.csv")).unwrap().records().map(Result::unwrap) {
        assert!(["a,1", "b", "c", "d"].contains(&&row[0]));
        for card in row[6].split_terminator('|') {
            *used.entry(format!("{}/{card}", &row[5])).or_default() +=
                row[4].parse::<u32>().unwrap();
        }
    }
    let allocated = f64::from(used.values().sum::<u32>()) / 480.0;
    assert!(used.values().all(|&share| share <= 1000) && used.len() <= 48);
    assert!(
        (figures[0]["allocated_at_130"].as_f64().unwrap() - allocated).abs() < 1.0,
        "{figures}"
    );
    assert!(std::fs::read_to_string(file("out.svg")).unwrap().contains("<polyline"));
    assert!(
        toposched(&["simulate", "--policy", "bestfit"], "")
            .unwrap_err()
            .contains("did you mean `best-fit`?")
    );
}

#[test]
fn simulate_overwrites_no_input() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("policy.yaml");
    std::fs::write(&path, "cards: spread").unwrap();
    let file = path.to_str().unwrap();
    let error = toposched(&["simulate", "--policy", file, "--placements", file], "").unwrap_err();
    assert!(error.contains("would be overwritten"), "{error}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "cards: spread");
}

#[tokio::test]
async fn commands_go_through_the_proxy_that_is_set_unless_no_proxy_says_otherwise() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let plane = control_plane::ControlPlane::lease().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (proxy, tunnels) =
        (format!("http://{}", listener.local_addr().unwrap()), std::cell::Cell::new(0));
    let serve = async {
        let mut open = tokio::task::JoinSet::new();
        while let Ok((caller, _)) = listener.accept().await {
            let (mut caller, mut head) = (BufReader::new(caller), String::new());
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(caller.read_line(&mut head).await.unwrap(), 0);
            }
            assert!(head.starts_with(&format!("CONNECT 127.0.0.1:{} ", plane.port)), "{head}");
            tunnels.update(|count| count + 1);
            let mut server =
                tokio::net::TcpStream::connect(("127.0.0.1", plane.port)).await.unwrap();
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            open.spawn(
                async move { tokio::io::copy_bidirectional(&mut caller, &mut server).await },
            );
        }
    };
    let (plain, with_url) = (plane.kubeconfig_of("admin"), plane.path().join("proxied.kubeconfig"));
    let mut config: Value = std::fs::read_to_string(&plain).unwrap().parse().unwrap();
    config["clusters"][0]["cluster"]["proxy-url"] = json!(proxy);
    std::fs::write(&with_url, config.to_string()).unwrap();
    let cases = async {
        for (kubeconfig, variables, is_proxied) in [
            (&plain, vec![("HTTPS_PROXY", &*proxy)], true),
            (&plain, vec![("HTTPS_PROXY", &proxy), ("NO_PROXY", "example.com,127.0.0.0/8")], false),
            (&with_url, vec![], true),
        ] {
            let mut status = tokio::process::Command::new(PROGRAM);
            status.env_clear().envs(variables).args(["status", "--kubeconfig"]).arg(kubeconfig);
            let output = status.output().await.unwrap();
            assert!(output.status.success(), "{output:?}");
            assert_eq!(tunnels.take() > 0, is_proxied);
        }
    };
    tokio::select! {
        () = serve => unreachable!(),
        () = cases => {}
    }
    plane.give_back().await;
}
