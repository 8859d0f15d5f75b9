//! DRA claims, with the real claim controller.

mod chaos;
mod choice;
mod inspect;
mod review;
mod unnamed;

use std::collections::BTreeMap;

pub use inspect::REASONS;

use crate::harness::dra::*;
use crate::harness::*;
use crate::volcano::bridge::Bridge;

const NAMED: [&str; 2] =
    ["--dra-driver=gpu.nvidia.com", "--dra-driver=hami-core-gpu.project-hami.io"];

/// Nodes with these slices, each in the rack that its name starts with.
async fn start(slices: Vec<Value>, mut setup: Setup) -> Bridge {
    let names = BTreeMap::from_iter(slices.iter().map(|it| (text(&it["spec"]["nodeName"]), ())));
    let nodes = names.keys().map(|name| bare_node(name, json!({})).labelled("rack", &name[..1]));
    setup.args.extend(NAMED.map(Into::into));
    let mut bed = Bridge::start(nodes.collect(), setup).await;
    let controller = bed.plane.start_claim_controller();
    bed.programs.push(controller);
    bed.api.create_all(CLASSES, [DRIVER, SHARING_DRIVER].map(class)).await;
    for slice in bed.api.create_all(SLICES, slices).await {
        bed.wait_until_seen(&format!("{SLICES}/{}", name(&slice))).await;
    }
    let sizes = [1, 2, 4, 8].map(|count| template(&format!("gpu{count}"), claim_of(gpus(count))));
    bed.api.create_all(TEMPLATES, sizes).await;
    bed.review_claims().await;
    bed
}

fn nodes_of(names: &str, cards: usize) -> Vec<Value> {
    names.split(' ').map(|node| resource_slice(node, DRIVER, cards)).collect()
}

impl Testbed {
    async fn claim(&self, name: &str) -> Value {
        self.api.get(&format!("{CLAIMS}/{name}")).await
    }

    /// Once the pod runs: its node, and the indices of the cards of all its claims.
    async fn cards_of(&self, pod: &str) -> (String, Vec<usize>) {
        let (pod, mut cards) = (self.running(pod).await, Vec::new());
        for claim in claim_names(&pod) {
            cards.extend(indices(&self.claim(claim).await));
        }
        cards.sort();
        (text(&pod["spec"]["nodeName"]).into(), cards)
    }

    async fn run_claiming(&self, pod: Value) -> (String, Vec<usize>) {
        self.cards_of(name(&self.create(pod).await)).await
    }

    async fn wait_until_ledger_equals_claims(&self, leader: &Extender) {
        eventually("the ledger to equal the claims", async || {
            let slots = leader.used().await.into_iter().map(|(card, [.., slots])| (card, slots));
            BTreeMap::from_iter(slots) == check(&self.api.list(CLAIMS).await)
        })
        .await;
    }
}

/// The ledger equals the claims, also after `kill -9`, and without them nothing is held.
async fn finish(mut bed: Bridge) {
    bed.programs.truncate(1);
    bed.api.delete_all(&format!("{PODS}?fieldSelector=spec.nodeName=")).await;
    assert_eq!(checker::rejected(&bed.api).await, [Value::Null; 0]);
    bed.wait_until_ledger_equals_claims(&bed.extender).await;
    bed.extender.restart().await;
    bed.wait_until_ledger_equals_claims(&bed.extender).await;
    bed.api.delete_all(PODS).await;
    finish_without_slices(bed).await;
}

async fn finish_without_slices(mut bed: Bridge) {
    bed.programs.clear();
    clear(&bed.api).await;
    // The ledger is compared across another restart, so it must have seen the last slice go.
    let is_bare = |node: &Value| {
        !node["cards"].to_string().contains("\"gpu-") && node["closed"] != "Contested"
    };
    eventually("the slices to go", async || bed.extender.ledger().await.iter().all(is_bare)).await;
    bed.finish().await;
}
