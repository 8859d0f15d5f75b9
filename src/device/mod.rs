//! Turns what device plugins and users write into the model, and a decision back into what the
//! plugin reads. One [`Codec`] speaks each plugin's protocol.

mod amendment;
mod amounts;
mod codec;
mod counted;
pub mod declared;
pub mod dra;
pub mod fabric;
pub mod faults;
pub mod hami;
pub mod hardware;
mod metax;
mod mindcluster;
mod nvidia;
#[cfg(test)]
mod tests;
mod tor;
pub mod volcano_vgpu;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use amendment::Amendment;
pub use codec::{Allocation, Flaw, NodeData, PUBLISHED, Totals};
pub use metax::unreadiness;
pub use mindcluster::{DeviceInfo, RESOURCES as ASCEND_RESOURCES};
pub use tor::Tors;

use crate::k8s::objects::{self, Object, Pod, Resources, Strings};
use crate::model::{
    Admission, Allowance, BoundPod, ClosedReason, Grant, Inventory, Labels, Lifecycle, LinkMatrix,
    Node, Reason, Record, Refusal, Request, amounts_of,
};
use crate::topology::{MatrixFit, Topology};
use crate::workload;
use codec::{Answer, Codec, Registration, SliceResources};

/// The names by which pods usually ask for those schedulers.
pub const HAMI_SCHEDULER: &str = "hami-scheduler";
pub const VOLCANO_SCHEDULER: &str = "volcano";
/// Thousandths of a card, for a scheduler that would otherwise count a card's slots.
pub const MILLICARDS: &str = "toposched.io/millicards";
/// The same for the pods that stand in for waiting ones, so that an autoscaler counts neither twice.
pub const PLACEHOLDER_MILLICARDS: &str = "toposched.io/placeholder-millicards";
/// Tells a webhook's match conditions, which see a Binding and not its pod, that the pod needs us.
pub const WANTS_CARDS: &str = "toposched.io/wants-cards";

#[derive(Default)]
pub struct NodeReading {
    pub node: Node,
    pub links: LinkMatrix,
    pub totals: Totals,
    /// What is wrong with the node's data.
    pub data_error: Option<String>,
    pub matrix: Option<MatrixFit>,
}

impl NodeReading {
    fn of(registration: Registration, node: &objects::Node, topology: &Topology) -> Self {
        let Registration { mut inventory, mut links, measured, totals, closed, data_error } =
            registration;
        let matrix =
            topology.describe(node.name(), node.labels(), &mut inventory, &mut links, measured);
        let node = Node { inventory: Some(inventory), closed, ..Node::default() };
        Self { node, links, totals, data_error, matrix }
    }

    pub fn closed(closed: ClosedReason, data_error: Option<String>) -> Self {
        Self {
            node: Node { closed: Some(closed), ..Node::default() },
            data_error,
            ..Self::default()
        }
    }

    /// Adds what the node has whatever its cards.
    pub fn with_host(mut self, node: &objects::Node) -> Self {
        let is_of_cards = |resource: &str| {
            let counts = |cards: &Inventory| {
                cards.advertised.as_ref().is_some_and(|it| *it.resource == *resource)
                    || !cards.of_pool(Some(resource)).is_empty()
            };
            self.totals.contains_key(resource) || self.node.inventory.as_ref().is_some_and(counts)
        };
        (self.node.allocatable, self.node.scalars) =
            workload::allocatable(&node.status.allocatable, is_of_cards);
        self.node.labels = Labels::of(node.labels());
        self.node.taints = node.hard_taints();
        self.node.is_unready =
            node.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status != "True");
        self
    }
}

pub struct PodReading {
    pub bound: BoundPod,
    /// See [`Recorded::by_container`](codec::Recorded::by_container).
    pub by_container: Vec<(usize, Grant)>,
    pub missing_labels: Strings,
    /// They are due now, though the pod was bound earlier.
    pub is_labelled_late: bool,
    /// Whether the plugin has served it, by its annotations alone.
    pub was_served: bool,
}

/// All the plugins, under one cluster's resource names.
pub struct Codecs(Vec<Box<dyn Codec>>);

impl Default for Codecs {
    fn default() -> Self {
        Self::new(&hami::DeviceConfig::default())
    }
}

