//! Every way to cut a card beyond slices, and the vendors that are declared as data.

mod declared;
mod mig;
mod replicas;
pub mod vgpu;

pub use mig::REASON;
