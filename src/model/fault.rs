use std::sync::Arc;

use serde::Serialize;

/// Everything that one source currently says about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FaultReport {
    pub source: Arc<str>,
    /// The source knows only of NICs, so a policy may narrow it to pods that request RDMA.
    #[serde(skip)]
    pub nics_only: bool,
    /// The names of each NIC that the source watches, healthy ones included.
    #[serde(skip)]
    pub nics: Vec<Vec<String>>,
    pub faults: Vec<Fault>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::VariantNames)]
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
}

impl Fault {
    pub fn new(code: &str, level: FaultLevel, scope: FaultScope) -> Self {
        let code = if code.trim().is_empty() { "unknown" } else { code.trim() };
        Self {
            code: crate::text::printable(code).into(),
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
    pub fn new(source: &str, faults: Vec<Fault>) -> Self {
        Self { source: source.into(), nics_only: false, nics: Vec::new(), faults }
    }

    /// What stays in force when the next report cannot be read.
    pub fn outdated(mut self) -> Self {
        self.faults.push(Fault::new("unreadable", FaultLevel::SubHealth, FaultScope::Node));
        self
    }
}
