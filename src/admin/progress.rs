//! How a move or a restore tells its command what it is doing.

use crate::model::{claim::ClaimName, intake::Progress};

pub trait ProgressObserver: Send + Sync {
    /// The work on a claim has begun the step that `step` describes.
    fn step(&self, claim: &ClaimName, step: &str);
    /// How far the current step has got, and what holds it up, if anything does.
    fn progress(&self, progress: &Progress, obstacle: Option<&str>);
}
