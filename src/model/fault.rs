use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Card, CardId, CardSet, Inventory, MAX_CARDS};
use crate::text::{numbered_cards, printable};

/// Everything that one source currently says about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FaultReport {
    pub source: Arc<str>,
    #[serde(skip)]
    pub origin: Origin,
    /// The source knows only of NICs, so a policy may narrow it to pods that request RDMA.
    #[serde(skip)]
    pub nics_only: bool,
    /// The names of each NIC that the source watches, healthy ones included.
    #[serde(skip)]
    pub nics: Vec<Vec<String>>,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A vendor's agent on the node, whose device plugin withdraws the cards that it isolates.
    Agent,
    /// A controller that repeats what the agents say, but holds back what a job is recovering from.
    Aggregate,
    /// Anything else. The device plugin may still offer the cards.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub code: Arc<str>,
    pub level: FaultLevel,
    /// In the source's own words, if it has any.
    pub description: Option<Arc<str>>,
    /// When it was first seen, in Unix seconds, if the source says.
    pub since: Option<i64>,
    /// It keeps new pods away, and those that run may stay.
    #[serde(skip)]
    pub spares_running: bool,
    #[serde(flatten)]
    pub scope: FaultScope,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    schemars::JsonSchema,
    strum::VariantNames,
)]
#[serde(rename_all = "camelCase")]
pub enum FaultLevel {
    Notice,
    SubHealth,
    Isolating,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", tag = "scope")]
pub enum FaultScope {
    Node,
    /// The node's links to other nodes, which only jobs of several pods need.
    Network,
    /// The card of this index.
    Card {
        card: u32,
    },
    /// Its link to other nodes, which only jobs of several pods need.
    CardNetwork {
        card: u32,
    },
    /// The NIC at this position in the report, and the indices of the cards known to rely on it.
    Nic {
        nic: usize,
        cards: Vec<u32>,
    },
    /// A card that has left the inventory. Its index may now be another card's.
    MissingCard {
        id: CardId,
    },
}

impl Fault {
    /// An operator has taken the cards out.
    pub const MAINTENANCE: &str = "Maintenance";
    pub const NODE_NOT_READY: &str = "NodeNotReady";

    pub fn isolating(code: &str, scope: FaultScope) -> Self {
        Self::new(code, FaultLevel::Isolating, scope)
    }

    pub fn sparing(self) -> Self {
        Self { spares_running: true, ..self }
    }

    pub fn is_maintenance(&self) -> bool {
        *self.code == *Self::MAINTENANCE
    }

    pub fn new(code: &str, level: FaultLevel, scope: FaultScope) -> Self {
        let code = if code.trim().is_empty() { "unknown" } else { code.trim() };
        Self {
            code: printable(code).into(),
            level,
            since: None,
            description: None,
            spares_running: false,
            scope,
        }
    }

    /// `level` is the source's own name for it.
    pub fn sparing_if_precaution(self, level: &str) -> Self {
        Self { spares_running: level.starts_with("PreSeparate"), ..self }
    }
}

impl FaultReport {
    pub fn new(source: &str, origin: Origin, faults: Vec<Fault>) -> Self {
        Self { source: source.into(), origin, nics_only: false, nics: Vec::new(), faults }
    }

    /// What stays in force when the next report cannot be read. It may be over, so it evicts nobody.
    pub fn outdated(mut self) -> Self {
        self.faults.push(Fault::new("unreadable", FaultLevel::SubHealth, FaultScope::Node));
        Self { faults: self.faults.into_iter().map(Fault::sparing).collect(), ..self }
    }

    pub fn is_nic_named(&self, nic: usize, name: &str) -> bool {
        self.nics.get(nic).is_some_and(|names| names.iter().any(|own| own == name))
    }

    /// The cards whose primary NIC this is. What the topology says of a card wins over `affected`.
    pub fn cards_behind(&self, nic: usize, affected: &[u32], inventory: &Inventory) -> CardSet {
        inventory.matching(|card| match card.nics.first() {
            Some(primary) => self.is_nic_named(nic, primary),
            None => affected.contains(&card.index),
        })
    }

    /// The fault's scope, in which a NIC has the cards that it really hits.
    pub fn scope_on(&self, fault: &Fault, inventory: Option<&Inventory>) -> FaultScope {
        match (&fault.scope, inventory) {
            (&FaultScope::Nic { nic, ref cards }, Some(inventory)) => {
                let hit = self.cards_behind(nic, cards, inventory).iter();
                FaultScope::Nic { nic, cards: hit.map(|at| inventory.cards()[at].index).collect() }
            }
            (scope, _) => scope.clone(),
        }
    }

    /// What the fault hits, such as `card 3`.
    pub fn place_of(&self, fault: &Fault, inventory: Option<&Inventory>) -> String {
        match self.scope_on(fault, inventory) {
            FaultScope::Node => "the node".into(),
            FaultScope::Network => "the node's network".into(),
            FaultScope::Card { card: Card::FIRST_POOLED_INDEX.. } => {
                "a card that the device plugin does not name".into()
            }
            FaultScope::Card { card } => format!("card {card}"),
            FaultScope::CardNetwork { card } => format!("the network of card {card}"),
            FaultScope::MissingCard { id } => format!("card {}", printable(&id)),
            FaultScope::Nic { nic, cards } => {
                let names = self.nics.get(nic).into_iter().flatten();
                let name = names.into_iter().find(|name| !name.is_empty());
                let name = name.map(|name| format!(" {}", printable(name))).unwrap_or_default();
                match cards.len() {
                    1.. => format!(
                        "the NIC{name} of {}",
                        numbered_cards(cards.into_iter().take(MAX_CARDS))
                    ),
                    _ if name.is_empty() => "a NIC".into(),
                    _ => format!("the NIC{name}"),
                }
            }
        }
    }

    /// Such as `fault XID79 on card 3 (it has fallen off the bus)`.
    pub fn describe(&self, fault: &Fault, inventory: Option<&Inventory>) -> String {
        let what = match fault.is_maintenance() {
            true => "maintenance".into(),
            false => format!("fault {}", fault.code),
        };
        let words = fault.description.as_ref().map(|words| format!(" ({words})"));
        format!("{what} on {}{}", self.place_of(fault, inventory), words.unwrap_or_default())
    }
}
