//! Shows the steps of an operation or a restore on standard error: with a bar on a terminal, and else with a line for each tenth.

use std::sync::Mutex;

use anyhow::Result;
use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};

use super::console;
use crate::{
    controller::{error::ControllerError, operations::observer::Observer},
    model::intake::Progress,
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

#[async_trait]
impl Observer for ProgressDisplay {
    async fn say(&self, line: &str) -> Result<(), ControllerError> {
        let mut bar = locked(&self.bar);
        bar.finish_and_clear();
        eprintln!("{}", console::harmless(line));
        *bar = ProgressBar::no_length().with_style(self.style.clone());
        Ok(())
    }

    async fn show(&self, progress: &Progress, obstacle: Option<&str>) -> Result<(), ControllerError> {
        let (bar, obstacle) = (locked(&self.bar), console::harmless(obstacle.unwrap_or_default()));
        let tenth = |read: u64| read.saturating_mul(10).checked_div(progress.total.0);
        let is_news =
            tenth(progress.read.0) > tenth(bar.position()) || !obstacle.is_empty() && obstacle != bar.message();
        if bar.is_hidden() && is_news {
            let (read, total) = (progress.read.roughly(), progress.total.roughly());
            let amount = if progress.total.0 > 0 { format!("{read} of {total} ") } else { String::new() };
            eprintln!("  {}", format!("{amount}{obstacle}").trim_end());
        }
        // A pass that is resumed starts with a leap, which says nothing about its pace.
        let is_first = bar.length().is_none_or(|length| length == 0);
        bar.set_length(progress.total.0);
        bar.set_position(progress.read.0);
        if is_first {
            bar.reset_eta();
        }
        bar.set_message(obstacle);
        Ok(())
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        locked(&self.bar).finish_and_clear();
    }
}
