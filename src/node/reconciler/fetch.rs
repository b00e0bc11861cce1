//! Fetches the bytes of one pass, at the pace that is allowed, and notes in the record how far it has come.

use std::{io::ErrorKind, ops::Range, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, sleep_until},
};

use super::grow::grow;
use crate::{
    host::{
        direct::Disk,
        error::{HostError, IoContext},
    },
    model::{
        capability::Content,
        error::ModelError,
        failure::{Failure, Fault, Reason},
        intake::{Pass, Progress, Role},
        record::{Record, placement::Storage, status::Obstacle},
        size::Bytes,
        size_range::SizeRange,
    },
    node::{
        context::NodeContext,
        disk::{allocated, open_disk},
        error::{NodeError, Result},
        mounter::ledger::Ledger,
        peer_server::PeerServer,
    },
    transfer::{
        chunks::digests_of,
        client::RemotePeer,
        error::TransferError,
        peer::{PeerApi, PeerSource},
        receive::Receiver,
        source::{Answers, BlockSource, Digests, header_of},
        tls::PeerIdentity,
        wire::{Header, Method, answer::Body},
    },
    work::{crash, stop::Stop, tasks::blocking},
};

/// How often the copy is flushed and its progress noted. A pass that is cut short loses no more than this.
const NOTE_INTERVAL: Duration = Duration::from_secs(2);
const STOP_POLL: Duration = Duration::from_millis(200);
/// A promotion gives up on a source that is out of reach for this long. An agent that only restarts is back by then.
const SOURCE_PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_RETRY: Duration = Duration::from_secs(3);

const MAX_TRANSFERS: usize = 4;
const MAX_SLOW_TRANSFERS: usize = 16;

pub struct Fetcher {
    cx: Arc<NodeContext>,
    ledger: Arc<Ledger>,
    /// Serves the sources that are on this node.
    local: Arc<PeerServer>,
    /// `None` if the node has no peer address, and so cannot prove to other nodes who it is.
    identity: Option<Arc<PeerIdentity>>,
    /// The most bytes a second that one transfer brings here.
    rate: Option<Bytes>,
    /// Turns for restores, clones and mirrors.
    transfers: Semaphore,
    slow_transfers: Semaphore,
}

impl Fetcher {
    pub fn new(
        ledger: Arc<Ledger>,
        local: Arc<PeerServer>,
        identity: Option<Arc<PeerIdentity>>,
        rate: Option<Bytes>,
    ) -> Self {
        let (transfers, slow_transfers) = (Semaphore::new(MAX_TRANSFERS), Semaphore::new(MAX_SLOW_TRANSFERS));
        Self { cx: local.cx.clone(), ledger, local, identity, rate, transfers, slow_transfers }
    }

    /// `fetch` for a promotion. It waits for as long as the source is in use, and fails with `NotFound` once the source
    /// has been unreachable or unreadable for `SOURCE_PATIENCE`.
    pub(super) async fn fetch_last_changes(&self, record: &mut Record, pass: &Pass, has_residue: bool) -> Result<bool> {
        let (stop, mut alive_at, mut pause) = (self.stop_for_pass(record, pass), Instant::now(), STOP_POLL);
        loop {
            let reached = record.passes().progress().cloned();
            let error = match self.fetch(record, pass, has_residue).await {
                Err(error) => error,
                fetched => return fetched,
            };
            let is_alive = match (&error, error.reason()) {
                (NodeError::Transfer(TransferError::Link { .. }), _)
                | (NodeError::Model(ModelError::Reported(_)), Reason::Internal) => false,
                (NodeError::Model(ModelError::InUse { .. }), _)
                | (NodeError::Model(ModelError::Reported(_)), Reason::Refused | Reason::Busy | Reason::Unavailable) => {
                    true
                }
                _ => return Err(error),
            };
            if is_alive || record.passes().progress() != reached.as_ref() {
                alive_at = Instant::now();
            } else if alive_at.elapsed() >= SOURCE_PATIENCE {
                let message = format!("its source has been out of reach for {}s: {error}", SOURCE_PATIENCE.as_secs());
                return Err(ModelError::Reported(Fault { reason: Reason::NotFound, message }).into());
            }
            let obstacle = error.to_string();
            let note = |record: &mut Record| {
                if record.pass().is_some_and(|ordered| ordered.token == pass.token) {
                    record.status.obstacle = Some(obstacle.clone().into());
                }
            };
            *record = self.cx.store.amend(record.id(), &note).await?;
            unless(&stop, sleep(pause)).await?;
            pause = SLOWEST_RETRY.min(pause * 2);
        }
    }

