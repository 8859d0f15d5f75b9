//! Reads what pods and their workloads say in Kubernetes' own terms and in ours, whatever the vendor.

pub mod expand;
mod job;
pub mod kinds;
mod pod;

pub use job::{DISTRIBUTED, OWN_RANK, RANK, is_in_volcano_gang, job_hints, membership};
pub use pod::{containers, host_request, host_share, request};
