//! The concurrency that the other folders share: tasks, locks by name, a work queue, batches, the clock and crash points.
//!
//! Used by every process. Work that has begun runs to its end when its caller is cancelled, and shutdown waits for it.

pub mod batch;
pub mod clock;
pub mod crash;
pub mod locks;
pub mod pipeline;
pub mod queue;
pub mod rate_limit;
pub mod stop;
pub mod tasks;
