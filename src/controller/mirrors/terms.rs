//! What a MirrorRelationship's spec asks for, parsed.

use chrono::DateTime;
use croner::Cron;

use crate::{
    kube::crds::mirrors::{MirrorRelationshipSpec, MirrorState},
    model::{
        error::{ModelError, Result},
        intake::{Pass, parse_rate},
        size::Bytes,
    },
    work::clock,
};

const DEFAULT_SCHEDULE: &str = "*/5 * * * *";

/// A relationship's source, schedule and bandwidth limit, validated.
pub struct Terms<'a> {
    pub remote: &'a str,
    schedule: Cron,
    pub rate: Option<Bytes>,
}

impl<'a> Terms<'a> {
    pub fn of(spec: &'a MirrorRelationshipSpec) -> Result<Self> {
        if spec.local() == spec.remote() {
            return Err(ModelError::invalid("volumeMappings", "a claim cannot mirror itself"));
        }
        let schedule = spec.replication_schedule.as_deref().unwrap_or(DEFAULT_SCHEDULE).parse();
        let rate = spec.bandwidth_limit.as_deref().map(parse_rate).transpose();
        Ok(Self {
            remote: spec.remote(),
            schedule: schedule.map_err(|error| ModelError::invalid("replicationSchedule", error))?,
            rate: rate.map_err(|problem| ModelError::invalid("bandwidthLimit", problem))?,
        })
    }

    /// Returns when the transfer after `pass` is due. A mirror that has had no transfer is due at once, and so is one
    /// whose last transfer is dated in the future, since the clock has then gone back.
    pub fn due_after(&self, pass: Option<&Pass>, now: i64) -> Result<i64> {
        pass.filter(|pass| pass.from.is_some() && pass.as_of <= now + clock::SKEW_SECONDS)
            .map_or(Ok(0), |last| self.next_after(last.as_of))
    }

    pub fn next_after(&self, time: i64) -> Result<i64> {
        let next = self.schedule.find_next_occurrence(&DateTime::from_timestamp(time, 0).unwrap_or_default(), false);
        next.map(|time| time.timestamp()).map_err(|error| ModelError::invalid("replicationSchedule", error))
    }
}

/// Whether and how the mirror is to be promoted or grouped. Unlike `Terms`, a goal cannot be invalid.
#[derive(Clone, Copy, Default)]
pub struct Goal {
    pub promote: bool,
    pub force: bool,
    pub independent: bool,
}

impl Goal {
    pub fn of(spec: &MirrorRelationshipSpec) -> Self {
        Self {
            promote: spec.state == MirrorState::Promoted,
            force: spec.force == Some(true),
            independent: spec.independent == Some(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_that_is_dated_in_the_future_does_not_stop_the_schedule() {
        use crate::model::{intake::Role, record::Record};

        let terms = Terms { remote: "db", schedule: DEFAULT_SCHEDULE.parse().unwrap(), rate: None };
        let last = Pass { as_of: 600_000, ..Pass::new(Some(Record::example().id().clone()), Role::Interim) };
        assert_eq!(
            [600_010, 599_990, 1000].map(|now| terms.due_after(Some(&last), now).unwrap()),
            [600_300, 600_300, 0]
        );
    }
}
