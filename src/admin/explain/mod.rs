//! `cistern explain`: follows a claim or a VolumeSnapshot through its class, the nodes' room, its record, its node and
//! its pods, and says what is wrong. Runs in the command's process, and changes nothing.
//!
//! `facts`, `snapshot_facts`, `installation` and `warnings` do the reading, and `tenant` reads the little that a tenant may.
//! The other modules are pure functions of what they have read.

mod advice;
mod claim;
mod facts;
mod installation;
mod pending;
mod pod;
mod shared_volume;
mod snapshot;
mod snapshot_facts;
pub mod tenant;
mod volume;
mod warnings;

use std::sync::Arc;

use kube::Client;

use self::{
    claim::judge_claim,
    facts::{DataSource, Facts},
    installation::Installation,
    shared_volume::judge_shared_volume,
    snapshot::judge_snapshot,
    snapshot_facts::SnapshotFacts,
};
use super::{definitions::missing_definitions, error::Result};
use crate::{
    inventory::shared_volumes::{SharedVolumeSummary, shared_volumes},
    kube::snapshots::{HOW_TO_INSTALL, has_snapshot_api},
    model::{claim::ClaimName, diagnosis::Findings},
    store::Store,
};

/// Explains everything that has this name.
pub async fn explain(client: &Client, store: &dyn Store, name: &ClaimName) -> Result<Findings> {
    let (mut findings, missing) = (Findings::default(), missing_definitions(client).await?);
    if !missing.is_empty() {
        let fix = "run `cistern crds | kubectl apply --server-side -f -`; Helm does not add CRDs at an upgrade";
        findings.fault("installation", format!("the cluster lacks the CRDs {}", missing.join(", ")), fix);
        return Ok(findings);
    }
    let installation = Arc::new(Installation::read(client, store).await?);
    let facts = Box::pin(Facts::read(client, store, installation.clone(), name)).await?;
    let is_named = |volume: &SharedVolumeSummary| {
        let is_in_reach = volume.namespace.as_ref().is_none_or(|namespace| *namespace == name.namespace);
        volume.claim == name.name || facts.is_none() && is_in_reach && volume.name == name.name
    };
    let shared = shared_volumes(client).await?.into_iter().find(is_named);

    // A claim that waits for a snapshot is explained by that snapshot first.
    let source = match facts.as_ref().and_then(|facts| facts.source.as_ref()) {
        Some(DataSource::Snapshot(source)) => Some(ClaimName { name: source.clone(), ..name.clone() }),
        _ => None,
    };
    let has_snapshots = has_snapshot_api(client).await?;
    let wanted = source.as_ref().unwrap_or(name);
    let snapshot =
        if has_snapshots { Box::pin(SnapshotFacts::read(client, store, &installation, wanted)).await? } else { None };
    match (&snapshot, &source) {
        (Some(snapshot), _) => judge_snapshot(snapshot, &installation, &mut findings),
        (None, Some(source)) if has_snapshots => {
            findings.fault(
                format!("snapshot {source}"),
                "it does not exist",
                "correct the claim's dataSource; it must be in the same namespace",
            );
        }
        (None, Some(source)) => {
            findings.fault(format!("snapshot {source}"), "the cluster has no snapshot CRDs", HOW_TO_INSTALL);
        }
        (None, None) if facts.is_none() && shared.is_none() => {
            findings.nothing_named(name);
            if !has_snapshots {
                findings.notice("snapshots", "the cluster has no snapshot CRDs", HOW_TO_INSTALL);
            }
        }
        (None, None) => {}
    }
    if let Some(facts) = &facts {
        judge_claim(facts, &mut findings);
    }
    if let Some(volume) = shared {
        judge_shared_volume(volume, &mut findings);
    }
    Ok(findings)
}
