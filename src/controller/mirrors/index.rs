//! Which volumes are mirrors now, and of which relationship. The index is built from the records, so it still knows a
//! relationship that has been deleted.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::agenda::Agenda;
use crate::{
    metrics::Metrics,
    model::{claim::ClaimName, id::VolumeId, record::Record},
    store::cache::Change,
    work::tasks::locked,
};

#[derive(Default)]
pub struct MirrorIndex(Mutex<HashMap<VolumeId, ClaimName>>);

impl MirrorIndex {
    pub fn mirrors_of(&self, relationship: &ClaimName) -> Vec<VolumeId> {
        locked(&self.0).iter().filter(|(_, name)| *name == relationship).map(|(id, _)| id.clone()).collect()
    }

    /// Takes in a change to a record: updates the lag metric, and wakes the relationships that the change concerns.
    pub fn apply(&self, Change { before, after }: &Change, agenda: &Agenda, metrics: &Metrics) {
        let mut mirrors = locked(&self.0);
        let was = before.as_ref().and_then(|record| mirrors.remove(record.id()));
        let is = after.as_ref().and_then(|record| Some((record.id(), record.mirror()?)));
        if let Some((id, mirror)) = is {
            mirrors.insert(id.clone(), mirror.relationship.clone());
            metrics.mirror_lag.set(&mirror.relationship.namespace, &mirror.relationship.name, Some(mirror.as_of));
        } else if let Some(ClaimName { namespace, name }) = &was {
            metrics.mirror_lag.set(namespace, name, None);
        }
        // What a decision depends on. The progress of a running transfer is left out.
        let gist = |record: &Arc<Record>| {
            (
                record.desired.state,
                record.mirror().is_some(),
                record.passes().finished().is_some(),
                record.passes().has_lost_its_source(),
                record.passes().round().cloned(),
                record.obstacle().map(String::from),
            )
        };
        let name = is.map(|(_, mirror)| mirror.relationship.clone()).or(was);
        if let Some(name) = name.filter(|_| before.as_ref().map(gist) != after.as_ref().map(gist)) {
            agenda.look_now(name);
            let rounds = [before, after].into_iter().flatten().filter_map(|record| record.passes().round());
            for companion in rounds.flat_map(|round| &round.mirrors).filter_map(|id| mirrors.get(id)) {
                agenda.look_now(companion.clone());
            }
        }
    }
}
