//! A node: its cards, who has what of them, and what is wrong.

use std::sync::Arc;

use serde::Serialize;

use crate::engine::Engine;
use crate::ledger::{Hold, NodeState};
use crate::model::{
    Address, Card, CardId, CardSet, Closure, FaultReport, Grant, HostShare, Node, NodeName, PodRef,
    Share, Usage,
};
use crate::placement::census::{self, Condition};
use crate::policy::Policies;

#[derive(Serialize)]
pub struct NodeView {
    pub name: NodeName,
    pub vendor: Option<&'static str>,
    pub closed: Option<&'static str>,
    /// Why it is closed, or what is wrong with its data.
    pub trouble: Option<String>,
    pub cordoned: bool,
    pub groups: Address,
    allocatable: HostShare,
    requested: HostShare,
    pub cards: Vec<CardView>,
    holds: Vec<HoldView>,
    pub faults: Vec<FaultReport>,
    /// Only where one node is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Vec<LinkView>>,
}

#[derive(Serialize)]
pub struct CardView {
    pub id: CardId,
    /// Its number in the vendor's tools; from 1000 for a card that the plugin picks.
    pub index: u32,
    pub pool: Option<Arc<str>>,
    pub model: Arc<str>,
    numa: i32,
    pub outage: Option<String>,
    pub health: Health,
    pub capacity: Share,
    pub used: Share,
    pub pods: Vec<Slice>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Healthy,
    Degraded,
    /// It takes no new pods.
    Unavailable,
}

#[derive(Serialize)]
pub struct Slice {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub stage: &'static str,
    #[serde(flatten)]
    pub share: Share,
}

#[derive(Serialize)]
struct HoldView {
    #[serde(flatten)]
    pod: PodRef,
    stage: &'static str,
    cards: Vec<Grant>,
}

/// `a` and `b` are card indices.
#[derive(Serialize)]
pub struct LinkView {
    pub a: u32,
    pub b: u32,
    pub path: String,
    /// 0 for a path over PCIe.
    pub lanes: u16,
}

impl NodeView {
    /// Leaves the amounts as they are.
    pub fn name_only(&mut self, namespace: &str) {
        self.holds.retain(|hold| *hold.pod.namespace == *namespace);
        self.cards.iter_mut().for_each(|card| card.pods.retain(|pod| *pod.namespace == *namespace));
    }
}

pub fn nodes(engine: &Engine) -> Vec<NodeView> {
    let (policies, mut nodes) = (engine.policies(), Vec::new());
    engine.ledger.for_each_node(|name, state| nodes.push(view(name, state, &policies)));
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}

pub fn node(engine: &Engine, name: &str) -> Option<NodeView> {
    engine.ledger.read(name, |state| {
        let cards = cards_of(state);
        let pairs = state.host().links.matrix().pairs();
        let links = pairs.filter_map(|(a, b, link)| {
            let (a, b) = (cards.get(a)?, cards.get(b)?);
            let link =
                LinkView { a: a.index, b: b.index, path: link.to_string(), lanes: link.lanes() };
            (a.pool.is_none() && b.pool.is_none()).then_some(link)
        });
        NodeView { links: Some(links.collect()), ..view(name, state, &engine.policies()) }
    })
}

pub(super) fn cards_of(state: &NodeState) -> &[Card] {
    state.inventory().map_or(&[], |inventory| inventory.cards())
}

pub(super) fn is_cordoned(state: &NodeState) -> bool {
    state.node.as_ref().is_some_and(Node::is_cordoned)
}

pub(super) fn is_down(state: &NodeState) -> bool {
    state.node.as_ref().is_some_and(Node::is_down)
}

/// Of each card, in order.
pub(super) fn healths<'a>(
    state: &'a NodeState,
    policies: &Policies,
) -> impl Iterator<Item = Health> + use<'a> {
    let Condition { isolated, degraded } = census::condition(state.host(), policies);
    cards_of(state).iter().enumerate().map(move |(position, card)| match CardSet::only(position) {
        only if is_down(state) || card.outage.is_some() || isolated.meets(only) => {
            Health::Unavailable
        }
        only if degraded.meets(only) => Health::Degraded,
        _ => Health::Healthy,
    })
}

/// Why the node is closed and the details, as far as there are any.
pub(super) fn trouble(state: &NodeState) -> Option<String> {
    let down =
        (is_down(state) && state.inventory().is_some()).then(|| "node is not ready".to_owned());
    let closure = state.closure.map(|closure| closure.to_string());
    let parts = [down, closure, state.trouble().map(|(_, details)| details)];
    parts.into_iter().flatten().reduce(|first, details| format!("{first}: {details}"))
}

fn view(name: &str, state: &NodeState, policies: &Policies) -> NodeView {
    let mut holds: Vec<&Hold> = state.holds.iter().filter(|hold| hold.has_cards()).collect();
    holds.sort_by_key(|hold| &hold.pod);
    let promised = state.promised();
    let cards = cards_of(state).iter().zip(&promised.cards).zip(healths(state, policies));
    let cards = cards.zip(slices(state, &holds)).map(|(((card, load), health), pods)| CardView {
        id: card.id.clone(),
        index: card.index,
        pool: card.pool.clone(),
        model: card.model.clone(),
        numa: card.numa,
        outage: card.outage.map(|outage| outage.to_string()),
        health,
        capacity: load.capacity,
        used: load.used,
        pods,
    });
    let is_here =
        |grant: &&Grant| state.inventory().is_some_and(|cards| cards.card(&grant.card).is_some());
    let hold_view = |hold: &&Hold| HoldView {
        pod: hold.pod.clone(),
        stage: hold.stage.name(),
        cards: hold.grants.iter().filter(is_here).cloned().collect(),
    };
    NodeView {
        name: name.into(),
        vendor: state.inventory().map(|inventory| inventory.kind().contract.vendor),
        closed: state.closure.map(Closure::name),
        trouble: trouble(state),
        cordoned: is_cordoned(state),
        groups: state.host().address.to_vec(),
        allocatable: state.host().allocatable,
        requested: state.usage.host,
        cards: cards.collect(),
        holds: holds.iter().map(hold_view).collect(),
        faults: state.faults.clone(),
        links: None,
    }
}

/// By card. The units of a pool are dealt out in order, since nobody says who has which.
fn slices(state: &NodeState, holds: &[&Hold]) -> Vec<Vec<Slice>> {
    let mut slices: Vec<Vec<Slice>> = cards_of(state).iter().map(|_| Vec::new()).collect();
    let mut dealt = Usage::tally(state.inventory(), []);
    for (hold, grant) in
        holds.iter().flat_map(|hold| hold.grants.iter().map(move |grant| (hold, grant)))
    {
        if let Some(card) =
            state.inventory().and_then(|cards| cards.locate(&grant.card, &dealt.cards))
        {
            dealt.take(card, grant.share, grant.sharing);
            let PodRef { namespace, name, .. } = hold.pod.clone();
            slices[card].push(Slice {
                namespace,
                name,
                stage: hold.stage.name(),
                share: grant.share,
            });
        }
    }
    slices
}
