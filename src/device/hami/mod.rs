//! HAMi's plugins: the formats that all its device plugins share, and its two codecs.

mod annotations;
mod ascend;
mod config;
mod devices;
mod handshake;
mod lock;
mod nvidia;
mod pair_scores;
pub mod plugin_config;
mod register;

pub use annotations::node_packing;
pub(super) use annotations::{id_selectors, steer};
pub(super) use ascend::Ascend;
pub use config::DeviceConfig;
pub(super) use config::MetaxConfig;
pub(super) use devices::{card_id, peak_use};
pub(super) use handshake::{Handshake, missing_labels};
pub use lock::NodeLock;
pub(super) use nvidia::{Nvidia, runs_on, selectors as nvidia_selectors};
