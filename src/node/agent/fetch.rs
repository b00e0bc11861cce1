//! Fetches the bytes of one pass, at the pace that is allowed, and notes in the record how far it has come.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, sleep, sleep_until},
};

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
        record::{Record, Storage},
        size::{Bytes, SizeRange},
    },
    node::{
        Node,
        error::{NodeError, Result},
        supply,
    },
    transfer::{
        Answers, Caller, Digests, Supplier,
        chunks::digests_of,
        client::Remote,
        error::TransferError,
        header_of,
        receive::Receiver,
        wire::{Header, Method, Order, answer::Body},
    },
    work::{crash, stop::Stop, tasks::blocking},
};

/// How often the copy is flushed and its progress noted. A pass that is cut short loses no more than this.
const NOTE_INTERVAL: Duration = Duration::from_secs(2);
const STOP_POLL: Duration = Duration::from_millis(200);
/// A promotion gives up on a source that is out of reach for this long. An agent that only restarts is back by then.
const SOURCE_PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_RETRY: Duration = Duration::from_secs(3);

impl Node {
    /// `fetch` for a promotion. It waits for as long as the source is in use, and fails with `NotFound` once the source
    /// has been unreachable or unreadable for `SOURCE_PATIENCE`.
    pub(super) async fn fetch_last_changes(
        self: &Arc<Self>,
        record: &mut Record,
        pass: &Pass,
        has_residue: bool,
    ) -> Result<bool> {
        let (stop, mut alive_at, mut pause) = (self.stop_for_pass(record, pass), Instant::now(), STOP_POLL);
        loop {
            let reached = record.progress().cloned();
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
            if is_alive || record.progress() != reached.as_ref() {
                alive_at = Instant::now();
            } else if alive_at.elapsed() >= SOURCE_PATIENCE {
                let message = format!("its source has been out of reach for {}s: {error}", SOURCE_PATIENCE.as_secs());
                return Err(ModelError::Reported(Fault { reason: Reason::NotFound, message }).into());
            }
            let obstacle = error.to_string();
            let note = |record: &mut Record| {
                if record.pass().is_some_and(|ordered| ordered.token == pass.token) {
                    record.status.obstacle = Some(obstacle.clone());
                }
            };
            *record = self.store.amend(record.id(), &note).await?;
            unless(&stop, sleep(pause)).await?;
            pause = SLOWEST_RETRY.min(pause * 2);
        }
    }

    /// Says whether the source has never been formatted.
    pub(super) async fn fetch(self: &Arc<Self>, record: &mut Record, pass: &Pass, has_residue: bool) -> Result<bool> {
        let stop = self.stop_for_pass(record, pass);
        let supplier = self.supplier_for(record, pass, &stop).await?;
        let _turn = self.await_turn(record, pass, &stop).await?;

        let id = record.id().clone();
        let pool = self.pools.of(record)?;
        let path = pool.storage.locate(&id).await?;
        let disk = Arc::new(supply::open(id.clone(), path.clone(), Disk::open_for_writing).await?);
        let progress = Progress { pass: pass.token.clone(), ..record.progress().cloned().unwrap_or_default() };
        let method = match pass {
            Pass { fresh: true, .. } => Method::Whole,
            Pass { base: Some(_), .. } => Method::Changes,
            Pass { .. } => Method::Compare,
        };
        let mut receiver = Receiver::new(disk, method, progress);
        // The source of a move or a mirror may be gone before anyone reads the copy.
        (receiver.is_clean, receiver.verifies) = (pass.fresh && !has_residue, record.spec.source.is_none());

        let (header, answers) = loop {
            let digests = if receiver.method == Method::Compare {
                let (disk, start) = (receiver.disk.clone(), receiver.progress.offset.0);
                let (allocated, rest) = (self.allocated(&pool, &disk, &path).await?, start..disk.size);
                digests_of(disk, allocated, !has_residue, rest)
            } else {
                stream::empty().boxed()
            };
            match unless(&stop, open(&supplier, record, &receiver, digests)).await?? {
                (header, _) if header.untracked && receiver.method == Method::Changes => {
                    receiver.method = Method::Compare;
                }
                opened => break opened,
            }
        };
        let is_raw = matches!(record.spec.storage, Storage::Local { content: Content::Block, .. });
        check_sectors(header.sector_size, receiver.disk.sector_size, is_raw)?;
        receiver.progress.total = receiver.progress.read.plus(Bytes(header.to_read));
        self.receive(record, receiver, answers, &stop).await.map(|()| header.blank)
    }

