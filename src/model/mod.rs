//! The vocabulary that every other layer shares. It knows nothing of Kubernetes or of any vendor.

mod affinity;
mod assignment;
mod card;
mod card_set;
mod claim;
mod device;
mod device_plugin;
mod fabric;
mod fault;
mod gang;
mod inventory;
mod link;
mod node;
mod node_constraints;
mod pod;
mod queue;
mod quota;
mod refusal;
mod request;
mod rules;
mod scalars;
mod sentence;
mod usage;

use std::collections::BTreeMap;

pub use affinity::{AffinityTerm, LabelRequirement, PodConstraints, TermBits};
pub use assignment::{Assignment, Decision, Grant, footprint, widen};
pub use card::{Card, CardId, InstanceProfile, Outage, Share, Sharing};
pub use card_set::{CardSet, MAX_CARDS};
pub use claim::{ClaimAllocation, ClaimRef};
pub use device::{Attribute, Capacity, Device, DeviceTest, Predicate};
pub use device_plugin::{CardType, DevicePlugin};
pub use fabric::{Address, Domain, closeness};
pub use fault::{Fault, FaultLevel, FaultReport, FaultScope, Origin};
pub use gang::{
    Block, Gang, GangRank, Locality, MAX_GANG, MAX_SHAPES, Member, Membership, ReplicaIndex, Size,
    TorAffinity, Workload, WorkloadKey,
};
pub use inventory::{Advertised, Estimate, Inventory};
pub use link::{Link, LinkMatrix};
pub use node::{ClosedReason, HostShare, Labels, Node, NodeName, Taint};
pub use node_constraints::{Hurdle, NodeConstraints};
pub use pod::{Admission, BoundPod, Lifecycle, PodRef, Record, Uid};
pub use queue::Queue;
pub use quota::{Allowance, Amounts, PodScopes, ScopeRequirement, amounts_of};
pub use refusal::{Reason, Refusal};
pub use request::{
    CardRequest, ContainerRequest, FillWeights, Lifetime, Memory, Packing, Request, Selector,
    Tolerations,
};
pub use rules::{Jobs, Layout, Rule, RuleSet, Rules};
pub use scalars::{Scalar, Scalars};
pub use sentence::Sentence;
pub use usage::{Load, Usage, WHOLE, WasteSummary};

pub type Strings = BTreeMap<String, String>;
