//! Plays kube-scheduler and the watches for the server's own engine.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

use super::Placer;
use super::fleet::{Fleet, Spot};
use super::trace::Shape;
use crate::engine::{Engine, NormalizedScore};
use crate::ledger::{Departure, Trials};
use crate::model::{
    Admission, BoundPod, Card, CardRequest, CardSet, ContainerRequest, DevicePlugin, Grant,
    HostShare, Inventory, Lifetime, Link, LinkMatrix, Memory, Node, PodRef, Record, Request,
    Selector, Share, WHOLE,
};
use crate::policy::Policies;

pub static PLUGIN: LazyLock<Arc<DevicePlugin>> =
    LazyLock::new(|| DevicePlugin::hami("trace", "trace", "cards"));

/// A thousandth of a card stands for a MiB. Traces know no cores and no slots.
const CAPACITY: Share = Share { memory: WHOLE as u32, cores: 0, slots: u32::MAX };

/// The engine with a fleet's nodes.
pub struct Cluster {
    pub engine: Engine,
    /// Each node's position, as its name.
    names: Vec<String>,
}

pub struct Driver<'a> {
    cluster: Cluster,
    shapes: &'a [Shape],
    requests: Vec<Request>,
    scores_cardless: bool,
}

impl Cluster {
    pub fn new(fleet: &Fleet, policies: &Policies) -> Self {
        let mut nodes = Vec::new();
        for (position, machine) in fleet.nodes.iter().map(|node| &node.machine).enumerate() {
            let model: Arc<str> = exactly(&machine.model).into();
            let card = |index: u32| Card {
                id: index.to_string().into(),
                index,
                model: model.clone(),
                capacity: CAPACITY,
                ..Card::default()
            };
            let inventory =
                Inventory::new(PLUGIN.kind(""), (0..machine.cards as u32).map(card).collect())
                    .ok()
                    .filter(|_| machine.cards > 0);
            let link = |a, b| {
                if fleet.island(position, a) == fleet.island(position, b) {
                    Link::direct(1)
                } else {
                    Link::CROSS_NUMA
                }
            };
            let node = Node {
                allocatable: host(machine.cpu, machine.memory),
                inventory,
                ..Node::default()
            };
            nodes.push((node, LinkMatrix::from_fn(machine.cards, link)));
        }
        Self::of_nodes(nodes, policies)
    }

    pub fn of_nodes(nodes: Vec<(Node, LinkMatrix)>, policies: &Policies) -> Self {
        let engine = Engine::default();
        engine.set_policies(policies.clone());
        let names: Vec<String> = (0..nodes.len()).map(|node| node.to_string()).collect();
        for (name, (node, links)) in names.iter().zip(nodes) {
            engine.set_node(&name.as_str().into(), node, links, None);
        }
        engine.set_ready(true);
        Self { engine, names }
    }

    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    /// Filters, scores and binds a pod with cards.
    pub fn schedule(&self, pod: &PodRef, request: &Request, offered: &[&str]) -> Option<Spot> {
        let (node, grants) = self.with_cards(pod, request, offered)?;
        Some(self.set_bound(pod, request, node, grants))
    }

    fn set_bound(&self, pod: &PodRef, request: &Request, node: usize, grants: Vec<Grant>) -> Spot {
        let cards: CardSet = grants.iter().filter_map(|grant| grant.card.parse().ok()).collect();
        let bound = BoundPod {
            pod: pod.clone(),
            node: self.names[node].as_str().into(),
            host: request.host,
            scalars: Default::default(),
            records: vec![(PLUGIN.clone(), Record::Holds(grants))],
            card_type: None,
            scopes: Default::default(),
            priority: 0,
            reported: false,
            admission: Admission::Admitted,
            lifecycle: Default::default(),
        };
        let movable = || request.membership.is_movable.then(|| request.clone());
        self.engine.set_bound(bound, request.membership.clone(), movable);
        Spot { node, cards }
    }

