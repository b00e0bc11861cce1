//! ControllerExpandVolume and ControllerModifyVolume: change the record, and wait for its agent to follow.

use super::{
    Provisioner,
    grant::check_size,
    legs::replicate,
    limits::within_limits,
    query::get_volume,
    watch::{Watch, waiting_for_agent},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::{classes::allowed_topologies, error::ApiError},
    model::{
        attributes::Attributes,
        error::ModelError,
        handle::Handle,
        id::VolumeId,
        record::{Record, legs},
        replication::check_size as check_size_of_legs,
        size_range::SizeRange,
    },
    store::Store,
};

pub async fn expand_volume(provisioner: &Provisioner, volume: &str, size: SizeRange) -> Result<Record> {
    let store = &*provisioner.store;
    if let Handle::Granted { volume: id, .. } = Handle::parse(volume) {
        return expand_granted(store, &id, size).await;
    }
    let record = get_volume(store, volume).await?;
    record.check_managed("grown")?;
    if let Some(limit) = size.limit.filter(|limit| *limit < record.size()) {
        return Err(ModelError::SizeOutOfRange { smallest: record.size(), limit }.into());
    }
    if record.replication().is_some() {
        check_size_of_legs(size.required)?;
    }
    let is_grown = |record: &Record| record.size() >= size.required && legs::are_made(record);
    Box::pin(revise(provisioner, &record, |record| ask_to_grow(record, size), is_grown)).await
}

/// Also has each leg try again that found no room for an earlier growth.
fn ask_to_grow(record: &mut Record, size: SizeRange) {
    if std::mem::replace(&mut record.desired.size, size) != size {
        for storage in record.status.legs.iter_mut().filter_map(|leg| leg.storage.as_mut()) {
            storage.failure.take_if(|_| storage.allocation.is_some());
        }
    }
}

/// Returns once the limits apply. Legs come and go afterwards.
pub async fn modify_volume(provisioner: &Provisioner, volume: &str, attributes: Attributes) -> Result<()> {
    let (store, Attributes { limits, replicas }) = (&*provisioner.store, attributes);
    let mut record = get_volume(store, volume).await?;
    if let Some(wanted) = replicas.filter(|wanted| *wanted != record.replication().map_or(1, |it| it.wanted)) {
        if record.edit_replication(|replication| replication.wanted = wanted).is_none() {
            let is_pinned = record.has_node_affinity();
            add_replicas(provisioner, &mut record, wanted).await?;
            record.edit_replication(|replication| replication.is_pinned = is_pinned);
        }
        record = Box::pin(within_limits(provisioner, std::slice::from_ref(&record), store.update(&record))).await?;
    }
    if !record.id().is_local() {
        limits.check_nfs()?;
    }
    let applied = |record: &Record| record.limits() == limits && record.status.limits == limits;
    revise(provisioner, &record, |record| record.edit_volume(|volume| volume.limits = limits), applied).await.map(drop)
}

/// Gives the record of a plain volume `wanted` legs, where its class allows them.
pub(super) async fn add_replicas(provisioner: &Provisioner, record: &mut Record, wanted: u8) -> Result<()> {
    let allowed = match provisioner.claims() {
        Some(claims) => allowed_topologies(claims.client(), &record.identity.terms).await?,
        None => Vec::new(),
    };
    replicate(&provisioner.store.nodes().all(), record, wanted, allowed)
}

/// Writes the change that `ask` makes, and waits until the record is `done`.
async fn revise(
    provisioner: &Provisioner,
    first: &Record,
    ask: impl Fn(&mut Record),
    done: impl Fn(&Record) -> bool,
) -> Result<Record> {
    let store = &*provisioner.store;
    let (mut watch, volume) = (Watch::start(store, first.key()), first.id().to_string());
    let mut asked = false;
    loop {
        let record = get_volume(store, &volume).await?;
        if done(&record) {
            return Ok(record);
        }
        let mut wanted = record.with(&ask);
        if wanted == record {
            if record.status.obstacle.is_some() {
                return Err(waiting_for_agent(&record));
            }
        } else if asked {
            // The agent has taken the change back, or another call has replaced it.
            return Err(record.status.failure.map_or_else(
                || ControllerError::Superseded(format!("volume {volume}")),
                |fault| ModelError::Reported(fault).into(),
            ));
        } else {
            wanted.status.failure = None;
            wanted.status.obstacle = None;
            let grown = Vec::from_iter((wanted.desired.size.required > record.size()).then(|| wanted.clone()));
            match Box::pin(within_limits(provisioner, &grown, store.update(&wanted))).await {
                Err(ControllerError::Api(ApiError::Conflict(_))) => continue,
                outcome => drop(outcome?),
            }
        }
        asked = true;
        watch.next(&record).await?;
    }
}

/// Succeeds only if the volume is large enough already, since only its owner can grow it.
async fn expand_granted(store: &dyn Store, id: &VolumeId, size: SizeRange) -> Result<Record> {
    let record = get_volume(store, &id.to_string()).await?;
    check_size(&record, size)?;
    Ok(record)
}
