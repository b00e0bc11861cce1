//! Reports orphans as events and metrics, and never removes one. Every replica runs it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;

use super::error::Result;
use crate::{
    kube::{
        crds,
        events::Notice,
        orphans::{self, Orphan, Problem},
        owners::Owners,
    },
    metrics::Metrics,
    model::{id::VolumeId, node::NodeReport, size::Bytes, sweep::sweep_interval},
    store::Store,
    work::tasks::Tasks,
};

/// Limits the events of one sweep, as after the loss of every record. The metric still counts all orphans.
const MAX_EVENTS: usize = 50;

pub fn start(tasks: &Tasks, client: Client, store: Arc<dyn Store>, metrics: Arc<Metrics>, grace: Duration) {
    tasks.background(async move {
        let mut suspects = HashSet::new();
        loop {
            if let Err(error) = sweep(&client, &*store, &metrics, &mut suspects).await {
                tracing::warn!("the search for orphans failed: {error}");
            }
            tokio::time::sleep(sweep_interval(grace)).await;
        }
    });
}

async fn sweep(client: &Client, store: &dyn Store, metrics: &Metrics, suspects: &mut HashSet<VolumeId>) -> Result<()> {
    let reports: BTreeMap<String, NodeReport> =
        store.nodes().all().into_iter().map(|node| (node.name, Arc::unwrap_or_clone(node.report))).collect();
    // Cached records will do, since a report destroys nothing. A live list would double the controller's peak memory.
    let records = store.cache().select(|_| true);
    let reported: Vec<_> =
        reports.values().flat_map(|report| &report.sweep.orphans).map(|orphan| &orphan.label.identity).collect();
    let owners = Owners::read_sparingly(client, &records, &reported).await?;
    let mut found = orphans::find(records.iter().map(Arc::as_ref), &reports, &owners);
    drop(owners);
    found.retain(|orphan| orphan.problem != Problem::OtherCluster);
    // A record that lacks an owner in only one sweep may just be between two steps.
    let earlier = std::mem::replace(suspects, found.iter().map(|orphan| orphan.id().clone()).collect());
    found.retain(|orphan| orphan.problem != Problem::NoOwner || earlier.contains(orphan.id()));

    let unlisted: usize = reports.values().map(|report| report.sweep.unlisted).sum();
    for problem in Problem::ALL {
        let sizes: Vec<_> =
            found.iter().filter(|orphan| orphan.problem == problem).map(|orphan| orphan.record.size()).collect();
        let count = sizes.len() + if problem == Problem::NoRecord { unlisted } else { 0 };
        metrics.set_orphans(problem.name(), count, sizes.into_iter().sum::<Bytes>().signed());
    }
    for orphan in found.iter().take(MAX_EVENTS) {
        warning(orphan).post(client).await;
    }
    Ok(())
}

fn warning(orphan: &Orphan) -> Notice {
    let (record, resource) = (&orphan.record, crds::resource(orphan.id().key().kind));
    let (kind, name, uid) = match orphan.problem {
        Problem::NoOwner => (resource.kind, record.key().name.clone(), Some(record.revision.uid.clone())),
        _ => ("NodePools".into(), record.placement.node.clone(), None),
    };
    let claim = record.identity.claim.as_ref().map(|claim| format!(", made for claim {claim}")).unwrap_or_default();
    let (id, problem) = (orphan.id(), orphan.problem.name());
    Notice {
        is_warning: true,
        about: ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(kind),
            name: Some(name),
            uid,
            ..ObjectReference::default()
        },
        reason: "Orphaned",
        message: format!("{problem}: {id} ({}{claim}): {}. See `cistern orphans`", record.size(), orphan.advice()),
    }
}
