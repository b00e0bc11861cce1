//! Has a process of the debug build kill itself after a given step.

use std::{fmt::Display, fs};

use super::{Driver, binary};

const COUNTDOWN: &str = "CISTERN_CRASH_COUNTDOWN";

impl Driver {
    pub fn with_crash_points(mut self) -> Self {
        self.add_crash_points();
        self
    }

    /// They count from its next start. False if it has them already.
    pub fn add_crash_points(&mut self) -> bool {
        let lacks_them = self.env.iter().all(|(name, _)| name != COUNTDOWN);
        if lacks_them {
            self.program = vec![binary("CISTERN_DEBUG_BIN")];
            self.env.push((COUNTDOWN.into(), self.path("countdown")));
        }
        lacks_them
    }

    /// `point` is a number of durable steps, or a milestone.
    pub fn arm(&self, point: impl Display) {
        fs::write(self.path("countdown"), format!("{} {point}", self.pid())).unwrap();
    }

    /// Where it has died, if it has.
    pub fn place_of_death(&self) -> Option<String> {
        fs::read_to_string(self.path("countdown")).ok().filter(|text| text.starts_with("after"))
    }

    pub fn disarm(&self) -> Option<String> {
        let place = self.place_of_death();
        fs::remove_file(self.path("countdown")).unwrap();
        place
    }
}
