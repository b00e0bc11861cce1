//! The controller's sweep. It only reports orphans, as events and metrics.

use std::{collections::HashSet, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use super::{
    Owners,
    orphans::{self, Orphan, Problem},
};
use crate::{
    metrics::Metrics,
    model::{
        DRIVER_NAME,
        error::{Error, Result},
        id::VolumeId,
        sweep::sweep_interval,
    },
    store::{Selection, Store, crds, kube_api::call},
    work::Tasks,
};

/// After the loss of every record, the metric tells how many there are.
const MAX_EVENTS: usize = 50;

pub fn start_sweep(tasks: &Tasks, client: Client, store: Arc<dyn Store>, metrics: Arc<Metrics>, grace: Duration) {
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
    let reports = store.nodes().all().into_iter().map(|node| (node.name, Arc::unwrap_or_clone(node.report))).collect();
    let records = store.list(Selection::All).await?;
    let mut found = orphans::find(&records, &reports, &Owners::read(client).await?);
    // Seen once, a record may just be between two steps.
    let earlier = std::mem::replace(suspects, found.iter().map(|orphan| orphan.id().clone()).collect());
    found.retain(|orphan| orphan.problem != Problem::NoOwner || earlier.contains(orphan.id()));

    let unlisted: usize = reports.values().map(|report| report.sweep.unlisted).sum();
    for problem in Problem::ALL {
        let sizes: Vec<_> =
            found.iter().filter(|orphan| orphan.problem == problem).map(|orphan| orphan.record.size()).collect();
        let count = sizes.len() + if problem == Problem::NoRecord { unlisted } else { 0 };
        metrics.set_orphans(problem.name(), count, sizes.into_iter().sum());
    }
    // Events about objects without a namespace belong in `default`.
    let events = Api::<Event>::namespaced(client.clone(), "default");
    for orphan in found.iter().take(MAX_EVENTS) {
        match call("report", orphan.id(), events.create(&PostParams::default(), &event(orphan))).await {
            Ok(_) | Err(Error::Conflict(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Its name is fixed, so that replicas and later sweeps add nothing until it has expired.
fn event(orphan: &Orphan) -> Event {
    let (record, resource) = (&orphan.record, crds::resource(orphan.id().key().kind));
    let (kind, name, uid) = match orphan.problem {
        Problem::NoOwner => (resource.kind, record.key().name.clone(), Some(record.revision.uid.clone())),
        _ => ("NodePools".into(), record.spec.node.clone(), None),
    };
    let claim = record.spec.claim.as_ref().map(|claim| format!(", made for claim {claim}")).unwrap_or_default();
    let (id, problem, now) = (orphan.id(), orphan.problem.name(), Some(Time(Timestamp::now())));
    Event {
        metadata: ObjectMeta { name: Some(format!("{id}.{}", problem.to_lowercase())), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(resource.api_version),
            kind: Some(kind),
            name: Some(name),
            uid,
            ..ObjectReference::default()
        },
        type_: Some("Warning".into()),
        reason: Some("Orphaned".into()),
        message: Some(format!(
            "{problem}: {id} ({}{claim}): {}. See `cistern orphans`",
            record.size(),
            orphan.advice()
        )),
        source: Some(EventSource { component: Some(DRIVER_NAME.into()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    }
}
