//! Native mode, in which the plugin picks the cards and tells us how good its pick would be.

use std::sync::{Arc, LazyLock};

use std::collections::BTreeMap;

use crate::device::amounts::pod_asks;
use crate::device::codec::{Allocation, Codec, NodeData, ParsedRequest, Recorded, Registration};
use crate::device::counted;
use crate::device::hami::{DeviceConfig, MetaxConfig};
use crate::device::hardware;
use crate::k8s::objects::{self, Node, Object, Pod, Strings};
use crate::model::{DevicePlugin, Estimate, Inventory};

static PLUGIN: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::plain("metax", hardware::METAX, "MetaX cards"));

/// By the number of cards: the sum of the links within the set, and of those that it would cut.
const SCORES: &str = "metax-tech.com/gpu.topology.scores";
const LOSSES: &str = "metax-tech.com/gpu.topology.losses";

/// The score of two cards that share both a MetaXLink and a PCIe switch.
const BEST_PAIR: f64 = 110.0;
/// The loss that halves the term: about that of one card out of a full mesh.
const HALVING_LOSS: f64 = 500.0;

pub struct WholeCards(MetaxConfig);

impl WholeCards {
    pub fn new(config: &DeviceConfig) -> Self {
        Self(config.metax.clone())
    }

    fn registration(&self, node: &Node) -> Result<Registration, String> {
        let cards = counted::units(node, &self.0.resource_count_name, super::product(node));
        let mut found = Registration::new(Inventory::new(PLUGIN.kind(""), cards.collect())?);
        let mut table = |key| {
            let read = node.annotation(key).map(objects::json::<BTreeMap<usize, f64>>).transpose();
            read.inspect_err(|why| found.data_error = Some(format!("{key} is unreadable: {why}")))
                .ok()
                .flatten()
                .unwrap_or_default()
        };
        let (scores, losses) = (table(SCORES), table(LOSSES));
        let term = |share: f64| (share.clamp(0.0, 1.0) * f64::from(Estimate::BEST)) as u16;
        let estimate = |count: usize| Estimate {
            count,
            links: scores
                .get(&count)
                .filter(|_| count > 1)
                .map(|score| term(score / (count * (count - 1) / 2) as f64 / BEST_PAIR)),
            fragmentation: losses
                .get(&count)
                .map(|loss| term(HALVING_LOSS / (HALVING_LOSS + loss.max(0.0)))),
        };
        found.inventory.estimates = (1..=found.inventory.cards().len()).map(estimate).collect();
        super::require_readiness(&mut found, node);
        Ok(found)
    }
}

impl Codec for WholeCards {
    fn plugin(&self) -> &Arc<DevicePlugin> {
        &PLUGIN
    }

    fn inventory(&self, NodeData { node, .. }: NodeData) -> Option<Result<Registration, String>> {
        let has_cards = counted::installed(node, &self.0.resource_count_name) > 0;
        (has_cards && !super::offers_slices(node, &self.0)).then(|| self.registration(node))
    }

    fn request(&self, pod: &Pod) -> Option<ParsedRequest> {
        let count = &self.0.resource_count_name;
        pod_asks(pod, count)
            .then(|| ParsedRequest::one(count, counted::request(pod, PLUGIN.kind(""), count)))
    }

    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>> {
        counted::record(pod, &self.0.resource_count_name).map(Ok)
    }

    fn hand_over(&self, _: &Allocation) -> Strings {
        Strings::new()
    }
}
