//! HAMi's plugins: the formats that all its device plugins share, and the codecs of those that need code.

mod annotations;
mod ascend;
mod cambricon;
mod config;
pub(super) mod devices;
mod handshake;
mod lock;
mod mig;
mod nvidia;
mod pair_scores;
pub mod plugin_config;
pub(super) mod register;

pub use annotations::node_packing;
pub(super) use annotations::{go_bool, id_selectors, selector, steer};
pub(super) use ascend::Ascend;
pub(super) use cambricon::Cambricon;
pub use config::DeviceConfig;
pub(super) use config::{MetaxConfig, VendorConfig};
pub(super) use devices::{card_id, peak_use};
pub(super) use handshake::{Handshake, missing_labels};
pub use lock::NodeLock;
pub(super) use nvidia::{Nvidia, runs_on, selectors as nvidia_selectors};

/// Whether hami-scheduler would give these cards out with no regard to what we have promised.
pub fn scheduler_serves(cards: &crate::model::Inventory) -> bool {
    let plugin = &cards.kind().plugin;
    (plugin.confines && *plugin != *super::volcano_vgpu::PLUGIN)
        || (plugin.vendor == super::hardware::METAX && !plugin.is_dra)
}
