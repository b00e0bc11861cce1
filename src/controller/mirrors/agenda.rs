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

    /// An entry that is further ahead than any pause was made before the clock went back, and is due too.
    pub fn take_due(&self, now: i64) -> Vec<ClaimName> {
        locked(&self.0)
            .extract_if(|_, due| *due <= now || *due > now + 2 * MAX_PAUSE_SECONDS)
            .map(|(name, _)| name)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_from_before_the_clock_went_back_is_due() {
        let (agenda, name) = (Agenda::default(), ClaimName { namespace: "team".into(), name: "db".into() });
        agenda.look_by(name.clone(), 1_000_000 + MAX_PAUSE_SECONDS);
        assert_eq!((agenda.take_due(1_000_000), agenda.take_due(500_000)), (vec![], vec![name]));
    }
}
