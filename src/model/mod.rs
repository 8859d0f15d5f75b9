//! The vocabulary that every other layer shares. It knows nothing of Kubernetes or of any vendor.

mod assignment;
mod card;
mod card_set;
mod fabric;
mod fault;
mod gang;
mod inventory;
mod kind;
mod link;
mod node;
mod pod;
mod queue;
mod quota;
mod refusal;
mod request;
mod rules;
mod usage;

use std::collections::BTreeMap;

pub use assignment::{Assignment, Decision, Grant, footprint, widen};
pub use card::{Card, CardId, Outage, Share, Sharing};
pub use card_set::{CardSet, MAX_CARDS};
pub use fabric::{Address, Domain, closeness};
pub use fault::{Fault, FaultLevel, FaultReport, FaultScope};
pub use gang::{Block, Gang, Locality, MAX_GANG, Member, Membership, Post, Size, Workload};
pub use inventory::{Advert, Estimate, Inventory};
pub use kind::{Contract, Kind};
pub use link::{Link, LinkMatrix};
pub use node::{Closure, HostShare, Labels, Node, NodeName, Taint};
pub use pod::{Admission, BoundPod, PodRef, Record, Standing, Uid};
pub use queue::Queue;
pub use quota::{Allowance, Amounts, amounts_of};
pub use refusal::{Reason, Refusal};
pub use request::{
    CardRequest, ContainerRequest, FillWeights, Lifetime, Memory, Packing, Request, Selector,
};
pub use rules::{Jobs, Layout, Rule, RuleSet, Rules};
pub use usage::{Load, Stock, Usage, WHOLE};

pub type Strings = BTreeMap<String, String>;
