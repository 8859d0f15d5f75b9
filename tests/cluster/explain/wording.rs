//! Which cause comes first, and how it is put.

use super::*;

#[test]
fn the_cause_on_the_nodes_that_could_serve_the_pod_comes_first() {
    let gang = std::fs::read_to_string(repository("examples/gang.yaml")).unwrap();
    let small = || ["a", "b", "c"].map(|name| node(name, 4, 16_000));
    let lead = |nodes: Vec<Value>, manifest: &str| {
        explain_on(&dump(nodes, [], []), manifest).unwrap()[0].take()
    };

    let explained = lead([&small()[..], &[node("big", 8, 16_000)]].concat(), &gang);
    assert_eq!(explained["summary"], "does not fit: 1 node is in no group of the level `rack`");
    assert!(text(&explained["refusals"][0]["detail"]).contains("no node has that level"));

    let explained = lead(small().into(), &gang);
    assert!(text(&explained["notes"][0]).contains("the level `rack`, which no node has"));

    let larger = [&small()[..], &[node("big", 8, 16_000)]].concat();
    let explained = lead(larger, &pod("ant", whole(16)).and("kind", "Pod").to_string());
    assert!(text(&explained["summary"]).contains("1 node has only 8 cards"));

    let busy = [resident("hog", "big", &[0], 16_000, 100)];
    let explained = explain_on(&dump([node("big", 8, 16_000)], busy, []), &gang).unwrap();
    assert_eq!(explained[0]["refusals"][0]["reason"], "NoSuchLevel");

    let cordoned = small().map(|node| node.with("unschedulable", json!(true)));
    let drained = node("big", 8, 16_000).annotated("toposched.io/maintenance", "new fans");
    let explained = lead(
        [&cordoned[..], &[drained]].concat(),
        &pod("ant", whole(8)).and("kind", "Pod").to_string(),
    );
    assert_eq!(explained["summary"], "does not fit: 1 node is under maintenance");
}

#[test]
fn an_error_in_a_file_names_no_type_of_rusts() {
    for (kind, text, expected) in [
        ("topology", "down: [{nodes: [a], cards: [x]}]", "expected a whole number, 0 or more"),
        ("policy", "makeRoom: {maxMoves: -1}", "expected a whole number"),
    ] {
        let error = toposched(&[kind, "check", "-"], text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn events_read_right_and_no_text_turns_the_reading_order() {
    let mut bed = testbed!([dgx_1("oak"), node("elm", 1, 16_000)]);
    bed.start_scheduler();
    bed.create(pod("pair", slice(1000).and("nvidia.com/gpu", 2))).await;
    bed.api
        .expect_event(
            "pair",
            "each with 1000 MiB and no limit on cores (slowest link between them: NVLink x2)",
        )
        .await;
    bed.create(pod("all", whole(8))).await;
    bed.api.expect_event("all", "1 node(s) have too few cards with all their memory free").await;

    let turned =
        bed.create(pod("turned", whole(1)).annotated("toposched.io/policy", "a\u{202e}b")).await;
    bed.extender.expect_refusal(&turned, "oak", "unknown policy `a?b`").await;
    bed.api.annotate_node("elm", "toposched.io/maintenance", "fans\u{202e}!").await;
    bed.api.expect_event("elm", "fans?!").await;
    bed.api.expect_event("turned", "`a?b`").await;
    assert!(!bed.api.get("/api/v1/events").await.to_string().contains('\u{202e}'));
    bed.finish().await;
}