    /// Says whether the source has never been formatted.
    pub(super) async fn fetch(&self, record: &mut Record, pass: &Pass, has_residue: bool) -> Result<bool> {
        let stop = self.stop_for_pass(record, pass);
        let source = self.source_for(record, pass, &stop).await?;
        let _turn = self.await_turn(record, pass, &stop).await?;

        let id = record.id().clone();
        let pool = self.cx.pools.of(record)?;
        let path = pool.storage.locate(&id).await?;
        let disk = Arc::new(open_disk(id.clone(), path.clone(), Disk::open_for_writing).await?);
        let progress = Progress { pass: pass.token.clone(), ..record.passes().progress().cloned().unwrap_or_default() };
        let method = match pass {
            Pass { fresh: true, .. } => Method::Whole,
            Pass { base: Some(_), .. } => Method::Changes,
            Pass { .. } => Method::Compare,
        };
        let mut receiver = Receiver::new(disk.clone(), method, progress);
        // The source of a move or a mirror may be gone before anyone reads the copy.
        (receiver.is_clean, receiver.verifies) = (pass.fresh && !has_residue, record.identity.source.is_none());

        let (header, answers) = loop {
            let rest = receiver.progress.offset.0..disk.size;
            let digests = if receiver.method == Method::Compare {
                let allocated = allocated(&self.local.thin, &pool, &disk, &path).await?;
                digests_of(disk.clone(), allocated, !has_residue, rest.clone())
            } else {
                stream::empty().boxed()
            };
            match unless(&stop, begin(&*source, receiver.method, rest, digests)).await?? {
                (header, _) if header.untracked && receiver.method == Method::Changes => {
                    receiver.method = Method::Compare;
                }
                opened => break opened,
            }
        };
        let is_raw = matches!(record.placement.storage, Storage::Local { content: Content::Block, .. });
        check_sectors(header.sector_size, disk.sector_size, is_raw)?;
        receiver.progress.total = receiver.progress.read.plus(Bytes(header.to_read));
        self.receive(record, receiver, answers, &stop).await.map(|()| header.blank)
    }

    /// Moves and promotions need none. Those that a tenant has slowed have turns of their own, and hold up no others.
    async fn await_turn(&self, record: &mut Record, pass: &Pass, stop: &Stop) -> Result<Option<SemaphorePermit<'_>>> {
        if record.identity.source.is_none() && (record.mirror().is_none() || pass.role != Role::Interim) {
            return Ok(None);
        }
        let is_slowed = record.intake().is_some_and(|intake| intake.rate.is_some());
        let turns = if is_slowed { &self.slow_transfers } else { &self.transfers };
        if turns.available_permits() == 0 {
            self.cx
                .save(record, |record| {
                    record.status.obstacle = Some(Obstacle::Other("it waits for other transfers to end".into()))
                })
                .await?;
        }
        unless(stop, turns.acquire()).await.map(Result::ok)
    }

    fn stop_for_pass(&self, record: &Record, pass: &Pass) -> Stop {
        let (store, key, token) = (self.cx.store.clone(), record.key().clone(), pass.token.clone());
        let is_replaced = move || {
            store.cache().get(&key).is_some_and(|seen| seen.pass().is_none_or(|ordered| ordered.token != token))
        };
        self.cx.stop_for(record.id()).or_when(is_replaced)
    }

    /// Connects to what the pass reads, after growing the volume to the size of that.
    async fn source_for(&self, record: &mut Record, pass: &Pass, stop: &Stop) -> Result<Box<dyn BlockSource>> {
        let from = pass.from.as_ref().ok_or(ModelError::Missing("a source"))?;
        let source = self.cx.store.find(from).await?.ok_or_else(|| ModelError::NoSuchVolume(from.to_string()))?;
        if source.size() > record.size() {
            let size = grow(
                &self.cx,
                &self.ledger,
                record,
                SizeRange { required: source.size(), limit: None },
                Content::Block,
            )
            .await?;
            self.cx
                .save(record, |record| record.status.allocation.iter_mut().for_each(|room| room.size = size))
                .await?;
        }
        let node = self.connect(&source.placement.node, stop).await?;
        Ok(Box::new(PeerSource { node, copy: record.id().clone(), pass: pass.token.clone() }))
    }

    async fn connect(&self, node: &str, stop: &Stop) -> Result<Arc<dyn PeerApi>> {
        if node == self.cx.name {
            return Ok(self.local.clone());
        }
        let Some(identity) = &self.identity else {
            let problem = format!("the agent on node {} needs --peer-ip", self.cx.name);
            return Err(TransferError::Link { node: node.into(), problem }.into());
        };
        let report = self.cx.store.report_of(node).await?;
        Ok(unless(stop, RemotePeer::connect(identity, node, report)).await??)
    }

    async fn receive(
        &self,
        record: &mut Record,
        mut receiver: Receiver,
        mut answers: Answers,
        stop: &Stop,
    ) -> Result<()> {
        let (mut noted_at, mut due) = (Instant::now(), Instant::now());
        while !receiver.is_complete() {
            let next = async {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                answers.next().await
            };
            let Some(Body::Piece(piece)) = unless(stop, next).await?.transpose()? else {
                return Err(TransferError::Damaged(format!("it has ended at {}", receiver.progress.offset)).into());
            };
            if let Some(rate) = self.rate_for(record) {
                // Time that was lost waiting is not made up for in a burst.
                let earliest = Instant::now().checked_sub(STOP_POLL).unwrap_or(due);
                due = due.max(earliest) + Duration::from_nanos(piece.data.len() as u64 * 1_000_000_000 / rate.0.max(1));
            }
            let taken = blocking(move || receiver.take(&piece).map(|()| receiver)).await;
            receiver = taken.map_err(|error| explain(error.into(), record))?;
            if noted_at.elapsed() >= NOTE_INTERVAL && !receiver.is_complete() {
                self.note(record, &receiver).await?;
                noted_at = Instant::now();
            }
        }
        // Closing may change the copy, and after a kill none of it must then be fetched again.
        self.note(record, &receiver).await
    }

    /// A copy within the node is as much a load on its disks, and is limited too.
    fn rate_for(&self, record: &Record) -> Option<Bytes> {
        record.intake().and_then(|intake| intake.rate).into_iter().chain(self.rate).min()
    }

    async fn note(&self, record: &mut Record, receiver: &Receiver) -> Result<()> {
        flush(record, receiver).await?;
        let note = |record: &mut Record| {
            if record.pass().is_some_and(|pass| pass.token == receiver.progress.pass) {
                (record.status.progress, record.status.obstacle) = (Some(receiver.progress.clone().into()), None);
            }
        };
        *record = self.cx.store.amend(record.id(), &note).await?;
        if record.passes().progress().is_some() { Ok(()) } else { Err(NodeError::Cancelled) }
    }
}

