//! The rows of the listing commands. Their fields are the `-o json` interface.

use std::collections::HashMap;

use serde::Serialize;

use super::inventory::Inventory;
use crate::{
    controller::shares::declared::summary::SharedVolumeSummary,
    model::{
        grant::ClaimName,
        id::VolumeId,
        record::{Phase, Record, State, Storage},
        size::Bytes,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    pub node: String,
    pub pool: String,
    pub default: bool,
    pub size: Option<Bytes>,
    pub available: Bytes,
    pub used_percent: Option<u8>,
    pub metadata_percent: Option<u8>,
    pub volumes: usize,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Volumes,
    Snapshots,
    Shares,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeRow {
    pub namespace: Option<String>,
    /// For a snapshot, its source's. For a shared volume, that volume's own name.
    pub claim: Option<String>,
    pub name: String,
    pub id: Option<VolumeId>,
    pub node: Option<String>,
    /// Its pool, or its directory on an export.
    pub place: Option<String>,
    pub size: Option<Bytes>,
    pub used_percent: Option<u8>,
    pub state: &'static str,
    pub problem: Option<String>,
}

impl Inventory {
    pub fn pool_rows(&self) -> Vec<PoolRow> {
        let mut counts = HashMap::new();
        for record in self.records.iter().filter(|record| !record.key().kind.is_snapshot()) {
            *counts.entry((record.spec.node.as_str(), record.pool())).or_insert(0) += 1;
        }
        let pools = self.nodes.iter().flat_map(|node| node.report.pools.iter().map(move |pool| (node, pool)));
        let rows = pools.map(|(node, pool)| PoolRow {
            node: node.name.clone(),
            pool: pool.name.clone(),
            default: pool.default,
            size: pool.fullness.map(|fullness| fullness.size),
            available: pool.space.available,
            used_percent: pool.fullness.map(|fullness| fullness.data_percent),
            metadata_percent: pool.fullness.and_then(|fullness| fullness.metadata_percent),
            volumes: counts.get(&(node.name.as_str(), Some(pool.name.as_str()))).copied().unwrap_or(0),
            problem: (!node.up).then(|| "its node is not ready".into()).or_else(|| pool.problem.clone()),
        });
        rows.collect()
    }

    /// In order of namespace, claim and name.
    pub fn volume_rows(&self, sort: Sort, shared: &[SharedVolumeSummary]) -> Vec<VolumeRow> {
        let is_listed = |record: &Record| match sort {
            Sort::Volumes => !record.key().kind.is_snapshot(),
            Sort::Snapshots => record.key().kind.is_snapshot(),
            Sort::Shares => record.id().is_share(),
        };
        let health = self.health();
        let row = |record: &Record| self.row(record, record.status.obstacle.clone().or_else(|| health(record)));
        let mut rows: Vec<VolumeRow> =
            self.records.iter().filter(|record| is_listed(record)).map(|record| row(record)).collect();
        for volume in shared {
            let data = self.records.iter().find(|record| Some(&record.spec.volume_name) == volume.volume_name.as_ref());
            let data = data.map(|record| row(record)).unwrap_or_default();
            let failed_sync = volume.sync_error.as_ref().map(|error| format!("its sync fails: {error}"));
            rows.push(VolumeRow {
                namespace: volume.namespace.clone(),
                claim: Some(volume.name.clone()),
                state: if volume.problem.is_some() { "Pending" } else { "Ready" },
                problem: volume.problem.clone().or(failed_sync).or(data.problem),
                ..data
            });
        }
        rows.sort_by(|a, b| (&a.namespace, &a.claim, &a.name).cmp(&(&b.namespace, &b.claim, &b.name)));
        rows
    }

    fn row(&self, record: &Record, problem: Option<String>) -> VolumeRow {
        let (spec, id) = (&record.spec, record.id().to_string());
        let volume = spec
            .source
            .as_ref()
            .filter(|_| record.key().kind.is_snapshot())
            .map_or_else(|| id.clone(), ToString::to_string);
        let is_on_its_way = spec.state != State::Kept || spec.intake.is_some() || spec.fenced;
        let made_for = || spec.claim.clone().filter(|_| is_on_its_way).map(ClaimName::from);
        let (namespace, claim) =
            self.claims.get(&volume).cloned().or_else(made_for).map(|claim| (claim.namespace, claim.name)).unzip();
        VolumeRow {
            namespace,
            claim,
            name: spec.volume_name.clone(),
            id: Some(record.id().clone()),
            node: record.key().kind.is_local().then(|| spec.node.clone()),
            place: match &spec.storage {
                Storage::Local { .. } => record.pool().map(String::from),
                Storage::Nfs(directory) => Some(directory.source()),
            },
            size: record.status.allocation.as_ref().map(|allocation| allocation.size),
            used_percent: self.node(&spec.node).and_then(|node| node.report.used.get(&id).copied()),
            state: state_of(record),
            problem: record
                .status
                .failure
                .as_ref()
                .filter(|_| record.status.phase == Phase::Failed)
                .map(|fault| fault.message.clone())
                .or(problem),
        }
    }
}

pub fn state_of(record: &Record) -> &'static str {
    match (record.spec.state, record.status.phase) {
        (_, Phase::Failed) => "Failed",
        (State::Retired, _) => "Retired",
        (State::Doomed, _) | (_, Phase::Removing) => "Deleting",
        (_, Phase::Pending | Phase::Creating) => "Creating",
        (State::Provisional, _) => "Binding",
        _ if record.mirror().is_some() => "Mirror",
        _ if record.spec.intake.is_some() => "Filling",
        _ if record.spec.fenced => "Fenced",
        _ if !record.spec.replaced_by.is_empty() => "Replaced",
        _ => "Ready",
    }
}
