//! Reads what pods and their workloads say in Kubernetes' own terms and in ours, whatever the vendor.

mod constraints;
pub mod expand;
mod job;
mod job_object;
pub mod kinds;
mod names;
mod pod;
pub mod recovery;
mod resources;
pub mod scopes;
pub mod train_job;
mod volcano_group;

pub use constraints::is_by_node_and_claims;
pub use job::{
    DISTRIBUTED, OWN_RANK, RANK, is_in_volcano_gang, is_made_up, is_volcanos, job_hints, membership,
};
pub use job_object::JobObject;
pub use names::{JobName, job_names};
pub use pod::{containers, request};
pub use resources::{allocatable, requested};
pub use volcano_group::VolcanoGroup;
