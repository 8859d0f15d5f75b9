//! Finding things and moving about, on a phone and on a desktop.

use super::*;
use crate::gangs::{LEVEL, member};

const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const RIGHT: char = '\u{e014}';

fn host(number: usize) -> String {
    format!("ip-10-0-142-{number}.us-west-2.compute.internal")
}

/// Thirty nodes in ten leaves, of which nodes 0 to 2 each show a special case.
fn cluster() -> Value {
    let mut nodes = Vec::from_iter(
        (0..30)
            .map(|at| node(&host(at), 4, 16_000).labelled("leaf", &format!("leaf{}", at / 3 + 1))),
    );
    nodes[1] = nodes[1].clone().annotated("hami.io/node-nvidia-score", "[{");
    let in_gang = |rank: usize| {
        resident(&format!("worker-{rank}"), &host(3 + rank), &[0, 1], 16_000, 100)
            .annotated("toposched.io/gang", "llama")
            .annotated("toposched.io/rank", &rank.to_string())
    };
    let mut pods = vec![in_gang(0), in_gang(1), resident("chat", &host(0), &[0], 4000, 0)];
    pods[2]["metadata"]["namespace"] = json!("research");
    pods.extend((0..2).map(|rank| member("huge", rank, 2, whole(8)).annotated(LEVEL, "leaf")));
    let topology = format!(
        "levels: [{{name: leaf, nodeLabel: leaf}}]\nmachines:\n- nodes: [{}]\n  matrix: |\n    {}",
        host(0),
        [
            "   GPU0 GPU1 GPU2 GPU3",
            "GPU0 X NV12 PIX SYS",
            "GPU1 NV12 X PXB SYS",
            "GPU2 PIX PXB X NV3",
            "GPU3 SYS SYS NV3 X"
        ]
        .join("\n    ")
    );
    let maps = [
        config_map("toposched", "toposched-topology", "topology.yaml", &topology),
        config_map(
            "toposched",
            "toposched-policy",
            "policy.yaml",
            "faults: {codes: {'22000026': ignore}}",
        ),
        config_map(
            "kube-system",
            &format!("dpuinfo-{}", host(2)),
            "DpuInfoCfg",
            &node_fault("22000026"),
        ),
    ];
    dump(nodes, pods, maps)
}

/// A new document at this address, with nothing left of the last one.
async fn reopen(page: &Browser, demo: &Extender, width: u32, address: &str) {
    page.open("about:blank").await;
    page.set_width(width).await;
    page.open(&format!("{}/{address}", demo.admin_url)).await;
    page.expect("#state", "This is a snapshot from").await;
}

fn cell(number: usize) -> String {
    format!("#map [href='#node/{}']", host(number))
}

#[test_with::executable(chromedriver)]
#[tokio::test]
async fn at_both_widths_everything_is_found_shown_truly_and_kept_in_place() {
    let (page, demo, _directory) = visit(Some(cluster())).await;
    for width in WIDTHS {
        reopen(&page, &demo, width, "").await;
        one_search_finds_everything(&page).await;
        page.screenshot(&format!("gang-{width}")).await;
        reopen(&page, &demo, width, "").await;
        the_overview_hides_nothing(&page).await;
        back_returns_and_the_map_is_one_tab_stop(&page).await;
        reopen(&page, &demo, width, &format!("#node/{}", host(0))).await;
        a_node_opens_in_view_with_all_its_links(&page).await;
        page.screenshot(&format!("node-{width}")).await;
        a_refresh_keeps_the_focus_and_the_scroll_position(&page, &demo, width).await;
        trouble_is_told_as_the_policy_sees_it(&page, &demo).await;
        assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
    }
    assert_eq!(page.complaints().await, json!([]));
}

async fn one_search_finds_everything(page: &Browser) {
    page.search("nowhere").await;
    page.expect("#results", "No pod, job, namespace or node matches").await;
    page.search("leaf1").await;
    assert_eq!(page.count("#map a.cell").await, 3, "leaf10 is another group");
    page.search("research").await;
    page.click("#results [href='#namespace/research']").await;
    page.click("#details [href='#pod/research/chat']").await;
    page.expect("#details", &format!("is bound to {} with card 0", host(0))).await;
    page.search("huge").await;
    page.click("#results [href='#job/default/huge']").await;
    page.expect("#details", "30 nodes have only 4 cards and the pod needs 8").await;
    page.search("worker-1").await;
    page.click("#results [href='#pod/default/worker-1']").await;
    page.click("#details [href='#job/default/llama']").await;
    page.expect("#details", "has 2 pods bound to").await;
    page.expect("#details .group", "leaf leaf2\nip-10-0-142-3\nrank 0\nip-10-0-142-4\nrank 1")
        .await;
    assert_eq!(page.count("#details td [href^='#pod/default/worker-']").await, 2);
}

