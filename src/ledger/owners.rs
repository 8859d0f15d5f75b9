use imbl::HashMap;

use super::Owner;
use crate::model::NodeName;

/// The node of each owner's hold. Ranks come and go by the hundred, so they have a small map of
/// their own, of which a write copies less.
#[derive(Clone, Default)]
pub(super) struct NodeOfOwner([HashMap<Owner, NodeName>; 2]);

impl NodeOfOwner {
    pub fn get(&self, owner: &Owner) -> Option<&NodeName> {
        self.0[part(owner)].get(owner)
    }

    pub fn insert(&mut self, owner: Owner, node: NodeName) {
        self.0[part(&owner)].insert(owner, node);
    }

    pub fn remove(&mut self, owner: &Owner) -> Option<NodeName> {
        self.0[part(owner)].remove(owner)
    }
}

fn part(owner: &Owner) -> usize {
    matches!(owner, Owner::Rank(_)).into()
}