    fn with_cards(
        &self,
        pod: &PodRef,
        request: &Request,
        offered: &[&str],
    ) -> Option<(usize, Vec<Grant>)> {
        let refusals = self.engine.filter(pod, request, offered).ok()?;
        let fitting: Vec<&str> = offered
            .iter()
            .zip(&refusals)
            .filter(|(_, refusal)| refusal.is_none())
            .map(|(&node, _)| node)
            .collect();
        let winner = match fitting.len() {
            0 | 1 => 0,
            _ => self
                .engine
                .prioritize(pod, request, &fitting)
                .ok()?
                .iter()
                .position(|score| *score == NormalizedScore::Winner)?,
        };
        let assumed =
            self.engine.assume(pod, request, fitting.get(winner)?, Trials::Ignored).ok()?;
        Some((
            assumed.node.parse().ok()?,
            self.engine.pre_bind(&assumed, request).ok()?.assignment.concat(),
        ))
    }
}

impl<'a> Driver<'a> {
    pub fn new(
        fleet: &Fleet,
        shapes: &'a [Shape],
        policies: &Policies,
        policy: &str,
        scores_cardless: bool,
    ) -> Self {
        let requests = shapes.iter().map(|shape| request(shape, policy)).collect();
        Self { cluster: Cluster::new(fleet, policies), shapes, requests, scores_cardless }
    }

    /// Our points outweigh the scheduler's own, which choose among equals.
    fn without_cards(&self, shape: usize, offered: &[&str], fleet: &Fleet) -> Option<usize> {
        let scores = self
            .scores_cardless
            .then(|| self.cluster.engine.prioritize_without_cards(&self.requests[shape], offered))
            .flatten();
        let best = (0..offered.len()).filter(|&at| {
            scores.as_ref().is_none_or(|scores| scores[at] == NormalizedScore::Winner)
        });
        let nodes = best.filter_map(|at| offered[at].parse::<usize>().ok());
        nodes.min_by_key(|&node| Reverse(fleet.nodes[node].stock_score(&self.shapes[shape])))
    }
}

impl Placer for Driver<'_> {
    fn place(&mut self, id: usize, shape: usize, fleet: &Fleet) -> Option<Spot> {
        let (request, uid): (_, Arc<str>) = (&self.requests[shape], id.to_string().into());
        let pod = PodRef { namespace: uid.clone(), name: uid.clone(), uid };
        let offered = fleet
            .nodes
            .iter()
            .zip(&self.cluster.names)
            .filter(|(node, _)| node.has_host_room(&self.shapes[shape]));
        let offered: Vec<&str> = offered.map(|(_, name)| name.as_str()).collect();
        let spot = match request.cards.is_empty() {
            true => (self.without_cards(shape, &offered, fleet))
                .map(|node| self.cluster.set_bound(&pod, request, node, Vec::new())),
            false => self.cluster.schedule(&pod, request, &offered),
        };
        if spot.is_none() {
            self.remove(id);
        }
        spot
    }

    fn remove(&mut self, id: usize) {
        self.cluster.engine.remove_pod(&id.to_string().into(), Departure::Ended);
    }
}

pub fn request(shape: &Shape, policy: &str) -> Request {
    let container = ContainerRequest {
        memory: Memory::MiB(shape.share),
        ..ContainerRequest::whole(0, Lifetime::Lasting, shape.cards)
    };
    let parts: Vec<String> = shape.models.iter().map(|model| exactly(model)).collect();
    let selectors = (!parts.is_empty())
        .then_some(Selector::Model { parts, wanted: true })
        .into_iter()
        .collect();
    let alternative =
        CardRequest { selectors, ..CardRequest::new(PLUGIN.kind(""), vec![container], 1) };
    let cards = (shape.cards > 0).then_some(alternative).into_iter().collect();
    Request {
        cards,
        host: host(shape.cpu, shape.memory),
        policy: Some(policy.into()),
        ..Request::default()
    }
}

/// Selectors match parts of names, but A10 must not match A100.
fn exactly(model: &str) -> String {
    format!("<{model}>")
}

fn host(cpu: u32, mebibytes: u32) -> HostShare {
    HostShare { cpu_milli: cpu.into(), memory_bytes: u64::from(mebibytes) << 20 }
}
