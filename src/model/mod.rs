//! The vocabulary that every other layer shares. It knows nothing of Kubernetes or of any vendor.

mod assignment;
mod card;
mod card_set;
mod fault;
mod link;
mod node;
mod pod;
mod refusal;
mod request;
mod usage;

pub use assignment::{Assignment, Grant, footprint, widen};
pub use card::{Card, CardId, Inventory, Kind, Outage, Share};
pub use card_set::{CardSet, MAX_CARDS};
pub use fault::{Fault, FaultLevel, FaultReport, FaultScope};
pub use link::{Link, LinkMatrix};
pub use node::{Closure, HostShare, Node, NodeName};
pub use pod::{BoundPod, PodRef, Record, Uid};
pub use refusal::{Reason, Refusal};
pub use request::{
    CardRequest, ContainerRequest, FillWeights, Lifetime, Memory, Packing, Request, Selector,
};
pub use usage::{Load, Usage};
