//! Reads what pods and their workloads say in Kubernetes' own terms and in ours, whatever the vendor.

mod constraints;
pub mod expand;
mod job;
pub mod kinds;
mod pod;
pub mod recovery;
mod resources;
pub mod scopes;
pub mod train_job;

pub use constraints::is_by_node_and_claims;
pub use job::{
    DISTRIBUTED, OWN_RANK, RANK, is_in_volcano_gang, is_volcanos, job_hints, membership,
};
pub use pod::{containers, request};
pub use resources::{allocatable, requested};
