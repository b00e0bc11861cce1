//! Concurrency that the other layers share: tasks, locks by name, and a work queue.

pub mod clock;
pub mod crash;
pub mod locks;
pub mod queue;
pub mod stop;
pub mod tasks;
