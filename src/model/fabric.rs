//! Where a node sits in the network between nodes.

use serde::Serialize;
use smol_str::SmolStr;

/// The groups that a node is in, widest first. A group is known by its whole path, since the
/// racks of two blocks may have the same name.
pub type Address = Vec<Domain>;

/// One group of nodes, such as a rack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Domain {
    /// In lower case.
    pub level: SmolStr,
    pub name: SmolStr,
    /// From 1 for the narrowest level.
    pub tier: u8,
    /// All groups of this level are linked directly, so wider groups say nothing of distance.
    pub dragonfly: bool,
}

impl Domain {
    /// The level that every node has: itself.
    pub const NODE: &str = "node";
    pub const SUPER_POD: &str = "superpod";
    pub const RACK: &str = "rack";
    pub const TOR: &str = "tor";

    pub fn new(level: &str, name: &str, tier: u8) -> Self {
        Self { level: level.to_lowercase().into(), name: name.into(), tier, dragonfly: false }
    }
}

/// 1 for nodes with all their groups in common, and less for each level at which they part.
pub fn closeness(a: &[Domain], b: &[Domain]) -> f32 {
    let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let direct = a.iter().position(|domain| domain.dragonfly);
    let direct = direct.filter(|_| b.iter().any(|domain| domain.dragonfly)).unwrap_or(0);
    (shared.max(direct) + 1) as f32 / (a.len().max(b.len()) + 1) as f32
}
