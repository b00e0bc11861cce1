//! The rows of the listing commands. Their fields are the `-o json` interface.

use std::collections::HashMap;

use serde::Serialize;

use super::{Inventory, shared_volumes::SharedVolumeSummary};
use crate::model::{
    activity::{Io, Rates},
    claim::ClaimName,
    damage::UnreadableRecord,
    id::VolumeId,
    record::{Record, desired::State, placement::Storage, status::Phase},
    row::VolumeRow,
    size::Bytes,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    pub node: String,
    pub pool: String,
    pub default: bool,
    pub size: Option<Bytes>,
    pub available: Bytes,
    /// What deleted volumes hold until they are wiped.
    pub wiping: Bytes,
    pub used_percent: Option<u8>,
    pub metadata_percent: Option<u8>,
    pub volumes: usize,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Volumes,
    Snapshots,
    Shares,
}

impl Listing {
    pub fn has(self, id: &VolumeId) -> bool {
        match self {
            Self::Volumes => !id.is_snapshot(),
            Self::Snapshots => id.is_snapshot(),
            Self::Shares => id.is_share(),
        }
    }
}

pub fn pool_rows(inventory: &Inventory) -> Vec<PoolRow> {
    let mut counts = HashMap::new();
    for record in inventory.records.iter().filter(|record| !record.id().is_snapshot()) {
        *counts.entry((record.placement.node.as_str(), record.pool())).or_insert(0) += 1;
    }
    let pools = inventory.nodes.iter().flat_map(|node| node.report.pools.iter().map(move |pool| (node, pool)));
    let rows = pools.map(|(node, pool)| PoolRow {
        node: node.name.clone(),
        pool: pool.name.clone(),
        default: pool.default,
        size: pool.fullness.map(|fullness| fullness.size),
        available: pool.space.available,
        wiping: pool.wiping.unwrap_or_default(),
        used_percent: pool.fullness.map(|fullness| fullness.data_percent),
        metadata_percent: pool.fullness.and_then(|fullness| fullness.metadata_percent),
        volumes: counts.get(&(node.name.as_str(), Some(pool.name.as_str()))).copied().unwrap_or(0),
        problem: (!node.up).then(|| "its node is not ready".into()).or_else(|| pool.problem.clone()),
    });
    rows.collect()
}

/// Returns the rows in order of namespace, claim and name.
pub fn volume_rows(inventory: &Inventory, listing: Listing, shared: &[SharedVolumeSummary]) -> Vec<VolumeRow> {
    let (health, summed) = (inventory.health(), inventory.io_of_all_nodes());
    let row = |record: &Record| {
        volume_row(inventory, &summed, record, record.obstacle().map(String::from).or_else(|| health(record)))
    };
    let mut rows: Vec<VolumeRow> =
        inventory.records.iter().filter(|record| listing.has(record.id())).map(|record| row(record)).collect();
    let is_of_listed_kind = |record: &&UnreadableRecord| {
        listing == if record.key.kind.is_snapshot() { Listing::Snapshots } else { Listing::Volumes }
    };
    rows.extend(inventory.unreadable.iter().filter(is_of_listed_kind).map(|record| unreadable_row(inventory, record)));
    for volume in shared {
        let data =
            inventory.records.iter().find(|record| Some(&record.identity.volume_name) == volume.volume_name.as_ref());
        rows.push(shared_volume_row(volume, data.map(|record| row(record)).unwrap_or_default()));
    }
    rows.sort_by(|a, b| (&a.namespace, &a.claim, &a.name, &a.id).cmp(&(&b.namespace, &b.claim, &b.name, &b.id)));
    rows
}

/// `data` is the row of the volume that has its data.
pub fn shared_volume_row(volume: &SharedVolumeSummary, data: VolumeRow) -> VolumeRow {
    let failed_sync = volume.sync_error.as_ref().map(|error| format!("its sync fails: {error}"));
    VolumeRow {
        namespace: volume.namespace.clone(),
        claim: Some(volume.name.clone()),
        state: if volume.problem.is_some() { "Pending" } else { "Ready" }.into(),
        problem: volume.problem.clone().or(failed_sync).or(data.problem),
        ..data
    }
}

/// Only a PersistentVolume can say which volume and claim the record is for.
fn unreadable_row(inventory: &Inventory, record: &UnreadableRecord) -> VolumeRow {
    let with_its_key = |(handle, claim)| Some((VolumeId::parse(handle).filter(|id| *id.key() == record.key)?, claim));
    let (id, claim): (_, Option<&ClaimName>) =
        inventory.claims.iter().map(|(handle, claim)| (handle.as_str(), claim)).find_map(with_its_key).unzip();
    let (namespace, claim) = claim.cloned().map(|claim| (claim.namespace, claim.name)).unzip();
    VolumeRow {
        namespace,
        claim,
        name: record.key.to_string(),
        id,
        state: "Damaged".into(),
        problem: Some(record.problem.clone()),
        ..VolumeRow::default()
    }
}

fn volume_row(
    inventory: &Inventory,
    summed: &HashMap<&str, Io<Rates>>,
    record: &Record,
    problem: Option<String>,
) -> VolumeRow {
    let (id, activity) = (record.id().to_string(), inventory.activity(record));
    let volume = record
        .identity
        .source
        .as_ref()
        .filter(|_| record.id().is_snapshot())
        .map_or_else(|| id.clone(), ToString::to_string);
    let is_on_its_way = record.desired.state != State::Kept || record.intake().is_some() || record.is_fenced();
    let made_for = || record.identity.claim.clone().filter(|_| is_on_its_way).map(ClaimName::from);
    let (namespace, claim) =
        inventory.claims.get(&volume).cloned().or_else(made_for).map(|claim| (claim.namespace, claim.name)).unzip();
    VolumeRow {
        namespace,
        claim,
        name: record.identity.volume_name.clone(),
        id: Some(record.id().clone()),
        node: record.id().is_local().then(|| record.placement.node.clone()),
        place: match &record.placement.storage {
            Storage::Local { .. } => record.pool().map(String::from),
            Storage::Nfs(directory) => Some(directory.source()),
        },
        size: record.status.allocation.is_some().then(|| record.size()),
        used_percent: activity.and_then(|activity| activity.used.get(&id).copied()),
        io: if record.id().is_local() {
            activity.and_then(|activity| activity.io.get(&id))
        } else {
            summed.get(id.as_str())
        }
        .copied(),
        state: state_of(record).into(),
        problem: record
            .status
            .failure
            .as_ref()
            .filter(|_| record.status.phase == Phase::Failed)
            .map(|fault| fault.message.clone())
            .or(problem),
    }
}

/// The one word that listings show for a record's state and phase.
pub fn state_of(record: &Record) -> &'static str {
    match (record.desired.state, record.status.phase) {
        (_, Phase::Failed) => "Failed",
        (State::Retired, _) => "Retired",
        (State::Doomed, _) | (_, Phase::Removing) => "Deleting",
        (_, Phase::Pending | Phase::Creating) => "Creating",
        (State::Provisional, _) => "Binding",
        _ if record.is_uploaded() => "Base",
        _ if record.upload().is_some() => "Uploading",
        _ if record.mirror().is_some() => "Mirror",
        _ if record.is_reverting() => "Reverting",
        _ if record.intake().is_some() => "Filling",
        _ if record.is_fenced() => "Fenced",
        _ if !record.replaced_by().is_empty() => "Replaced",
        _ => "Ready",
    }
}
