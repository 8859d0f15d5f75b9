//! The product is the `toposched` binary. This library exists for `main` and the benchmarks, and
//! offers no Rust API: anything in it may change in any release.
#![doc(hidden)]
#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod cli;
mod cluster;
mod doctor;
mod engine;
mod files;
mod inspect;
mod ledger;
mod model;
mod objects;
mod placement;
mod policy;
mod server;
mod sim;
mod snapshot;
mod telemetry;
mod text;
mod topology;
mod vendor;
mod yaml;

pub use cli::main;

/// What the benchmarks drive.
pub mod bench {
    pub use crate::sim::{Machine, Sandbox, pod};
}
