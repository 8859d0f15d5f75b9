//! The web page, in headless Chromium. `SCREENSHOTS=DIRECTORY` keeps a picture of each test.

mod live;
mod widths;

use tempfile::TempDir;

use crate::harness::browser::Browser;
use crate::harness::*;

/// Of a phone and of a desktop.
const WIDTHS: [u32; 2] = [375, 1440];

/// The demo, on the built-in cluster or on this dump, with its page open.
async fn visit(cluster: Option<Value>) -> (Browser, Extender, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let browser = Browser::start(directory.path()).await;
    let mut command = vec!["demo"];
    if let Some(cluster) = cluster {
        std::fs::write(directory.path().join("dump.json"), cluster.to_string()).unwrap();
        command.push("--snapshot=dump.json");
    }
    let demo = Extender::start(directory.path(), &command).await;
    eventually("the demo's report", async || demo.process.log().contains("Ctrl-C")).await;
    browser.open(&demo.admin_url).await;
    (browser, demo, directory)
}

#[test_with::executable(chromedriver)]
#[tokio::test]
async fn the_demo_shows_its_fabric_cards_gang_fault_and_pending_pod() {
    let (page, mut demo, _directory) = visit(None).await;
    page.expect("#pending", "set nvidia.com/gpu to 5 instead of 8").await;
    page.expect(
        "#details",
        "fault 21000024 on the NIC of cards 0,1 (the port is down); new pods are kept away",
    )
    .await;
    assert_eq!((page.count("#map a.cell").await, page.count("#map .group .group").await), (14, 5));
    assert_eq!(page.count("#map a.unavailable[href$=hgx-2]").await, 1);
    assert_eq!(
        (page.count("#details .card.unavailable").await, page.count("#details .slice").await),
        (2, 2)
    );
    let colour = async |node: &str| {
        page.eval(&format!(
            "getComputedStyle(document.querySelector('#map [href$={node}]')).backgroundColor"
        ))
        .await
    };
    assert_eq!(colour("hgx-1").await, colour("atlas-5").await);
    assert_ne!(colour("hgx-1").await, colour("atlas-4").await);
    for model in ["MXC500", "Ascend 910A", "NVIDIA L4"] {
        page.expect("#models", model).await;
    }
    page.screenshot("demo").await;
    page.click("#decisions .more").await;
    page.expect("#decisions", "on atlas-7: cards 0,1,2,3,4,5,6,7").await;

    page.click("#map [href$=dgx-1]").await;
    page.expect("#details", "default/finetune").await;
    assert_eq!(page.count("#details .graph > svg .direct").await, 16, "the edges of a cube-mesh");
    page.click("#config details:last-child summary").await;
    page.expect("#config", "nodes: ['atlas-[5-7]']").await;
    page.screenshot("links").await;

    let mine = pod("mine", whole(2))
        .and("metadata", json!({"name": "mine", "namespace": "default", "uid": "1"}));
    demo.expect_fit(&mine, "dgx-1").await;
    demo.bind(&mine, "dgx-1").await.unwrap();
    page.expect("#details", "default/mine").await;

    let foreign = "performance.getEntriesByType('resource').filter(entry => !entry.name.startsWith(location.origin))";
    assert_eq!((page.eval(foreign).await, page.complaints().await), (json!([]), json!([])));
    demo.process.kill();
    page.expect("#state", "old, because the page cannot reach toposched").await;
}

