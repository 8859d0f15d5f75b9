//! The Volcano bridge. `real` needs Volcano's binaries; the rest plays Volcano's part.

/// Starts a [`bridge::Bridge`] with these nodes.
macro_rules! bridge {
    ($nodes:expr) => {
        bridge!($nodes, Setup::default())
    };
    ($nodes:expr, $setup:expr) => {
        super::bridge::Bridge::start(Vec::from($nodes), $setup).await
    };
}

pub mod bridge;
mod capacity;
mod make_room;
pub mod real;
mod recording;
mod replay;
mod trials;
mod webhook;
