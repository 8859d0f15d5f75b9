//! Installing, migrating and upgrading as an operator does, with real Helm.

mod arrivals;
mod autoscaler;
mod chart;
mod cluster;
mod deployments;
mod image;
mod migration;
mod secrets;
mod upgrade;
