//! Checkpoints: snapshots of a mirror's last whole state, to which a promotion returns if a later transfer is
//! interrupted.

use super::{
    next::{Next, next},
    records::update_record,
};
use crate::{
    controller::{error::Result, provision::helpers::make_checkpoint},
    model::{intake::Intake, record::Record},
    store::Store,
};

/// Takes the checkpoint of each mirror that needs one, and notes it in the record. Waits for agents, so call it without
/// the namespace's lock.
pub async fn take_checkpoints(store: &dyn Store, mirrors: Vec<Record>) -> Result<()> {
    for mut record in mirrors {
        let Next::Checkpoint(checkpoint) = next(&record, false) else { continue };
        make_checkpoint(store, &checkpoint, record.id()).await?;
        let keep = |record: &mut Record| {
            let Some(Intake { pass: Some(pass), mirror: Some(mirror), .. }) = record.intake_mut() else {
                return;
            };
            mirror.whole = Some(checkpoint);
            mirror.as_of = pass.as_of;
            pass.base = None;
            mirror.is_own_data = pass.from.is_none();
        };
        update_record(store, &mut record, keep).await?;
    }
    Ok(())
}
