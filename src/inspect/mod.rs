//! Read-only views of the engine, shared by the commands, the JSON API and the page.

pub mod explain;
mod node;
mod pending;
mod summary;

pub use node::{CardView, FaultView, LinkView, NodeView, node, nodes};
pub use pending::{asks, pending};
pub use summary::{ModelTotal, models, summary};
