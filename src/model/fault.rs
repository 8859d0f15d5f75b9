use std::sync::Arc;

use serde::Serialize;

/// Everything that one source currently says about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FaultReport {
    pub source: &'static str,
    /// The source knows only of NICs, so a policy may narrow it to pods that request RDMA.
    #[serde(skip)]
    pub nics_only: bool,
    /// How many NICs the source watches, healthy ones included.
    pub nics: usize,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub code: Arc<str>,
    pub level: FaultLevel,
    #[serde(flatten)]
    pub scope: FaultScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    /// The NIC at this position in the report, and the indices of the cards known to rely on it.
    Nic {
        nic: usize,
        cards: Vec<u32>,
    },
}

impl FaultReport {
    /// What stays in force when the next report cannot be read.
    pub fn outdated(mut self) -> Self {
        self.faults.push(Fault {
            code: "unreadable".into(),
            level: FaultLevel::SubHealth,
            scope: FaultScope::Node,
        });
        self
    }
}
