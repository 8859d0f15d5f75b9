use std::sync::Arc;

use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    Card, CardType, DevicePlugin, HostShare, Labels, Membership, PodScopes, Predicate, Rules,
    Scalars, Share, Strings,
};

/// Everything that placement needs to know about a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The alternatives for serving the pod, best first; none if it wants no card. One
    /// resource name may be offered by several plugins, each of which reads it differently.
    pub cards: Vec<CardRequest>,
    /// The plugins that offer the pod's resource and cannot serve it, and why.
    pub objections: Vec<(Arc<DevicePlugin>, Arc<str>)>,
    pub membership: Membership,
    /// Refuse a node with any sub-health fault.
    pub shuns_sub_health: bool,
    pub rdma: bool,
    pub host: HostShare,
    pub scalars: Scalars,
    pub policy: Option<Arc<str>>,
    /// The pod's own preference for a fuller or an emptier node, which wins over its policy.
    pub node_packing: Option<Packing>,
    /// The pod has preferences that only the scheduler can weigh.
    pub soft_preferences: bool,
    pub node_selector: Labels,
    /// The scheduler will not put two such pods on one node.
    pub one_per_node: bool,
    pub priority: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    pub scopes: PodScopes,
}

impl Request {
    pub fn concerns_us(&self) -> bool {
        !self.cards.is_empty() || self.rdma
    }

    /// Whether a device plugin that only counts cards could have served it.
    pub fn wants_whole_cards(&self) -> bool {
        self.cards.first().is_some_and(|it| it.containers.iter().all(ContainerRequest::is_whole))
    }

    /// Whether a DRA driver could serve it.
    pub fn has_claims(&self) -> bool {
        self.cards.iter().any(|cards| cards.kind.plugin.is_dra)
    }

    /// Whether two members of a gang can take each other's place.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.node_selector, &self.scopes) == (&other.node_selector, &other.scopes)
            && self.has_shape_of(other)
    }

    /// Whether the two need the same of a node, wherever each may go.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        let same = |(ours, theirs): (&CardRequest, &CardRequest)| {
            ours.takes_the_same(theirs) && ours.accepts_the_same(theirs)
        };
        (self.host, self.cards.len(), &self.scalars, self.one_per_node)
            == (other.host, other.cards.len(), &other.scalars, other.one_per_node)
            && (self.rdma, self.shuns_sub_health, &self.policy)
                == (other.rdma, other.shuns_sub_health, &other.policy)
            && self.cards.iter().zip(&other.cards).all(same)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CardRequest {
    pub kind: CardType,
    /// Set if the pod wants units of a pool, and not cards by name.
    pub pool: Option<Arc<str>>,
    /// The containers that want cards, in the order in which they start. Never empty.
    pub containers: Vec<ContainerRequest>,
    /// How many containers the pod has, with or without cards.
    pub positions: usize,
    pub selectors: Vec<Selector>,
    /// Further selectors for each container. It is empty unless the containers differ in them.
    pub container_selectors: Vec<Vec<Selector>>,
    /// All the pod's cards have the same value of each of these attributes.
    pub match_attributes: Vec<SmolStr>,
    /// Of the taints of cards.
    pub tolerations: Tolerations,
    /// Each container's cards share a NUMA node.
    pub same_numa: bool,
    /// Each container's cards form a ring of direct links.
    pub direct_ring: bool,
    /// Only cards that nobody uses will do.
    pub idle_only: bool,
    pub packing: Option<Packing>,
    pub fill_weights: FillWeights,
    /// No two containers share a card.
    pub separate_cards: bool,
    /// See [`super::Sharing`].
    pub class: u8,
    /// A card with more of its partitions in use has no room for this pod.
    pub max_partitions: u32,
    /// The pod's own choice of hard rules, in place of its machine's.
    pub rules: Option<Arc<Rules>>,
    /// The pod's labels, for rules that depend on them.
    pub labels: Strings,
    /// What the codec needs again at hand-over.
    pub details: Strings,
}

impl CardRequest {
    /// Whether we name the cards to a device plugin, where the kubelet or a claim does not.
    pub fn needs_hand_over(&self) -> bool {
        self.pool.is_none() && !self.kind.plugin.is_dra
    }

    /// Whether cards that were chosen for one are the right amount for the other.
    pub fn takes_the_same(&self, other: &Self) -> bool {
        (&self.kind, &self.pool, &self.containers, self.class, self.separate_cards)
            == (&other.kind, &other.pool, &other.containers, other.class, other.separate_cards)
    }

    fn accepts_the_same(&self, other: &Self) -> bool {
        (&self.selectors, &self.rules, self.max_partitions)
            == (&other.selectors, &other.rules, other.max_partitions)
            && (&self.container_selectors, &self.match_attributes, &self.tolerations)
                == (&other.container_selectors, &other.match_attributes, &other.tolerations)
            && (self.same_numa, self.direct_ring, self.idle_only)
                == (other.same_numa, other.direct_ring, other.idle_only)
    }

    /// The most of some amount that the pod has at any moment. Later containers reuse what init
    /// containers had.
    pub fn peak(&self, amount: impl Fn(&ContainerRequest) -> u64) -> u64 {
        let (mut running, mut peak) = (0, 0);
        for container in &self.containers {
            let now = running + amount(container);
            peak = peak.max(now);
            if container.lifetime == Lifetime::Lasting {
                running = now;
            }
        }
        peak
    }

