//! Concurrency that the other layers share: tasks, locks by name, and a work queue.

pub mod crash;
mod locks;
mod queue;
mod stop;
mod tasks;

pub use locks::Locks;
pub use queue::Queue;
pub use stop::Stop;
pub use tasks::{Tasks, blocking, locked};
