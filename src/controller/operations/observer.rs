//! How long work tells what it is doing: to a terminal, or to the status of its operation.

use async_trait::async_trait;

use crate::{controller::error::Result, model::intake::Progress};

#[async_trait]
pub trait Observer: Send + Sync {
    /// A step has begun.
    async fn say(&self, line: &str) -> Result<()>;

    /// How far the step has got, and what holds it up, if anything does. Fails if the work has been cancelled.
    async fn show(&self, progress: &Progress, obstacle: Option<&str>) -> Result<()>;
}
