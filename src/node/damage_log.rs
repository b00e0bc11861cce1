//! What the agent has found damaged or missing, for its report.

use std::{collections::BTreeMap, time::Duration};

use tokio::{sync::watch, time::Instant};

use crate::model::damage::Damage;

/// How long something that has been mended is still reported, since whatever damaged it may do so again.
const MENDED_FOR: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct DamageLog(watch::Sender<Entries>);

#[derive(Default)]
pub struct Entries {
    by_place: BTreeMap<String, Vec<Damage>>,
    mended: Vec<(Instant, Damage)>,
}

impl DamageLog {
    /// Replaces what is known of `place`, and logs what is new.
    pub fn set(&self, place: &str, mut found: Vec<Damage>) {
        found.truncate(Damage::MAX_REPORTED);
        self.0.send_if_modified(|entries| {
            let before = entries.by_place.remove(place).unwrap_or_default();
            for new in found.iter().filter(|damage| !before.contains(damage)) {
                tracing::error!("{}", new.problem);
            }
            let has_changed = before != found;
            entries.by_place.extend((!found.is_empty()).then(|| (place.into(), found)));
            has_changed
        });
    }

    pub fn note_mended(&self, problem: &str) {
        let damage = Damage::new(None, format_args!("it has been written anew, since {problem}"));
        tracing::warn!("{}", damage.problem);
        self.0.send_modify(|entries| {
            entries.mended.retain(|(at, _)| at.elapsed() < MENDED_FOR);
            entries.mended.truncate(Damage::MAX_REPORTED);
            entries.mended.push((Instant::now(), damage));
        });
    }

    pub fn all(&self) -> Vec<Damage> {
        let entries = self.0.borrow();
        let mended = entries.mended.iter().filter(|(at, _)| at.elapsed() < MENDED_FOR).map(|(_, damage)| damage);
        entries.by_place.values().flatten().chain(mended).take(Damage::MAX_REPORTED).cloned().collect()
    }

    pub fn changes(&self) -> watch::Receiver<Entries> {
        self.0.subscribe()
    }
}
