//! Shows a move's steps on standard error, with a progress bar if that is a terminal.

use std::sync::Mutex;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::console;
use crate::{
    admin::moves::progress::ProgressObserver,
    model::{claim::ClaimName, intake::Progress},
    work::tasks::locked,
};

const BAR: &str = "  {bar:30} {binary_bytes} of {binary_total_bytes}, {eta} left {wide_msg}";

pub struct MoveProgress {
    bar: Mutex<ProgressBar>,
    style: ProgressStyle,
}

impl MoveProgress {
    pub fn new() -> Result<Self> {
        Ok(Self { bar: Mutex::new(ProgressBar::hidden()), style: ProgressStyle::with_template(BAR)? })
    }
}

impl ProgressObserver for MoveProgress {
    fn step(&self, claim: &ClaimName, step: &str) {
        let mut bar = locked(&self.bar);
        bar.finish_and_clear();
        eprintln!("{claim}: {step}");
        *bar = ProgressBar::no_length().with_style(self.style.clone());
    }

    fn progress(&self, progress: &Progress, obstacle: Option<&str>) {
        let bar = locked(&self.bar);
        // A pass that is resumed starts with a leap, which says nothing about its pace.
        let is_first = bar.length().is_none_or(|length| length == 0);
        bar.set_length(progress.total.0);
        bar.set_position(progress.read.0);
        if is_first {
            bar.reset_eta();
        }
        bar.set_message(console::harmless(obstacle.unwrap_or_default()));
        if progress.done {
            bar.finish_and_clear();
        }
    }
}
