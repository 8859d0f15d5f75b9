//! A node: its cards, who has what of them, and what is wrong.

use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use crate::engine::Engine;
use crate::ledger::{Hold, NodeInfo};
use crate::model::{
    Address, Card, CardId, CardSet, ClosedReason, Fault, FaultReport, Grant, HostShare, Node,
    NodeName, PodRef, Share, Usage,
};
use crate::placement::availability::{self, Condition};
use crate::policy::{Action, Policies};
use crate::text::line;

#[derive(Serialize)]
pub struct NodeView {
    pub name: NodeName,
    pub vendor: Option<SmolStr>,
    pub closed: Option<&'static str>,
    /// Why it is closed, or what is wrong with its data.
    pub trouble: Option<String>,
    pub cordoned: bool,
    pub groups: Address,
    allocatable: HostShare,
    requested: HostShare,
    pub cards: Vec<CardView>,
    holds: Vec<HoldView>,
    pub faults: Vec<ReportView>,
    /// Only where one node is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Vec<LinkView>>,
}

#[derive(Serialize)]
pub struct ReportView {
    pub source: Arc<str>,
    pub faults: Vec<FaultView>,
}

#[derive(Serialize)]
pub struct FaultView {
    #[serde(flatten)]
    pub fault: Fault,
    /// What it hits, in words.
    pub place: String,
    /// What the default policy does about it.
    pub action: Action,
    /// All of that in one sentence.
    pub summary: String,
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
    path: String,
    /// The same path, as the cards' vendor calls it.
    pub name: String,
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
    let cluster = engine.view();
    let mut nodes: Vec<_> =
        cluster.ledger.nodes().map(|info| view(info, &cluster.policies)).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}

pub fn node(engine: &Engine, name: &str) -> Option<NodeView> {
    let cluster = engine.view();
    cluster.ledger.node(name).map(|info| {
        let cards = cards_of(info);
        let pairs = info.to_ref().links.matrix().pairs();
        let links = pairs.filter_map(|(a, b, link)| {
            let (a, b) = (cards.get(a)?, cards.get(b)?);
            let link = LinkView {
                a: a.index,
                b: b.index,
                path: link.to_string(),
                name: link.name(vendor_of(info)),
                lanes: link.lanes(),
            };
            (a.pool.is_none() && b.pool.is_none()).then_some(link)
        });
        NodeView { links: Some(links.collect()), ..view(info, &cluster.policies) }
    })
}

pub(super) fn cards_of(info: &NodeInfo) -> &[Card] {
    info.inventory().map_or(&[], |inventory| inventory.cards())
}

pub(super) fn vendor_of(info: &NodeInfo) -> &str {
    info.inventory().map_or("", |inventory| &inventory.kind().plugin.vendor)
}

pub(super) fn is_cordoned(info: &NodeInfo) -> bool {
    info.node.as_ref().is_some_and(Node::is_cordoned)
}

pub(super) fn is_down(info: &NodeInfo) -> bool {
    info.node.as_ref().is_some_and(Node::is_down)
}

/// Of each card, in order.
pub(super) fn healths<'a>(
    info: &'a NodeInfo,
    policies: &Policies,
) -> impl Iterator<Item = Health> + use<'a> {
    let Condition { isolated, degraded } = availability::condition(info.to_ref(), policies);
    cards_of(info).iter().enumerate().map(move |(position, card)| match CardSet::only(position) {
        only if is_down(info) || card.outage.is_some() || isolated.meets(only) => {
            Health::Unavailable
        }
        only if degraded.meets(only) => Health::Degraded,
        _ => Health::Healthy,
    })
}

/// Why the node is closed and the details, as far as there are any.
pub(super) fn trouble(info: &NodeInfo) -> Option<String> {
    let down =
        (is_down(info) && info.inventory().is_some()).then(|| "the node is not ready".to_owned());
    let closed = info.closed.map(|closed| closed.sentence().to_string());
    let parts = [down, closed, info.trouble().map(|(_, details)| details)];
    parts.into_iter().flatten().reduce(|first, details| format!("{first}: {details}"))
}

fn view(info: &NodeInfo, policies: &Policies) -> NodeView {
    let mut holds: Vec<&Hold> = info.holds.iter().filter(|hold| hold.has_cards()).collect();
    holds.sort_by_key(|hold| &hold.pod);
    let promised = info.promised();
    let cards = cards_of(info).iter().zip(&promised.cards).zip(healths(info, policies));
    let cards = cards.zip(slices(info, &holds)).map(|(((card, load), health), pods)| CardView {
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
        |grant: &&Grant| info.inventory().is_some_and(|cards| cards.card(&grant.card).is_some());
    let hold_view = |hold: &&Hold| HoldView {
        pod: hold.pod.clone(),
        stage: hold.stage.name(),
        cards: hold.grants.iter().filter(is_here).cloned().collect(),
    };
    NodeView {
        name: info.name.clone(),
        vendor: info.inventory().map(|inventory| inventory.kind().plugin.vendor.clone()),
        closed: info.closed.map(ClosedReason::name),
        trouble: trouble(info),
        cordoned: is_cordoned(info),
        groups: info.to_ref().address.to_vec(),
        allocatable: info.to_ref().allocatable,
        requested: info.promised().host,
        cards: cards.collect(),
        holds: holds.iter().map(hold_view).collect(),
        faults: info.faults.iter().map(|report| report_view(report, info, policies)).collect(),
        links: None,
    }
}

fn report_view(report: &FaultReport, info: &NodeInfo, policies: &Policies) -> ReportView {
    let view = |fault: &Fault| {
        let action = policies.get(None).map(|it| it.faults.action(fault)).unwrap_or_default();
        let effect = match action {
            Action::Isolate if fault.is_maintenance() && !fault.spares_running => {
                "new pods are kept away, and running pods are drained"
            }
            Action::Isolate => "new pods are kept away",
            Action::Avoid => "new pods go elsewhere if they can",
            Action::Ignore => "the policy ignores it",
        };
        let what = report.describe(fault, info.inventory());
        FaultView {
            fault: Fault { scope: report.scope_on(fault, info.inventory()), ..fault.clone() },
            place: report.place_of(fault, info.inventory()),
            action,
            summary: format!("{} reports {what}; {effect}", line(&report.source)),
        }
    };
    ReportView { source: report.source.clone(), faults: report.faults.iter().map(view).collect() }
}

/// By card. The units of a pool are dealt out in order, since nobody says who has which.
fn slices(info: &NodeInfo, holds: &[&Hold]) -> Vec<Vec<Slice>> {
    let mut slices: Vec<Vec<Slice>> = cards_of(info).iter().map(|_| Vec::new()).collect();
    let mut dealt = Usage::tally(info.inventory(), []);
    for (hold, grant) in
        holds.iter().flat_map(|hold| hold.grants.iter().map(move |grant| (hold, grant)))
    {
        if let Some(card) =
            info.inventory().and_then(|cards| cards.locate(&grant.card, &dealt.cards))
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