    /// With one list of selectors for each container.
    pub fn selecting(
        kind: CardType,
        mut containers: Vec<ContainerRequest>,
        mut own: Vec<Vec<Selector>>,
    ) -> Self {
        containers.iter_mut().enumerate().for_each(|(position, it)| it.position = position);
        let mut selectors = own.first().cloned().unwrap_or_default();
        selectors.retain(|selector| own.iter().all(|list| list.contains(selector)));
        own.iter_mut().for_each(|list| list.retain(|selector| !selectors.contains(selector)));
        let container_selectors = if own.iter().all(Vec::is_empty) { Vec::new() } else { own };
        let positions = containers.len();
        Self { selectors, container_selectors, ..Self::new(kind, containers, positions) }
    }

    /// Whether the card passes all selectors of the container at this place in [`Self::containers`].
    pub fn admits(&self, container: usize, card: &Card) -> bool {
        self.selectors.iter().chain(self.selectors_of(container)).all(|it| it.admits(card))
    }

    /// Those that only the container at this place in [`Self::containers`] has.
    pub fn selectors_of(&self, container: usize) -> &[Selector] {
        self.container_selectors.get(container).map_or(&[], Vec::as_slice)
    }

    pub fn new(kind: CardType, containers: Vec<ContainerRequest>, positions: usize) -> Self {
        Self {
            kind,
            pool: None,
            containers,
            positions,
            selectors: Vec::new(),
            container_selectors: Vec::new(),
            match_attributes: Vec::new(),
            tolerations: Tolerations::default(),
            same_numa: false,
            direct_ring: false,
            idle_only: false,
            packing: None,
            fill_weights: FillWeights::default(),
            separate_cards: false,
            class: 0,
            max_partitions: u32::MAX,
            rules: None,
            labels: Strings::new(),
            details: Strings::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tolerations(pub Vec<Toleration>);

impl Eq for Tolerations {}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Eq)]
pub struct ContainerRequest {
    /// Its place among all the pod's containers, init containers first.
    pub position: usize,
    pub lifetime: Lifetime,
    /// Distinct cards, at least one.
    pub count: usize,
    pub memory: Memory,
    pub cores: u32,
    pub slots: u32,
}

impl ContainerRequest {
    /// Cards that are not sliced.
    pub fn whole(position: usize, lifetime: Lifetime, count: usize) -> Self {
        Self { position, lifetime, count, memory: Memory::MiB(0), cores: 0, slots: 1 }
    }

    /// Whether it wants all of each of its cards.
    fn is_whole(&self) -> bool {
        let is_plain = self.memory == Memory::MiB(0) && self.cores == 0;
        is_plain
            || (self.memory == Memory::Percent(100) && matches!(self.cores, 0 | Share::ALL_CORES))
    }

    /// What the container takes of a card with this capacity.
    pub fn share_of(&self, capacity: Share) -> Share {
        let memory = match self.memory {
            Memory::MiB(mib) => mib,
            // Never 0, which the container's runtime would read as "no limit".
            Memory::Percent(percent) => {
                ((u64::from(capacity.memory) * u64::from(percent) / 100) as u32).max(1)
            }
        };
        let cores = match self.cores {
            Share::ALL_CORES if capacity.cores > 0 => capacity.cores.min(Share::ALL_CORES),
            cores => cores,
        };
        Share { memory, cores, slots: self.slots }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Eq)]
pub enum Lifetime {
    /// An init container: it runs alone, beside the sidecars that started before it.
    Init,
    /// An app container or a sidecar: it runs until the pod ends.
    Lasting,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Eq)]
pub enum Memory {
    MiB(u32),
    /// From 1 to 100.
    Percent(u8),
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Packing {
    Binpack,
    Spread,
    /// The card on which what is left best suits the pods that this cluster gets.
    #[default]
    LeastWaste,
}

/// How much each dimension counts toward how full a card is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FillWeights {
    pub memory: u32,
    pub cores: u32,
    pub slots: u32,
}

impl Default for FillWeights {
    fn default() -> Self {
        Self { memory: 1, cores: 1, slots: 1 }
    }
}

/// A condition that every card of the pod must meet.
#[derive(Clone, Debug, PartialEq, Hash, Eq)]
pub enum Selector {
    /// The model contains one of `parts`, in any case; or none of them, if not `wanted`.
    Model {
        parts: Vec<String>,
        wanted: bool,
    },
    Id {
        ids: Vec<String>,
        wanted: bool,
    },
    /// One of the texts names the card's mode.
    Mode(Vec<String>),
    /// On what a DRA driver publishes about the card.
    Device(Predicate),
}

impl Selector {
    pub fn admits(&self, card: &Card) -> bool {
        match self {
            Self::Model { parts, wanted } => {
                parts.iter().any(|part| contains_in_any_case(&card.model, part)) == *wanted
            }
            Self::Id { ids, wanted } => ids.iter().any(|id| **id == *card.id) == *wanted,
            Self::Device(test) => card.device.as_ref().is_some_and(|it| test.0.admits(it)),
            Self::Mode(modes) => modes.iter().any(|text| contains_in_any_case(text, &card.mode)),
        }
    }
}

fn contains_in_any_case(text: &str, part: &str) -> bool {
    let mut windows = text.as_bytes().windows(part.len().max(1));
    windows.any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}
