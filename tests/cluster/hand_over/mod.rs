//! From a bind to the device plugin's answer, and all that can go wrong in between.

mod allocatable;
mod lock;
mod queue;
pub mod real_plugin;
mod rejections;
pub mod stray_calls;
