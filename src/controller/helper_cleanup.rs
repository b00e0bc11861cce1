//! Dooms each helper snapshot once no intake needs it. Runs in every controller replica, and in `standalone`.

use std::sync::Arc;

use super::error::Result;
use crate::{
    model::{
        id::VolumeId,
        intake::Intake,
        record::{Record, desired::State},
    },
    store::{Store, cache::Change, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

const CONCURRENCY: usize = 4;

pub fn start_dropping_helpers(tasks: &Tasks, store: Arc<dyn Store>) {
    let mut changes = store.cache().follow_all();
    let queue = reconcile_queue(tasks, CONCURRENCY, move |helper| doom_if_unneeded(store.clone(), helper));

    tasks.background(async move {
        while let Some(Change { before, after }) = changes.recv().await {
            let was_needed = before.iter().filter_map(|record| record.intake());
            for snapshot in was_needed.flat_map(Intake::snapshots) {
                if after.as_ref().is_none_or(|record| !needs(record, snapshot)) {
                    queue.push(snapshot.clone());
                }
            }
            if let Some(helper) = after.filter(|record| record.serves().is_some() && before.is_none()) {
                queue.push(helper.id().clone());
            }
        }
    });
}

async fn doom_if_unneeded(store: Arc<dyn Store>, id: VolumeId) -> Result<()> {
    let Some(helper) = store.find(&id).await?.filter(|found| found.desired.state == State::Kept) else {
        return Ok(());
    };
    let Some(served) = helper.serves() else { return Ok(()) };
    // A mirror's agent dooms the checkpoint along with the mirror. So a checkpoint without its mirror means that the
    // mirror's record was lost, and the checkpoint stays.
    let is_unneeded = match store.find(served).await? {
        Some(served) if helper.is_checkpoint() => !served.intake().is_some_and(|intake| intake.needs(&id)),
        Some(served) => !needs(&served, &id),
        None => !helper.is_checkpoint(),
    };
    if is_unneeded {
        store.update(&helper.with(Record::doom)).await?;
    }
    Ok(())
}

fn needs(record: &Record, snapshot: &VolumeId) -> bool {
    !record.is_doomed() && record.intake().is_some_and(|intake| intake.needs(snapshot))
}
