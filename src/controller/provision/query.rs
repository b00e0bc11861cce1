//! The controller's read-only calls.

use crate::{
    controller::error::{ControllerError, Result},
    model::{
        capability::Capability,
        error::ModelError,
        health::{self, Condition},
        id::VolumeId,
        node::{Topology, within},
        parameters::Parameters,
        record::{Record, status::Phase},
        size::Bytes,
    },
    store::{Selection, Store},
};

/// An export's free space is the server's business, and the scheduler must not turn a node down over it.
const NFS_CAPACITY: Bytes = Bytes(1 << 60);

#[derive(Default)]
pub struct Capacity {
    pub available: Bytes,
    pub largest_volume: Bytes,
}

pub async fn get_volume(store: &dyn Store, volume: &str) -> Result<Record> {
    Ok(find_record(store, volume, false)
        .await?
        .filter(Record::is_usable)
        .ok_or_else(|| ModelError::NoSuchVolume(volume.into()))?)
}

/// In order of id.
pub async fn list_volumes(store: &dyn Store) -> Result<Vec<Record>> {
    let mut records = store.list(Selection::Volumes).await?;
    records.retain(Record::is_usable);
    records.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    Ok(records)
}

/// Judges volumes by what the nodes have last reported.
pub fn volume_conditions(store: &dyn Store) -> impl Fn(&Record) -> Condition + use<> {
    let (nodes, broken) = (store.nodes().all(), store.cache().select(health::is_broken_snapshot));
    move |record| health::of_volume(record, &nodes, &broken)
}

/// Zero, not an error, where a volume cannot be made: after an error the scheduler would keep an old figure.
pub fn capacity(
    store: &dyn Store,
    parameters: &Parameters,
    capabilities: &[Capability],
    place: &Topology,
) -> Result<Capacity> {
    if parameters.is_nfs() {
        parameters.export()?;
        let usable = capabilities.iter().all(|capability| capability.check_nfs().is_ok());
        return Ok(if usable {
            Capacity { available: NFS_CAPACITY, largest_volume: NFS_CAPACITY }
        } else {
            Capacity::default()
        });
    }
    let pool = parameters.pool()?;
    parameters.behind_share(&[])?;
    let behind = parameters.behind_share(capabilities);
    let Ok(content) = behind.and_then(|behind| parameters.content(behind.as_deref().unwrap_or(capabilities))) else {
        return Ok(Capacity::default());
    };
    let nodes = store.nodes().all();
    let reports =
        nodes.iter().filter(|node| within(&node.report.topology, place)).filter_map(|node| node.report.pool(pool));
    let rooms: Vec<Bytes> =
        reports.map(|pool| pool.space.available).filter(|room| *room >= content.minimum_size()).collect();
    Ok(Capacity { available: rooms.iter().copied().sum(), largest_volume: rooms.into_iter().max().unwrap_or_default() })
}

/// A volume's id never finds a snapshot, nor the other way round, and any other text finds nothing.
pub(super) async fn find_record(store: &dyn Store, id: &str, snapshot: bool) -> Result<Option<Record>> {
    match VolumeId::parse(id).filter(|id| id.is_snapshot() == snapshot) {
        Some(id) => store.find(&id).await.map_err(ControllerError::from),
        None => Ok(None),
    }
}

pub async fn get_snapshot(store: &dyn Store, snapshot: &str) -> Result<Record> {
    Ok(find_record(store, snapshot, true)
        .await?
        .filter(is_taken)
        .ok_or_else(|| ModelError::NoSuchSnapshot(snapshot.into()))?)
}

/// In order of id. An empty filter lets all through.
pub async fn list_snapshots(store: &dyn Store, snapshot: &str, source: &str) -> Result<Vec<Record>> {
    let mut records = if snapshot.is_empty() {
        store.list(Selection::Snapshots).await?
    } else {
        find_record(store, snapshot, true).await?.into_iter().collect()
    };
    let of_source = |record: &Record| source.is_empty() || record.identity.source == VolumeId::parse(source);
    records.retain(|record| is_taken(record) && of_source(record));
    records.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    Ok(records)
}

/// Whether a user's snapshot has its point in time, and so may be listed.
pub(super) fn is_taken(record: &Record) -> bool {
    let is_a_users = record.serves().is_none();
    is_a_users && record.status.cut_at.is_some() && !record.is_doomed() && record.status.phase != Phase::Failed
}

/// The volume, unless data is still being copied into it.
pub(super) async fn get_whole(store: &dyn Store, volume: &str) -> Result<Record> {
    get_volume(store, volume)
        .await
        .and_then(|record| record.check_whole().map(|()| record).map_err(ControllerError::from))
}
