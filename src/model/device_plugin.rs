use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smol_str::SmolStr;

/// What the core needs to know of one kind of device plugin. Its codec knows the rest.
#[derive(Debug, Default)]
pub struct DevicePlugin {
    /// Two plugins are the same if their ids are.
    pub id: SmolStr,
    pub vendor: SmolStr,
    /// What messages call its cards, such as "NVIDIA cards".
    pub cards: SmolStr,
    /// The plugin removes the node lock itself when it has served a pod.
    pub unlocks: bool,
    /// The plugin limits a container to its cards and its share of them.
    pub confines: bool,
    /// It is a DRA driver. A claim says which cards a pod has, so there is no hand-over.
    pub is_dra: bool,
}

impl DevicePlugin {
    /// A plugin that knows nothing of the node lock, and does not confine containers.
    pub fn plain(id: &str, vendor: &str, cards: &str) -> Arc<Self> {
        Arc::new(Self {
            id: id.into(),
            vendor: vendor.into(),
            cards: cards.into(),
            ..Self::default()
        })
    }

    /// A plugin that speaks HAMi's protocol.
    pub fn hami(id: &str, vendor: &str, cards: &str) -> Arc<Self> {
        let (id, vendor, cards) = (id.into(), vendor.into(), cards.into());
        Arc::new(Self { id, vendor, cards, unlocks: true, confines: true, is_dra: false })
    }

    pub fn kind(self: &Arc<Self>, variant: &str) -> CardType {
        CardType { plugin: self.clone(), variant: variant.into() }
    }
}

impl PartialEq for DevicePlugin {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for DevicePlugin {}

impl Hash for DevicePlugin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// Only a node with cards of the same type can serve a request.
#[derive(Clone, Debug, PartialEq, Hash, Eq)]
pub struct CardType {
    pub plugin: Arc<DevicePlugin>,
    /// Tells apart the chips of one plugin that cannot stand in for each other.
    pub variant: SmolStr,
}
