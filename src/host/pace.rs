//! Paces background writes, so that they leave a disk to those who are using it.
//!
//! The work goes in short steps, with a pause after each. Any I/O that the disks count during a pause is someone
//! else's.

use std::{fs, path::PathBuf, time::Duration};

/// A step should take this long, which is the most that it can delay another request.
const STEP_TIME: Duration = Duration::from_millis(20);
const SMALLEST_STEP: u64 = 1 << 20;
const LARGEST_STEP: u64 = 1 << 30;
/// The pause after a step, over the step's own time: beside other I/O, and on idle disks.
const BUSY_PAUSE: f64 = 19.0;
const IDLE_PAUSE: f64 = 0.25;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The disks count as busy for this long after any other I/O, since short pauses would miss most of a light load.
const BUSY_MEMORY: Duration = Duration::from_secs(5);

pub struct Pace {
    step: u64,
    /// The time that steps and pauses have taken since other I/O was last seen.
    quiet_for: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { step: SMALLEST_STEP, quiet_for: BUSY_MEMORY }
    }
}

impl Pace {
    /// The bytes to write next.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// Notes how long a step took, and returns the pause that is to follow it.
    pub fn pause_after(&mut self, took: Duration) -> Duration {
        if took < STEP_TIME / 2 {
            self.step = LARGEST_STEP.min(self.step * 2);
        } else if took > STEP_TIME {
            self.step = SMALLEST_STEP.max(self.step / 2);
        }
        let pause = took.mul_f64(if self.quiet_for < BUSY_MEMORY { BUSY_PAUSE } else { IDLE_PAUSE }).min(LONGEST_PAUSE);
        self.quiet_for += took + pause;
        pause
    }

    pub fn note_other_io(&mut self) {
        self.quiet_for = Duration::ZERO;
    }
}

/// The statistics of the disks at these sysfs directories, as text that changes with each I/O. `None` if one of the
/// disks counts nothing. Blocks.
pub fn io_counters(disks: &[PathBuf]) -> Option<String> {
    let of_disk = |disk: &PathBuf| {
        let read = |name| fs::read_to_string(disk.join(name)).ok();
        read("stat").filter(|_| read("queue/iostats").is_some_and(|counts| counts.trim() == "1"))
    };
    disks.iter().map(of_disk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the time in which a disk of this speed is kept busy, and the time of the last step.
    fn load(bytes_a_second: u64, has_neighbours: bool) -> (f64, Duration) {
        let (mut pace, mut working, mut pausing, mut took) =
            (Pace::default(), Duration::ZERO, Duration::ZERO, Duration::ZERO);
        for _ in 0..200 {
            if has_neighbours {
                pace.note_other_io();
            }
            took = Duration::from_micros(pace.step() * 1_000_000 / bytes_a_second);
            working += took;
            pausing += pace.pause_after(took);
        }
        (working.div_duration_f64(working + pausing), took)
    }

    #[test]
    fn a_disk_in_use_loses_a_twentieth_of_its_time_in_short_steps_and_an_idle_one_most_of_it() {
        for speed in [100 << 20, 3 << 30, 40 << 30] {
            let ((busy, step), (idle, _)) = (load(speed, true), load(speed, false));
            assert!(busy < 0.051 && idle > 0.79 && step <= STEP_TIME, "{speed}: {busy} {idle} {step:?}");
        }
    }
}
