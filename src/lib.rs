//! The product is the `toposched` binary. This library exists for `main` and the benchmarks, and
//! offers no Rust API: anything in it may change in any release.
#![doc(hidden)]
#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod app;
mod bind;
mod bootstrap;
mod cli;
mod controllers;
mod device;
mod doctor;
mod engine;
mod files;
mod inspect;
mod journal;
mod k8s;
mod ledger;
mod model;
mod options;
mod placement;
mod policy;
#[cfg(test)]
mod released;
mod server;
mod sim;
mod snapshot;
mod sync;
mod tasks;
mod telemetry;
mod text;
mod topology;
mod workload;
mod yaml;

pub use cli::main;

/// What the benchmarks drive.
pub mod bench {
    pub use crate::sim::{Machine, Sandbox, pod};
}