#[test_with::executable(chromedriver)]
#[tokio::test]
async fn hostile_text_stays_text() {
    const MARKUP: &str = "<img src=x onerror=window.hit=1></svg><script>window.hit=1</script>";
    let cards: Vec<Value> =
        cards("oak", 2, 8000).into_iter().map(|card| card.and("type", MARKUP)).collect();
    let nodes = [
        bare_node("oak", whole(20))
            .annotated(REGISTER, &json!(cards).to_string())
            .labelled("rack", MARKUP),
        bare_node("x\"/><b>?#%", whole(10)).annotated(REGISTER, MARKUP),
    ];
    let said =
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": MARKUP}]});
    let pods = [
        pod("ant", slice(1000)).annotated("toposched.io/policy", "<i>x</i>").and("status", said),
        pod("<u>bee/../?", whole(2)).with("nodeSelector", json!({MARKUP: MARKUP})),
        resident(MARKUP, "oak", &[1], 4000, 0),
    ];
    let fault = nic_fault("<b>7</b>", "SeparateDPU", &[0])
        .replace("port down", &format!("{MARKUP}\u{202e}{}", "w".repeat(5000)));
    let maps = [
        config_map("kube-system", "dpuinfo-oak", "DpuInfoCfg", &fault),
        config_map("toposched", "toposched-policy", "policy.yaml", "<u>key</u>: 1"),
        config_map(
            "toposched",
            "toposched-topology",
            "topology.yaml",
            &format!("# {MARKUP}\nlevels: [{{name: rack, nodeLabel: rack}}]"),
        ),
    ];
    let (page, _demo, _directory) = visit(Some(dump(nodes, pods, maps))).await;
    page.expect("#pending", "unknown policy `<i>x</i>`").await;
    page.expect("#pending", &format!("not have the label {MARKUP}")).await;
    page.click("#pending details:last-child .verdict").await;
    page.click("#config details:last-child summary").await;
    page.expect("#pending", &format!("The scheduler last said: {MARKUP}")).await;
    page.expect("#details", &format!("fault <b>7</b> on the NIC hrn5_1 of card 0 ({MARKUP}?www"))
        .await;
    page.expect("#details table", &format!("default/{MARKUP}")).await;
    page.expect("#config", "unknown key `<u>key</u>`").await;
    for part in ["#map", "#models", "#config details:last-child"] {
        page.expect(part, MARKUP).await;
    }
    assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
    page.screenshot("hostile").await;

    page.click("#map a.closed").await;
    page.expect("#details", "x\"/><b>?#%").await;
    page.expect("#details", "card inventory that is unreadable").await;
    page.search("<u>bee").await;
    page.click("#results td a").await;
    page.expect("#details", "Pod default/<u>bee/../?").await;
    assert_eq!(page.count("main img, main script, main u, b b").await, 0);
    assert_eq!((page.eval("window.hit").await, page.complaints().await), (Value::Null, json!([])));
}

#[test_with::executable(chromedriver)]
#[tokio::test]
async fn five_thousand_nodes_can_be_searched_and_a_backlog_paged() {
    let name = |number: usize| format!("gpu-{number:04}");
    let nodes = (0..5000)
        .map(|number| node(&name(number), 8, 24_000).labelled("rack", &(number / 100).to_string()));
    let running = (0..5000).step_by(3).map(|number| {
        resident(&format!("job-{number}"), &name(number), &Vec::from_iter(0..=number % 8), 7992, 0)
    });
    let waiting = (0..25).map(|number| {
        pod(&format!("big-{number:02}"), whole(1)).annotated("nvidia.com/use-gputype", "H100")
    });
    let faults = (0..5000).step_by(617).map(|number| {
        config_map(
            "kube-system",
            &format!("dpuinfo-{}", name(number)),
            "DpuInfoCfg",
            &node_fault("22000026"),
        )
    });
    let topology = config_map(
        "toposched",
        "toposched-topology",
        "topology.yaml",
        "levels: [{name: rack, nodeLabel: rack}]",
    );
    let (page, _demo, _directory) =
        visit(Some(dump(nodes, running.chain(waiting), faults.chain([topology])))).await;
    page.expect("#totals", "5,000\nNodes\n40,000\nCards\n2,498\nCards in use").await;
    page.expect("#totals", "25\nPending pods").await;
    page.expect("#pending details:last-child", "too few cards that match").await;
    assert_eq!((page.count("#map a.cell").await, page.count("#pending details").await), (5000, 10));
    assert!(page.count("*").await < 6500, "about one element for each node");
    page.screenshot("large").await;

    page.click("#pending button:last-child").await;
    page.expect("#pending details", "default/big-10").await;
    page.click("#troubled").await;
    assert_eq!(page.count("#map a.cell").await, 9);
    page.click("#troubled").await;
    page.search("GPU-4998").await;
    page.click("#map a.cell").await;
    page.expect("#details", "default/job-4998").await;
    page.search("job-2997").await;
    page.click("#results td a").await;
    page.expect("#details", "is bound to gpu-2997").await;
    assert_eq!(page.complaints().await, json!([]));
}
