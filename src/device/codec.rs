//! What the codec of a device plugin must be able to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use smol_str::SmolStr;

use super::{Amendment, DeviceInfo, amounts};
use crate::k8s::objects::{Node, Object, Pod, Strings};
use crate::model::{
    Advertised, Card, CardRequest, CardType, ClosedReason, Decision, DevicePlugin, Grant,
    Inventory, Link, LinkMatrix, PodRef, Sharing,
};
use crate::text::comma_list;

/// Each reader answers `None` for an object that is not its own. Several codecs may read one
/// pod, since plugins share resource names; the node decides which of them counts.
pub trait Codec: Send + Sync {
    fn plugin(&self) -> &Arc<DevicePlugin>;

    fn inventory(&self, data: NodeData) -> Option<Result<Registration, String>>;

    fn request(&self, pod: &Pod) -> Option<ParsedRequest>;

    /// What a bound pod holds.
    fn record(&self, pod: &Pod) -> Option<Result<Recorded, String>>;

    /// The annotations that hand the decision to the plugin.
    fn hand_over(&self, order: &Allocation) -> Strings;

    /// An annotation to take from the node's earlier pods that are still Pending, because the
    /// plugin could otherwise take one of them for this pod.
    fn misleading_annotation(&self, _order: &Allocation) -> Option<&'static str> {
        None
    }

    /// Completes a pod that is being created, or says why it cannot be.
    fn amend(&self, _amendment: &mut Amendment) -> Result<(), String> {
        Ok(())
    }

    fn slice_resources(&self) -> Vec<SliceResources> {
        Vec::new()
    }

    /// Compares a bound pod's record with what the plugin says that it did.
    fn audit(&self, _pod: &Pod, _inventory: &Inventory) -> Option<Flaw> {
        None
    }
}

pub enum Flaw {
    /// Its node does not have this card.
    LostCard(String),
    OtherCards {
        recorded: String,
        real: String,
    },
    /// The annotation from which its job's rank table is built, and what is wrong with it.
    RankTable {
        key: String,
        why: String,
        is_needed: bool,
    },
}

/// The resources that measure a slice of one kind of card.
pub struct SliceResources {
    pub kind: CardType,
    /// With the MiB in its unit.
    pub memory: (String, u32),
    pub cores: String,
}

#[derive(Clone, Copy)]
pub struct NodeData<'a> {
    pub node: &'a Node,
    pub device_info: Option<&'a DeviceInfo>,
}

/// A node's whole amount of each resource that pods request and its plugin does not advertise.
pub type Totals = BTreeMap<String, u64>;

/// The node annotation that lists the totals that are ours to withdraw.
pub const PUBLISHED: &str = "toposched.io/published-capacity";

/// What a device plugin has published about its node.
pub struct Registration {
    pub inventory: Inventory,
    pub links: LinkMatrix,
    /// The plugin has published the links.
    pub measured: bool,
    pub totals: Totals,
    pub closed: Option<ClosedReason>,
    /// What closed the node, or a flaw that does not stop placement.
    pub data_error: Option<String>,
}

impl Registration {
    /// With links that follow the cards' NUMA ids.
    pub fn new(inventory: Inventory) -> Self {
        let cards = inventory.cards();
        let links = LinkMatrix::from_fn(cards.len(), |a, b| Link::by_numa(&cards[a], &cards[b]));
        Self {
            inventory,
            links,
            measured: false,
            totals: Totals::new(),
            closed: None,
            data_error: None,
        }
    }

    /// Publishes the sum over all cards. Sick cards count too: their pods still do, and Volcano
    /// drops a node that seems overfull.
    pub fn total(&mut self, resource: &str, amount: impl Fn(&Card) -> u64, unit: u32) {
        let total = self.inventory.cards().iter().map(amount).sum::<u64>() / u64::from(unit.max(1));
        if total > 0 && resource.contains('/') {
            self.totals.insert(resource.into(), total);
        }
    }

    /// As [`Self::total`], for a resource that some versions of the plugin advertise themselves.
    pub fn total_unless_offered(
        &mut self,
        node: &Node,
        resource: &str,
        amount: impl Fn(&Card) -> u64,
        unit: u32,
    ) {
        let mut ours = comma_list(node.annotation(PUBLISHED).unwrap_or_default());
        if node.offer(resource).is_none() || ours.any(|it| it == resource) {
            self.total(resource, amount, unit);
        }
    }

    /// Notes how many slots the kubelet offers, and closes the node if the kubelet has lost the
    /// plugin while the registration lingers.
    pub fn require_offer(&mut self, node: &Node, resource: &str) {
        self.require(node, Advertised { resource: resource.into(), in_cores: false, limit: None });
    }