impl Codecs {
    pub fn new(config: &hami::DeviceConfig) -> Self {
        let coded: [Box<dyn Codec>; _] = [
            Box::new(hami::Nvidia::new(config)),
            Box::new(nvidia::Nvidia::new(config)),
            Box::new(hami::Ascend::new(config)),
            Box::new(mindcluster::Chips),
            Box::new(mindcluster::SoftShare),
            Box::new(mindcluster::Templates),
            Box::new(metax::Slices::new(config)),
            Box::new(metax::WholeCards::new(config)),
            Box::new(volcano_vgpu::VolcanoVgpu(config.vgpu.clone())),
            Box::new(hami::Cambricon::new(config)),
        ];
        Self(coded.into_iter().chain(declared::codecs(config)).collect())
    }

    pub fn node(
        &self,
        data: NodeData,
        topology: &Topology,
        switches: &fabric::Switches,
    ) -> NodeReading {
        let mut claims =
            self.0.iter().filter_map(|codec| Some((codec.plugin(), codec.inventory(data)?)));
        let mut reading = match (claims.next(), claims.next()) {
            (None, _) => NodeReading::default(),
            (Some((first, _)), Some((second, _))) if first.vendor == second.vendor => {
                let why = format!(
                    "it is registered with both {} and {}; remove the plugin that should not run there, and what it left behind",
                    first.cards, second.cards
                );
                NodeReading::closed(ClosedReason::Contested, Some(why))
            }
            (Some((_, Err(why))), _) => {
                NodeReading::closed(ClosedReason::UnreadableInventory, Some(why))
            }
            (Some((_, Ok(registration))), other) => {
                let mut reading = NodeReading::of(registration, data.node, topology);
                let passed_over = other.map(|(plugin, _)| {
                    format!("a node has one vendor, so its {} are not placed", plugin.cards)
                });
                reading.data_error = reading.data_error.or(passed_over);
                reading
            }
        };
        reading.node.address = fabric::locate(data, topology, switches);
        reading.with_host(data.node)
    }

    /// Whether pods that request this resource are ours to place.
    pub fn serves(&self, resource: &str) -> bool {
        let mut container = objects::Container::default();
        container.resources.limits.insert(resource.into(), String::from("1").into());
        let mut pod = Pod::default();
        pod.spec.containers.push(container);
        self.0.iter().any(|codec| codec.request(&pod).is_some())
    }

    /// What the pod asks of device plugins and of DRA drivers.
    pub fn request(&self, pod: &Pod, dra: &dra::Dra) -> Result<Request, Refusal> {
        let invalid = |why| Reason::invalid(why).unresolvable();
        let (mut cards, mut objections, mut resource) = (Vec::new(), Vec::new(), None);
        for codec in &self.0 {
            let Some(parsed) = codec.request(pod) else { continue };
            let first: &String = resource.get_or_insert_with(|| parsed.resource.clone());
            if *first != parsed.resource {
                return Err(invalid(amounts::two_kinds(first, &parsed.resource)));
            }
            match parsed.alternatives {
                Ok(alternatives) => cards.extend(alternatives),
                Err(why) => objections.push((codec.plugin().clone(), why.into())),
            }
        }
        if let Some((_, why)) = objections.first().filter(|_| cards.is_empty()) {
            return Err(Reason::InvalidRequest(Clone::clone(why)).unresolvable());
        }
        let claimed = dra.claimed(pod, &cards);
        cards.extend(claimed.alternatives);
        let mut request = Request { objections, ..workload::request(pod, cards).map_err(invalid)? };
        if claimed.is_complete && request.has_claims() {
            request.membership.constraints.is_by_node_alone = workload::is_by_node_and_claims(pod);
        }
        request.membership.is_movable &= request.membership.constraints.is_by_node_alone;
        Ok(request)
    }

