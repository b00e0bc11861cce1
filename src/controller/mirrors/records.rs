//! Small questions about a mirror's record, and the conditional write that changes it.

use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        intake::Role,
        record::{Record, desired::State},
    },
    store::Store,
};

/// Applies `change`, provided that the stored record is still the one that was decided on. Writes nothing if nothing
/// changes.
pub async fn update_record(
    store: &dyn Store,
    record: &mut Record,
    change: impl FnOnce(&mut Record),
) -> Result<(), ApiError> {
    let changed = record.with(change);
    if changed != *record {
        *record = store.update(&changed).await?;
    }
    Ok(())
}

pub fn namespace_of(mirror: &Record) -> String {
    mirror.mirror().map(|mirror| mirror.relationship.namespace.clone()).unwrap_or_default()
}

/// Whether the mirror can be in a round: not if it is held back, is being closed or moved, or is not yet open for its first
/// transfer.
pub fn can_join(record: &Record) -> bool {
    let has_source = record.pass().is_some_and(|pass| pass.from.is_some());
    let is_open = has_source || record.passes().finished().is_some() || record.passes().is_synced();
    record.mirror().is_some_and(|mirror| mirror.held_by.is_none())
        && record.desired.state == State::Kept
        && is_open
        && !record.is_fenced()
        && !record.passes().has_role(Role::Last)
}

/// Whether the mirror's pass takes the last changes from this volume.
pub fn reads(mirror: &Record, source: &Record) -> bool {
    mirror.mirror().is_some()
        && mirror.pass().is_some_and(|pass| pass.role == Role::Fenced && pass.from.as_ref() == Some(source.id()))
}
