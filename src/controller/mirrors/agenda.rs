//! When each relationship is next to be reconciled. Entries stay until they are taken, so a replica that gains the
//! lease finds all that has come due meanwhile.

use std::{collections::HashMap, sync::Mutex};

use crate::{model::claim::ClaimName, work::tasks::locked};

/// The longest time between two reconciles of a relationship.
pub const MAX_PAUSE_SECONDS: i64 = 60;
/// The time between two reconciles of a relationship that waits for something.
pub const RETRY_SECONDS: i64 = 5;

/// Times are in seconds since 1970.
#[derive(Default)]
pub struct Agenda(Mutex<HashMap<ClaimName, i64>>);

impl Agenda {
    /// Has the relationship reconciled at `time`, unless it is due sooner already.
    pub fn look_by(&self, name: ClaimName, time: i64) {
        locked(&self.0).entry(name).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }

    pub fn look_now(&self, name: ClaimName) {
        self.look_by(name, 0);
    }

    pub fn take_due(&self, now: i64) -> Vec<ClaimName> {
        locked(&self.0).extract_if(|_, due| *due <= now).map(|(name, _)| name).collect()
    }
}