    /// Moves and promotions need none. Those that a tenant has slowed have turns of their own, and hold up no others.
    async fn await_turn(&self, record: &mut Record, pass: &Pass, stop: &Stop) -> Result<Option<SemaphorePermit<'_>>> {
        if record.spec.source.is_none() && (record.mirror().is_none() || pass.role != Role::Interim) {
            return Ok(None);
        }
        let is_slowed = record.spec.intake.as_ref().is_some_and(|intake| intake.rate.is_some());
        let turns = if is_slowed { &self.slow_transfers } else { &self.transfers };
        if turns.available_permits() == 0 {
            self.save(record, |record| record.status.obstacle = Some("it waits for other transfers to end".into()))
                .await?;
        }
        unless(stop, turns.acquire()).await.map(Result::ok)
    }

    fn stop_for_pass(&self, record: &Record, pass: &Pass) -> Stop {
        let (store, key, token) = (self.store.clone(), record.key().clone(), pass.token.clone());
        let is_replaced = move || {
            store.cache().get(&key).is_some_and(|seen| seen.pass().is_none_or(|ordered| ordered.token != token))
        };
        self.stop_for(record.id()).or_when(is_replaced)
    }

    /// It first grows the volume to the size of its source.
    async fn supplier_for(
        self: &Arc<Self>,
        record: &mut Record,
        pass: &Pass,
        stop: &Stop,
    ) -> Result<Arc<dyn Supplier>> {
        let from = pass.from.as_ref().ok_or(ModelError::Missing("a source"))?;
        let source = self.store.find(from).await?.ok_or_else(|| ModelError::NoSuchVolume(from.to_string()))?;
        if source.size() > record.size() {
            let size = self.grow(record, SizeRange { required: source.size(), limit: None }, Content::Block).await?;
            self.save(record, |record| record.status.allocation.iter_mut().for_each(|room| room.size = size)).await?;
        }
        let node = &source.spec.node;
        if *node == self.name {
            return Ok(self.clone());
        }
        if self.peer.get().is_none() {
            let problem = format!("the agent on node {} needs --peer-ip", self.name);
            return Err(TransferError::Link { node: node.clone(), problem }.into());
        }
        let report = self.store.report_of(node).await?;
        Ok(unless(stop, Remote::connect(&self.identity, node, report)).await??)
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
        record.spec.intake.as_ref().and_then(|intake| intake.rate).into_iter().chain(self.transfer_rate).min()
    }

    async fn note(&self, record: &mut Record, receiver: &Receiver) -> Result<()> {
        flush(record, receiver).await?;
        let note = |record: &mut Record| {
            if record.pass().is_some_and(|pass| pass.token == receiver.progress.pass) {
                (record.status.progress, record.status.obstacle) = (Some(receiver.progress.clone().into()), None);
            }
        };
        *record = self.store.amend(record.id(), &note).await?;
        if record.progress().is_some() { Ok(()) } else { Err(called_off()) }
    }
}

async fn open(
    supplier: &Arc<dyn Supplier>,
    record: &Record,
    receiver: &Receiver,
    digests: Digests,
) -> Result<(Header, Answers)> {
    let (Receiver { disk, method, progress, .. }, copy) = (receiver, record.id().to_string());
    let (start, end) = (progress.offset.0, disk.size);
    let order = Order { copy, pass: progress.pass.clone(), method: (*method).into(), start, end };
    let mut answers = supplier.clone().read(Caller::ThisProcess, order, digests).await?;
    Ok((header_of(&mut answers).await?, answers))
}

async fn flush(record: &Record, receiver: &Receiver) -> Result<()> {
    let disk = receiver.disk.clone();
    let flushed = blocking(move || disk.sync().doing("flush the copy")).await;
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
        () = stopped => Err(called_off()),
        outcome = work => Ok(outcome),
    }
}

/// The record is then read again.
fn called_off() -> NodeError {
    NodeError::Cancelled
}

fn explain(error: NodeError, record: &Record) -> NodeError {
    match &error {
        NodeError::Host(HostError::Io { cause, .. })
            if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
        {
            let (pool, node) = (record.pool().unwrap_or_default(), &record.spec.node);
            let message = format!("pool {pool} on node {node} is full ({error}); free some space or grow the pool");
            ModelError::Reported(Fault { reason: Reason::Exhausted, message }).into()
        }
        NodeError::Host(HostError::Io { cause, .. }) if cause.kind() == ErrorKind::Interrupted => called_off(),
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
