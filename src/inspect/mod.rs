//! Read-only views of the engine, shared by the commands, the JSON API and the page.

pub mod explain;
mod held;
mod jobs;
mod node;
mod pending;
mod search;
mod summary;
mod usage;
mod without_pods;

pub use jobs::jobs;
pub use node::{CardView, LinkView, NodeView, node, nodes};
pub use pending::{asks, pending};
pub use search::search;
pub use summary::{ModelTotal, models, summary};
pub use usage::{NamespaceUsage, cards_by_model, namespaces};
pub use without_pods::without_pods;
