//! Copies into each encrypted record what its header says, so that a listing can tell which passphrase it needs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::token::Token;
use crate::{
    host::luks::Luks,
    model::{encryption::HeaderStatus, id::VolumeId, record::Record},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    storage::{
        replica::array::Array,
        stack::{DeviceStack, layer::is_abandoned},
    },
    store::{cache::Change, reconcile::reconcile_queue},
    work::{
        queue::Queue,
        tasks::{blocking, locked},
    },
};

const CONCURRENCY: usize = 2;

/// The outcome of the latest rotation of each volume: why it failed, if it did.
type Outcomes = Mutex<HashMap<VolumeId, Option<String>>>;

pub struct HeaderReporter {
    cx: Arc<NodeContext>,
    outcomes: Arc<Outcomes>,
    queue: Queue<VolumeId>,
}

impl HeaderReporter {
    pub fn new(cx: &Arc<NodeContext>) -> Self {
        let outcomes = Arc::<Outcomes>::default();
        let (shared, known) = (cx.clone(), outcomes.clone());
        let queue = reconcile_queue(&cx.tasks, CONCURRENCY, move |id| report(shared.clone(), known.clone(), id));
        Self { cx: cx.clone(), outcomes, queue }
    }

    /// Reports the header of a volume that has just been made to follow its Secret, or has failed to.
    pub fn rotated(&self, id: &VolumeId, failure: Option<String>) {
        locked(&self.outcomes).insert(id.clone(), failure);
        self.queue.push(id.clone());
    }

    /// Reports each header that arrives by a copy or a transfer, or whose record is rebuilt. Never returns.
    pub async fn follow_records(&self) {
        let mut changes = self.cx.store.cache().follow_all();
        while let Some(Change { before, after }) = changes.recv().await {
            match (before, after) {
                (Some(gone), None) => drop(locked(&self.outcomes).remove(gone.id())),
                (before, Some(record)) if is_readable(&record) && may_be_outdated(before.as_deref(), &record).await => {
                    self.queue.push(record.id().clone());
                }
                _ => {}
            }
        }
    }
}

fn is_readable(record: &Record) -> bool {
    record.encryption().is_some() && record.is_usable() && record.passes().due().is_none()
}

async fn may_be_outdated(before: Option<&Record>, record: &Record) -> bool {
    match before {
        _ if record.status.header.is_none() => true,
        _ if record.id().is_snapshot() => false,
        // A pass has ended.
        Some(before) => !is_readable(before),
        // The last agent may have died just after a rotation. After a reboot, staging reports the header.
        None => {
            let id = record.id().clone();
            blocking(move || DeviceStack::find(&id)).await.ok().flatten().is_some_and(|stack| stack.is_unlocked())
        }
    }
}

async fn report(cx: Arc<NodeContext>, outcomes: Arc<Outcomes>, id: VolumeId) -> Result<()> {
    let lock = cx.locks.acquire(&id.to_string()).await?;
    let Some(record) = cx.store.cache().find(&id).filter(|record| is_readable(record) && record.is_managed()) else {
        return Ok(());
    };
    let array = Array(id.clone());
    let top = blocking::<_, NodeError>(move || Ok(array.top_device().filter(|top| !is_abandoned(top)))).await?;
    let path = match top {
        Some(top) => top.path(),
        // Another leg may lack the latest header.
        None if record.is_further_leg() || !record.is_on(&cx.name) => return Ok(()),
        None => cx.pools.of(&record)?.storage.locate(&id).await?,
    };
    let luks = Luks::read(&path).await?;
    drop(lock);
    let (exists, fingerprint) = (luks.is_some(), luks.and_then(|luks| Token::of(&luks.header).fingerprint));
    let outcome = locked(&outcomes).get(&id).cloned();
    let note = |record: &mut Record| {
        let earlier = record.status.header.take().and_then(|header| header.rotation_failure);
        let rotation_failure = outcome.clone().unwrap_or(earlier);
        record.status.header = Some(HeaderStatus { exists, fingerprint: fingerprint.clone(), rotation_failure }.into());
    };
    cx.store.amend(&id, &note).await?;
    Ok(())
}