    /// `None` for a pod with no node.
    pub fn bound(&self, pod: &Pod, now: Timestamp) -> Option<PodReading> {
        let (node, (host, scalars)) = (pod.node()?.into(), workload::requested(pod));
        let mut bound = BoundPod {
            node,
            pod: pod.reference(),
            host,
            scalars,
            records: Vec::new(),
            reported: false,
            admission: Admission::Served,
            card_type: None,
            priority: pod.spec.priority,
            scopes: workload::scopes::of_pod(pod),
            lifecycle: Lifecycle {
                leaving: pod.is_leaving(),
                ends_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
                pending: matches!(&*pod.status.phase, "" | "Pending"),
            },
        };
        let (mut missing_labels, mut is_labelled_late) = (Strings::new(), false);
        let (of_plugins, mut by_container) = (dra::without_claimed_resources(pod), Vec::new());
        for codec in &self.0 {
            let record = match codec.record(&of_plugins) {
                None => continue,
                Some(Err(why)) => Record::Unreadable(why),
                Some(Ok(found)) => {
                    bound.admission = match (bound.admission, found.answer) {
                        (Admission::Served, Answer::Failed) => Admission::Failed,
                        (
                            Admission::Served | Admission::Failed,
                            Answer::Unserved { since, served, left },
                        ) => Admission::Unserved { since: age(since, now), served, left },
                        (admission, _) => admission,
                    };
                    if amounts_of(&found.grants) != [0; 2] {
                        bound.card_type.get_or_insert_with(|| codec.plugin().kind(&found.variant));
                    }
                    bound.reported |= found.reported;
                    by_container.extend(found.by_container);
                    missing_labels.extend(found.missing_labels);
                    is_labelled_late |= found.is_labelled_late;
                    Record::Holds(found.grants)
                }
            };
            bound.records.push((codec.plugin().clone(), record));
        }
        let was_served = bound.admission == Admission::Served;
        // A pod that has started was admitted, whatever its annotations still say.
        if pod.has_started() {
            bound.admission = Admission::Admitted;
        }
        Some(PodReading { bound, by_container, missing_labels, is_labelled_late, was_served })
    }

    /// What is amiss with the record of a pod on these cards.
    pub fn audit(&self, pod: &Pod, inventory: &Inventory) -> Option<Flaw> {
        let codec = self.0.iter().find(|codec| *codec.plugin() == inventory.kind().plugin)?;
        let grants = codec.record(pod)?.ok()?.grants;
        // Some inventories list only the unused cards, and a pool only the healthy ones.
        let is_complete = inventory.is_complete();
        let is_lost = |grant: &&Grant| is_complete && inventory.card(&grant.card).is_none();
        let lost = grants
            .iter()
            .find(is_lost)
            .map(|grant| Flaw::LostCard(grant.card.trim_start_matches('@').into()));
        lost.or_else(|| codec.audit(pod, inventory))
    }

    pub fn amend(&self, amendment: &mut Amendment) -> Result<(), String> {
        self.0.iter().try_for_each(|codec| codec.amend(amendment))
    }

    pub fn slice_resources(&self) -> impl Iterator<Item = SliceResources> {
        self.0.iter().flat_map(|codec| codec.slice_resources())
    }

    /// What a ResourceQuota's `spec` allows of each kind of card that it names.
    pub fn quotas(&self, spec: &serde_json::Value) -> Vec<Allowance> {
        let hard: Resources = serde::Deserialize::deserialize(&spec["hard"]).unwrap_or_default();
        let limit = |resource: &str| {
            hard.get(&format!("limits.{resource}")).map(|amount| amount.lenient(0))
        };
        let read = |SliceResources { kind, memory: (resource, unit), cores }| {
            // MetaX's users write either GiB or bytes.
            let mib = |amount: u64| {
                if kind.plugin.vendor == hardware::METAX && amount >= 1 << 20 {
                    amount >> 20
                } else {
                    amount.saturating_mul(u64::from(unit).max(1))
                }
            };
            let (memory, cores) = (limit(&resource).map(mib), limit(&cores));
            memory.or(cores).map(|_| Allowance {
                kind,
                amounts: [memory, cores].map(|limit| limit.unwrap_or(u64::MAX)),
                scopes: workload::scopes::of_quota(spec).into(),
            })
        };
        self.slice_resources().filter_map(read).collect()
    }

    pub fn hand_over(&self, order: &Allocation) -> Strings {
        let mut annotations =
            self.of(order).map(|codec| codec.hand_over(order)).unwrap_or_default();
        let rank = order.decision.rank.filter(|_| order.decision.rank_matters);
        annotations.extend(rank.map(|rank| (workload::OWN_RANK.into(), rank.to_string())));
        annotations
    }

    /// See [`Codec::misleading_annotation`].
    pub fn misleading_annotation(&self, order: &Allocation) -> Option<&'static str> {
        self.of(order)?.misleading_annotation(order)
    }

    fn of(&self, order: &Allocation) -> Option<&dyn Codec> {
        let plugin = &order.decision.request.kind.plugin;
        self.0.iter().map(|codec| &**codec).find(|codec| codec.plugin() == plugin)
    }
}

/// Zero for a time in the future, since clocks differ.
pub fn age(of: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(of).try_into().unwrap_or_default()
}
