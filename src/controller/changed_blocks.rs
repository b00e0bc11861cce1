//! Changed block tracking: which ranges of a snapshot are allocated, or differ from an earlier one.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{
    error::{ControllerError, Result},
    provision::query::get_snapshot,
};
use crate::{
    model::{
        error::ModelError,
        record::{Record, desired::SnapshotDetails},
        size::Bytes,
    },
    store::Store,
    transfer::{
        client::RemotePeer,
        error::TransferError,
        peer::{Caller, PeerApi},
        source::{Answers, header_of},
        tls::PeerIdentity,
        wire::{MapRequest, answer::Body, ranges::Range},
    },
};

/// Enough for every replica, and for some that have restarted since.
const MAX_EXAMINERS: usize = 8;

pub struct ChangeTracker {
    pub store: Arc<dyn Store>,
    pub reach: Reach,
}

/// How the agents are asked.
pub enum Reach {
    ThisProcess(Arc<dyn PeerApi>),
    Peers(Arc<PeerIdentity>),
}

pub struct Changes {
    pub size: Bytes,
    /// In order, a few at a time.
    pub ranges: BoxStream<'static, Result<Vec<Range>>>,
}

impl ChangeTracker {
    /// The ranges that end after `offset`.
    pub async fn changes(&self, base: Option<&str>, snapshot: &str, offset: i64) -> Result<Changes> {
        let target = self.ready(snapshot).await?;
        if let Some(base) = base
            && self.ready(base).await?.identity.source != target.identity.source
        {
            return Err(
                ModelError::invalid("base_snapshot_id", "it is a snapshot of another volume than the target").into()
            );
        }
        let size = target.size();
        let start = u64::try_from(offset).map_err(|_| ModelError::invalid("starting_offset", "it is negative"))?;
        if start > size.0 {
            return Err(ControllerError::OffsetOutOfRange { offset, size });
        }
        let request = MapRequest { snapshot: snapshot.into(), base: base.unwrap_or_default().into(), start };
        let mut answers = self.agent_of(&target).await?.map(Caller::ThisProcess, request).await?;
        if header_of(&mut answers).await?.untracked {
            return Err(ModelError::wrong_use(
                snapshot,
                "changes are tracked only between snapshots in one lvm-thin pool",
            )
            .into());
        }
        Ok(Changes { size, ranges: stream::try_unfold(answers, next_ranges).boxed() })
    }

    async fn ready(&self, snapshot: &str) -> Result<Record> {
        let record = get_snapshot(&*self.store, snapshot).await?;
        if !record.id().is_local() {
            return Err(ModelError::wrong_use(snapshot, "it is a directory, which has no blocks").into());
        }
        if record.is_usable() {
            Ok(record)
        } else {
            Err(ModelError::Waiting(format!("snapshot {snapshot} to be ready")).into())
        }
    }

    async fn agent_of(&self, snapshot: &Record) -> Result<Arc<dyn PeerApi>> {
        let identity = match &self.reach {
            Reach::ThisProcess(node) => return Ok(node.clone()),
            Reach::Peers(identity) => identity,
        };
        let (store, node, fingerprint) = (&self.store, &snapshot.placement.node, identity.fingerprint());
        let introduce = |record: &mut Record| {
            record.edit_snapshot(|SnapshotDetails { examiners, .. }| {
                if !examiners.contains(&fingerprint) {
                    examiners.insert(0, fingerprint.clone());
                    examiners.truncate(MAX_EXAMINERS);
                }
            });
        };
        store.amend(snapshot.id(), &introduce).await?;
        Ok(RemotePeer::connect(identity, node, store.report_of(node).await?).await?)
    }
}

async fn next_ranges(mut answers: Answers) -> Result<Option<(Vec<Range>, Answers)>> {
    match answers.next().await.transpose()? {
        Some(Body::Ranges(found)) => Ok((!found.ranges.is_empty()).then_some((found.ranges, answers))),
        _ => Err(TransferError::Damaged("the list of ranges is cut short".into()).into()),
    }
}
