//! Changed block tracking: asks a snapshot's agent which ranges are allocated, or differ from an earlier snapshot.
//! Serves CSI's SnapshotMetadata in the controller and in `standalone`.

use std::sync::Arc;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{error::ControllerError, provision::query::get_local_snapshot};
use crate::{
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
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

/// How many controllers a snapshot's record lets ask for its ranges: every replica, and some that have restarted since.
const MAX_EXAMINERS: usize = 8;

type Result<T, E = TrackingError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum TrackingError {
    #[error("the offset {offset} is past the end of the volume, which has {size}")]
    OffsetOutOfRange { offset: i64, size: Bytes },
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Controller(#[from] ControllerError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
}

impl Failure for TrackingError {
    fn reason(&self) -> Reason {
        match self {
            Self::OffsetOutOfRange { .. } => Reason::OutOfRange,
            Self::Model(error) => error.reason(),
            Self::Api(error) => error.reason(),
            Self::Controller(error) => error.reason(),
            Self::Transfer(error) => error.reason(),
        }
    }
}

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
    /// The ranges in order, in batches.
    pub ranges: BoxStream<'static, Result<Vec<Range>>>,
}

impl ChangeTracker {
    /// Returns the ranges that end after `offset`: those that differ from `base`, or without a base, those that are
    /// allocated.
    pub async fn changes(&self, base: Option<&str>, snapshot: &str, offset: i64) -> Result<Changes> {
        let target = self.ready_snapshot(snapshot).await?;
        if let Some(base) = base
            && self.ready_snapshot(base).await?.identity.source != target.identity.source
        {
            return Err(
                ModelError::invalid("base_snapshot_id", "it is a snapshot of another volume than the target").into()
            );
        }
        let size = target.size();
        let start = u64::try_from(offset).map_err(|_| ModelError::invalid("starting_offset", "it is negative"))?;
        if start > size.0 {
            return Err(TrackingError::OffsetOutOfRange { offset, size });
        }
        // A backup tool reads the plaintext, whose offsets start behind the header.
        let header = target.identity.settings.header_size().0;
        let request =
            MapRequest { snapshot: snapshot.into(), base: base.unwrap_or_default().into(), start: start + header };
        let mut answers = self.agent_of(&target).await?.map(Caller::ThisProcess, request).await?;
        if header_of(&mut answers).await?.untracked {
            return Err(ModelError::wrong_use(
                snapshot,
                "changes are tracked only between snapshots in one lvm-thin pool",
            )
            .into());
        }
        let ranges = stream::try_unfold(answers, next_ranges).map_ok(move |ranges| behind(header, ranges));
        Ok(Changes { size, ranges: ranges.boxed() })
    }

    async fn ready_snapshot(&self, snapshot: &str) -> Result<Record> {
        let record = get_local_snapshot(&*self.store, snapshot).await?;
        if !record.id().is_local() {
            return Err(ModelError::wrong_use(snapshot, "it is a directory, which has no blocks").into());
        }
        if record.is_usable() {
            Ok(record)
        } else {
            Err(ModelError::Waiting(format!("snapshot {snapshot} to be ready")).into())
        }
    }

    /// Connects to the snapshot's agent. A remote agent answers only a controller whose fingerprint is in the record,
    /// so that is written first.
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

/// The ranges as they lie behind a header of this size. Each must end after the header.
fn behind(header: u64, ranges: Vec<Range>) -> Vec<Range> {
    let shift = |Range { offset, length }| Range {
        offset: offset.saturating_sub(header),
        length: length.saturating_sub(header.saturating_sub(offset)),
    };
    ranges.into_iter().map(shift).collect()
}
