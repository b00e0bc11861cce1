//! Shows the steps of a move or a restore on standard error: with a bar on a terminal, and else with a line for each tenth.

use std::sync::Mutex;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::console;
use crate::{
    admin::progress::ProgressObserver,
    model::{claim::ClaimName, intake::Progress},
    work::tasks::locked,
};

const BAR: &str = "  {bar:30} {binary_bytes} of {binary_total_bytes}, {eta} left {wide_msg}";

pub struct ProgressDisplay {
    bar: Mutex<ProgressBar>,
    style: ProgressStyle,
}

impl ProgressDisplay {
    pub fn new() -> Result<Self> {
        Ok(Self { bar: Mutex::new(ProgressBar::hidden()), style: ProgressStyle::with_template(BAR)? })
    }
}

impl ProgressObserver for ProgressDisplay {
    fn step(&self, claim: &ClaimName, step: &str) {
        let mut bar = locked(&self.bar);
        bar.finish_and_clear();
        eprintln!("{claim}: {}", console::harmless(step));
        *bar = ProgressBar::no_length().with_style(self.style.clone());
    }

    fn progress(&self, progress: &Progress, obstacle: Option<&str>) {
        let (bar, obstacle) = (locked(&self.bar), console::harmless(obstacle.unwrap_or_default()));
        let tenth = |read: u64| read.saturating_mul(10).checked_div(progress.total.0);
        let is_news =
            tenth(progress.read.0) > tenth(bar.position()) || !obstacle.is_empty() && obstacle != bar.message();
        if bar.is_hidden() && is_news && !progress.done {
            eprintln!(
                "  {}",
                format!("{} of {} {obstacle}", progress.read.roughly(), progress.total.roughly()).trim_end()
            );
        }
        // A pass that is resumed starts with a leap, which says nothing about its pace.
        let is_first = bar.length().is_none_or(|length| length == 0);
        bar.set_length(progress.total.0);
        bar.set_position(progress.read.0);
        if is_first {
            bar.reset_eta();
        }
        bar.set_message(obstacle);
        if progress.done {
            bar.finish_and_clear();
        }
    }
}