async fn flush(record: &Record, receiver: &Receiver) -> Result<()> {
    let sink = receiver.sink.clone();
    let flushed = blocking(move || sink.flush().doing("flush the copy")).await;
    flushed.inspect(|()| crash::point("flushing the copy")).map_err(|error| explain(error.into(), record))
}

/// Gives up on `work` once `stop` is due.
async fn unless<T>(stop: &Stop, work: impl Future<Output = T>) -> Result<T> {
    let stopped = async {
        while !stop.is_due() {
            sleep(STOP_POLL).await;
        }
    };
    tokio::select! {
        biased;
        () = stopped => Err(NodeError::Cancelled),
        outcome = work => Ok(outcome),
    }
}

fn explain(error: NodeError, record: &Record) -> NodeError {
    match &error {
        NodeError::Host(HostError::Io { cause, .. })
            if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
        {
            let (pool, node) = (record.pool().unwrap_or_default(), &record.placement.node);
            let message = format!("pool {pool} on node {node} is full ({error}); free some space or grow the pool");
            ModelError::Reported(Fault { reason: Reason::Exhausted, message }).into()
        }
        NodeError::Host(HostError::Io { cause, .. }) if cause.kind() == ErrorKind::Interrupted => NodeError::Cancelled,
        _ => error,
    }
}

/// A filesystem mounts on smaller sectors than it was made for. A raw volume may count in them, as a partition table does.
fn check_sectors(theirs: u64, ours: u64, is_raw: bool) -> Result<()> {
    if theirs == ours || theirs > ours && !is_raw {
        return Ok(());
    }
    Err(ModelError::invalid(
        "pool",
        format!("its source has sectors of {theirs} bytes, and could be unusable on these of {ours}"),
    )
    .into())
}

async fn begin(
    source: &dyn BlockSource,
    method: Method,
    range: Range<u64>,
    digests: Digests,
) -> Result<(Header, Answers)> {
    let mut answers = source.read(method, range, digests).await?;
    Ok((header_of(&mut answers).await?, answers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_filesystem_may_go_to_other_sectors_and_only_to_smaller_ones() {
        let sizes = [(512, 512), (4096, 512), (512, 4096)];
        let allowed = |is_raw| sizes.map(|(theirs, ours)| check_sectors(theirs, ours, is_raw).is_ok());
        assert_eq!((allowed(false), allowed(true)), ([true, true, false], [true, false, false]));
    }
}