    /// As [`Self::require_offer`], where the resource counts cores.
    pub fn require_offer_of_cores(&mut self, node: &Node, resource: &str) {
        self.require(node, Advertised { resource: resource.into(), in_cores: true, limit: None });
    }

    fn require(&mut self, node: &Node, advertised: Advertised) {
        // A node that was written by hand need not have a kubelet's figures at all.
        let offered = node.offer(&advertised.resource).or(node.offer("pods").map(|_| 0));
        let named = self.inventory.of_pool(None);
        if offered == Some(0) && self.inventory.in_service().meets(named) {
            let why = format!("the kubelet reports an allocatable {} of 0", advertised.resource);
            self.close(ClosedReason::PluginDown, why);
        }
        let units = |card: usize| advertised.units(self.inventory.cards()[card].capacity);
        let limit = offered.filter(|&offered| offered < named.iter().map(units).sum());
        self.inventory.advertised = Some(Advertised { limit, ..advertised });
    }

    pub fn close(&mut self, closed: ClosedReason, why: String) {
        (self.closed, self.data_error) = (Some(closed), Some(why));
    }
}

/// What a pod asks of one plugin.
pub struct ParsedRequest {
    /// The name of the count that it requests.
    pub resource: String,
    /// The ways to serve it, best first; or why this plugin cannot.
    pub alternatives: Result<Vec<CardRequest>, String>,
}

impl ParsedRequest {
    /// For a count that comes with `extras`, such as memory, which mean nothing without it.
    pub fn of_slices(
        pod: &Pod,
        count: &str,
        extras: &[&str],
        alternative: impl FnOnce() -> Result<CardRequest, String>,
    ) -> Option<Self> {
        match amounts::require_count(pod, count, extras) {
            Err(why) => Some(Self::one(count, Err(why))),
            Ok(()) => amounts::pod_asks(pod, count).then(|| Self::one(count, alternative())),
        }
    }

    pub fn one(resource: &str, alternative: Result<CardRequest, String>) -> Self {
        Self {
            resource: resource.into(),
            alternatives: alternative.map(|alternative| vec![alternative]),
        }
    }
}

#[derive(Default)]
pub struct Recorded {
    pub grants: Vec<Grant>,
    /// For metrics, each grant with its container's position. Empty if all are the first one's.
    pub by_container: Vec<(usize, Grant)>,
    /// See [`CardType::variant`]. Only a plugin with quotas needs to set it.
    pub variant: SmolStr,
    /// The grants are the plugin's own report.
    pub reported: bool,
    pub answer: Answer,
    /// Labels that the vendor's tools need and the pod lacks.
    pub missing_labels: Strings,
    /// They were held back while the plugin served the pod.
    pub is_labelled_late: bool,
}

/// What the plugin has said of a pod in its annotations.
#[derive(Clone, Copy, Default)]
pub enum Answer {
    /// It has served every container, or has no part in the hand-over.
    #[default]
    Served,
    Failed,
    /// The pod was bound at `since`, and `left` of its containers with cards are not served yet.
    Unserved {
        since: Timestamp,
        served: usize,
        left: usize,
    },
}

impl Answer {
    /// For a plugin that serves a pod in one call.
    pub fn unless(is_served: bool, since: Timestamp) -> Self {
        if is_served { Self::Served } else { Self::Unserved { since, served: 0, left: 1 } }
    }
}

impl Recorded {
    pub fn shared(mut self, sharing: Sharing) -> Self {
        self.grants.iter_mut().for_each(|grant| grant.sharing = sharing);
        self
    }
}

/// A decision, ready to be written.
pub struct Allocation<'a> {
    pub decision: &'a Decision,
    pub pod: &'a PodRef,
    pub node: &'a str,
    pub now: Timestamp,
}

impl Allocation<'_> {
    /// Every container's grants, each with its card.
    pub fn cards(&self) -> impl Iterator<Item = (&Grant, &Card)> {
        let cards = self.decision.inventory.cards();
        let grants = self.decision.assignment.iter().flatten();
        grants.filter_map(|grant| Some((grant, cards.iter().find(|card| card.id == grant.card)?)))
    }

    /// One list for each of the pod's containers, empty for those without cards.
    pub fn by_position(&self) -> Vec<&[Grant]> {
        let Decision { request, assignment, .. } = self.decision;
        let mut lists = vec![&[][..]; request.positions];
        for (container, grants) in request.containers.iter().zip(assignment) {
            lists[container.position] = grants;
        }
        lists
    }
}

/// For a stamp in Unix nanoseconds that cannot be read, the wait is counted from now.
pub fn nanosecond_stamp(text: Option<&str>) -> Timestamp {
    let nanoseconds = text.and_then(|text| text.parse::<i64>().ok());
    nanoseconds.and_then(|at| Timestamp::from_nanosecond(at.into()).ok()).unwrap_or(Timestamp::MAX)
}
