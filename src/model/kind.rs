use std::hash::{Hash, Hasher};

use smol_str::SmolStr;

/// One device plugin's way of offering cards and being told whom to give them to.
#[derive(Debug)]
pub struct Contract {
    pub vendor: &'static str,
    /// What it offers, in a message.
    pub cards: &'static str,
    /// The plugin removes the node lock itself when it has served a pod.
    pub plugin_unlocks: bool,
}

/// Each contract is a `static`.
impl PartialEq for Contract {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Contract {}

impl Hash for Contract {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.cards.hash(state);
    }
}

/// A request is only ever served by an inventory of its own kind.
#[derive(Clone, Debug, PartialEq, Hash, Eq)]
pub struct Kind {
    pub contract: &'static Contract,
    /// Tells apart the chips of one contract that cannot stand in for each other.
    pub variant: SmolStr,
}

impl Contract {
    pub fn kind(&'static self, variant: &str) -> Kind {
        Kind { contract: self, variant: variant.into() }
    }
}