async fn the_overview_hides_nothing(page: &Browser) {
    page.expect_in_view("#totals").await;
    page.expect("#totals", "30\nNodes\n120\nCards").await;
    page.expect("#namespaces", "0.25 × NVIDIA A10").await;
    page.expect("#jobs", "default/llama").await;
    assert_eq!(
        page.eval(&format!("document.querySelector({}).innerText", json!(cell(17) + " b"))).await,
        "ip-10-0-142-17"
    );
    let is_cut =
        "[...document.querySelectorAll('#map b')].some(it => it.scrollWidth > it.clientWidth)";
    assert_eq!(page.eval(is_cut).await, false);
    page.expect("#pending details[open] .more", "and 27 more").await;
    page.click("#pending details[open] .more").await;
    assert_eq!(page.count("#pending details[open] [href^='#node/']").await, 30);
}

async fn back_returns_and_the_map_is_one_tab_stop(page: &Browser) {
    page.eval("document.querySelector('#troubled').focus()").await;
    page.press(TAB).await;
    let focused = async || page.eval("document.activeElement.getAttribute('href')").await;
    let first = focused().await;
    page.press(RIGHT).await;
    assert!(text(&first).starts_with("#node/") && focused().await != first);
    page.press(TAB).await;
    assert_eq!(page.eval("document.activeElement.closest('#map')").await, Value::Null);

    page.eval("document.querySelector('#namespaces a').focus()").await;
    let before = page.eval("scrollY").await;
    assert_ne!(before, 0);
    page.press(ENTER).await;
    page.expect("#details h2", "Namespace default").await;
    page.expect_in_view("#details h2").await;
    page.back().await;
    page.wait_until(&format!("scrollY === {before}")).await;
    assert_eq!(focused().await, "#namespace/default");
}

async fn a_node_opens_in_view_with_all_its_links(page: &Browser) {
    page.expect("#details h2", &host(0)).await;
    page.expect_in_view("#details h2").await;
    let names = [
        "NVLink x12 (1 pair)",
        "NVLink x3 (1 pair)",
        "one PCIe switch (1 pair)",
        "several PCIe switches (1 pair)",
        "PCIe across NUMA nodes (2 pairs)",
    ];
    for name in names {
        page.expect("#details .legend", name).await;
    }
    let look =
        "it => ['strokeWidth', 'strokeDasharray'].map(key => getComputedStyle(it)[key]).join()";
    let looks = page
        .eval(&format!("[...document.querySelectorAll('#details .graph > svg line')].map({look})"))
        .await;
    let distinct = std::collections::BTreeSet::from_iter(list(&looks).iter().map(text));
    assert_eq!((list(&looks).len(), distinct.len()), (6, 5), "{looks}");
}

async fn a_refresh_keeps_the_focus_and_the_scroll_position(
    page: &Browser,
    demo: &Extender,
    width: u32,
) {
    let chat = "#details [href='#pod/research/chat']";
    page.eval(&format!("(scrollTo(0, 150), document.querySelector({}).focus())", json!(chat)))
        .await;
    page.expect_in_view(chat).await;
    let place = "[scrollY, document.activeElement.getAttribute('href')]";
    let (before, name) = (page.eval(place).await, format!("new-{width}"));
    let new = pod(&name, whole(1))
        .and("metadata", json!({"name": name, "namespace": "default", "uid": name}));
    demo.expect_fit(&new, &host(0)).await;
    demo.bind(&new, &host(0)).await.unwrap();
    page.expect("#details table", &name).await;
    assert_eq!(page.eval(place).await, before);
}

async fn trouble_is_told_as_the_policy_sees_it(page: &Browser, demo: &Extender) {
    page.open(&format!("{}/#node/{}", demo.admin_url, host(2))).await;
    page.expect("#details p.quiet", "fault 22000026 on the node; the policy ignores it").await;
    assert_eq!(page.count("#details .problem").await, 0);
    page.click("#details .back").await;
    page.click("#troubled").await;
    assert_eq!(
        (page.count("#map a.cell").await, page.count(&(cell(1) + ".degraded")).await),
        (1, 1)
    );
    page.search("leaf7").await;
    page.expect("#map", "None of the nodes that were found has trouble").await;
}
