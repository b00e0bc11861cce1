//! The controller's read-only calls.

use super::legs::check_offered;
use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        capability::Capability,
        encryption::HEADER_SIZE,
        error::ModelError,
        health::{self, Condition},
        id::VolumeId,
        node::{Topology, within},
        parameters::Parameters,
        record::{Record, status::Phase},
        size::Bytes,
    },
    store::{Selection, Store, cache::Index},
};

/// The capacity reported for NFS. An export's free space is the server's business, and the scheduler must not reject a
/// node over it.
const NFS_CAPACITY: Bytes = Bytes(1 << 60);

#[derive(Default)]
pub struct Capacity {
    pub available: Bytes,
    pub largest_volume: Bytes,
}

/// Returns the record of a volume that is ready and not being deleted, or fails with `NoSuchVolume`.
pub async fn get_volume(store: &dyn Store, volume: &str) -> Result<Record> {
    let record = find_record(store, volume, |id| !id.is_snapshot()).await?;
    record.filter(Record::is_usable).ok_or_else(|| ModelError::NoSuchVolume(volume.into()).into())
}

/// Returns the usable volumes in order of id.
pub async fn list_volumes(store: &dyn Store) -> Result<Vec<Record>> {
    let mut records = store.list(Selection::Volumes).await?;
    records.retain(Record::is_usable);
    records.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    Ok(records)
}

/// Returns a function that judges volumes by what the nodes have last reported.
pub fn volume_conditions(store: &dyn Store) -> impl Fn(&Record) -> Condition {
    let nodes = store.nodes().all();
    move |record| health::of_volume(record, &nodes, &store.cache().indexed(Index::CopiesOf(record.id())))
}

/// Returns the room for volumes of this class in `place`. Where no volume can be made, that is zero and not an error:
/// after an error the scheduler would keep an old figure.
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
    // Too few nodes are left to CreateVolume, whose refusal names the cause.
    let needs_legs = parameters.replicas()? > 1 && check_offered(&nodes).is_ok();
    let reports = reports.filter(|pool| pool.takes_legs || !needs_legs);
    let header = if parameters.flag("encrypted")? { HEADER_SIZE } else { Bytes(0) };
    let rooms: Vec<Bytes> =
        reports.map(|pool| pool.space.available.minus(header)).filter(|room| *room >= content.minimum_size()).collect();
    Ok(Capacity { available: rooms.iter().copied().sum(), largest_volume: rooms.into_iter().max().unwrap_or_default() })
}

/// Returns a snapshot's record, whatever its state.
pub(super) async fn find_snapshot(store: &dyn Store, id: &str) -> Result<Option<Record>, ApiError> {
    find_record(store, id, VolumeId::is_snapshot).await
}

/// Finds nothing for text that is not an id of the wanted kind.
async fn find_record(
    store: &dyn Store,
    id: &str,
    is_wanted: fn(&VolumeId) -> bool,
) -> Result<Option<Record>, ApiError> {
    match VolumeId::parse(id).filter(is_wanted) {
        Some(id) => store.find(&id).await,
        None => Ok(None),
    }
}

/// Returns the record of a user's snapshot that has been taken, or fails with `NoSuchSnapshot`. Finds no backup.
pub async fn get_local_snapshot(store: &dyn Store, snapshot: &str) -> Result<Record> {
    let record = find_snapshot(store, snapshot).await?;
    record.filter(is_taken).ok_or_else(|| ModelError::NoSuchSnapshot(snapshot.into()).into())
}

/// Whether a user's snapshot has its point in time, and so may be listed.
pub(super) fn is_taken(record: &Record) -> bool {
    let is_a_users = record.serves().is_none();
    is_a_users && record.status.cut_at.is_some() && !record.is_doomed() && record.status.phase != Phase::Failed
}

/// `get_volume`, which also fails while data is still being copied into the volume.
pub(super) async fn get_whole(store: &dyn Store, volume: &str) -> Result<Record> {
    let record = get_volume(store, volume).await?;
    record.check_whole()?;
    Ok(record)
}
