//! `status`, `explain`, `doctor` and snapshots on a cluster with claims.

use super::review::{allocated, in_flight, write};
use super::*;

pub const REASONS: [&str; 3] = ["NoMatchingCards", "ClaimElsewhere", "ClaimDenied"];

#[tokio::test]
async fn the_commands_show_claims_and_agree_with_the_server_also_from_a_snapshot() {
    let bed = start(nodes_of("a1 b1", 8), Setup::default()).await;
    let mut secretive = claim_of(gpus(2));
    secretive["devices"]["config"] =
        json!([{"opaque": {"driver": DRIVER, "parameters": {"token": "hunter2"}}}]);
    let mut rooted = claim_of(gpus(5));
    rooted["devices"]["constraints"] = json!([{"matchAttribute": ROOT}]);
    bed.api.create(CLAIMS, &claim("rooted", rooted)).await;
    let (ant, held) =
        (bed.create(pod_with("ant", &["held"])).await, in_flight(&bed, "held", secretive).await);
    write(&bed, &allocated(&held, "a1", &[0, 1], Some(&ant)), "").await.unwrap();
    let bee = bed.create(pod_with("bee", &["rooted"])).await;
    bed.create(pod_with("cat", &["absent"])).await;

    let kubeconfig = bed.plane.kubeconfig_of("admin");
    let snapshot =
        toposched(&["snapshot", "--kubeconfig", kubeconfig.to_str().unwrap()], "").unwrap();
    assert!(!snapshot.contains("hunter2"));
    for (pod, reason, words) in [
        (&bee, REASONS[0], "with the same resource.kubernetes.io/pcieRoot"),
        (&ant, REASONS[1], "not where"),
    ] {
        bed.extender.expect_filtered_out(pod, "b1", words).await;
        let explained = bed.explain(name(pod));
        assert_eq!(explained["refusals"][0]["reason"], reason, "{explained}");
        assert_eq!(
            explained,
            toposched_json(&["explain", name(pod), "--snapshot", "-"], &snapshot)
        );
    }
    assert_eq!(
        bed.explain("cat")["summary"],
        "waits for the ResourceClaim `absent`, which does not exist"
    );
    bed.extender.bind(&ant, "a1").await.unwrap();
    bed.running("ant").await;
    assert!(text(&bed.explain("ant")["summary"]).starts_with("is bound to a1 with cards "));
    let status = toposched(&["status", "--kubeconfig", kubeconfig.to_str().unwrap()], "").unwrap();
    assert!(status.contains("NVIDIA A40"), "{status}");
    let example = toposched_json(
        &["explain", "-f", "examples/claims.yaml", "--kubeconfig", kubeconfig.to_str().unwrap()],
        "",
    );
    assert_eq!(example[0]["verdict"], "fits", "{example}");

    // Filter passes the node, and then the only card that the claim may have turns out to be taken.
    let taken = indices(&bed.claim("held").await)[0];
    let unsure = gpus(1).and("selectors", selector("quantity('1k').asInteger() > 0"));
    let (dog, one) = (
        bed.create(pod_with("dog", &["one"])).await,
        in_flight(&bed, "one", claim_of(unsure)).await,
    );
    bed.extender.expect_fit(&dog, "a1").await;
    write(&bed, &allocated(&one, "a1", &[taken], Some(&dog)), "").await.unwrap_err();
    bed.extender.expect_filtered_out(&dog, "a1", "recently failed to allocate").await;
    let live = bed.extender.api("pending/default/dog").await;
    assert!(live.to_string().contains(REASONS[2]), "{live}");
    finish(bed).await;
}
