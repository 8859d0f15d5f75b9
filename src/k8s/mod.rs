//! Talking to the API server: objects, requests, watches, Events and the Lease.

pub mod api;
mod client;
mod election;
mod informer;
mod memory;
pub mod objects;
mod recorder;
mod watches;

pub use api::{Api, ApiError};
pub use client::{Client, call};
pub use election::{Election, Peer};
pub use informer::{Change, Informer};
pub use memory::MemoryApi;
pub use recorder::Recorder;
