//! Counts the room that claims set aside by annotation against their namespace's ResourceQuotas. Kubernetes itself counts
//! only the claims' sizes.
//!
//! A reserve that the class gives is the administrator's choice, and is free.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::Client;
use tokio::{time::timeout, try_join};

use super::Provisioner;
use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        classes::class_of,
        quotas::{StorageQuota, storage_quotas},
    },
    model::{error::ModelError, parameters::Parameters, record::Record, settings::Settings, size::Bytes},
    store::cache::Index,
};

const CACHE_TIMEOUT: Duration = Duration::from_secs(5);

/// What one claim has set aside beyond its class's default.
struct Charge {
    class: Option<String>,
    bytes: Bytes,
}

/// Runs `write`, which stores `wanted`, unless that would take its namespace past a quota. The next call for that
/// namespace waits until the cache shows the write.
pub(super) async fn within_quota<T>(
    provisioner: &Provisioner,
    wanted: &Record,
    write: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some((claims, claim)) = provisioner.claims().zip(wanted.identity.claim.as_ref()) else { return write.await };
    let (cache, namespace) = (provisioner.store.cache(), &claim.namespace);
    let busy =
        |_| ModelError::Busy { volume: claim.to_string(), with: "other claims are being counted against its quota" };
    let turn = provisioner.namespaces.acquire(namespace).await.map_err(busy)?;

    let mut reserving = cache.indexed(Index::ReservingIn(namespace));
    reserving.retain(|record| record.key() != wanted.key() && !record.is_doomed());
    let has_reserve = wanted.identity.settings.may_have_own_reserve();
    reserving.extend(has_reserve.then(|| Arc::new(wanted.clone())));
    let mut quotas = if reserving.is_empty() { Vec::new() } else { storage_quotas(claims.client(), namespace).await? };
    quotas.retain(|quota| quota.class.is_none() || quota.class == wanted.identity.terms.storage_class);
    if !quotas.is_empty() {
        let charges = charges_of(claims.client(), &reserving).await?;
        quotas.iter().try_for_each(|quota| check(quota, &charges))?;
    }
    if quotas.is_empty() || !has_reserve {
        drop(turn);
        return write.await;
    }

    let mut changes = cache.follow(wanted.key());
    let is_cached = || cache.get(wanted.key()).is_some_and(|record| record.desired.size == wanted.desired.size);
    let pass_turn = async {
        _ = timeout(CACHE_TIMEOUT, async { while !is_cached() && changes.recv().await.is_some() {} }).await;
        drop(turn);
        Ok(())
    };
    try_join!(write, pass_turn).map(|(written, ())| written)
}

/// One for each claim, although it has two records while it is being moved.
async fn charges_of(client: &Client, records: &[Arc<Record>]) -> Result<Vec<Charge>> {
    let (mut defaults, mut charges) = (HashMap::new(), HashMap::new());
    for Record { identity, desired, .. } in records.iter().map(Arc::as_ref) {
        let (class, size) = (&identity.terms.storage_class, desired.size.required);
        if !defaults.contains_key(class) {
            let parameters = class_of(client, &identity.terms).await?.and_then(|class| class.parameters);
            let parameters = Parameters::parse(&parameters.unwrap_or_default()).unwrap_or_default();
            let snapshot_reserve = parameters.get("snapshotReserve").and_then(|text| text.parse().ok());
            defaults.insert(class, Settings { snapshot_reserve, ..Settings::default() });
        }
        let bytes = identity.settings.reserve_for(size).minus(defaults[class].reserve_for(size));
        charges.insert(&identity.claim, Charge { class: class.clone(), bytes });
    }
    Ok(charges.into_values().collect())
}

fn check(StorageQuota { name, class, hard, used }: &StorageQuota, charges: &[Charge]) -> Result<()> {
    let counted = charges.iter().filter(|charge| class.is_none() || charge.class == *class);
    let reserved: Bytes = counted.map(|charge| charge.bytes).sum();
    if reserved == Bytes(0) || used.plus(reserved) <= *hard {
        return Ok(());
    }
    Err(ControllerError::OverQuota { quota: name.clone(), hard: *hard, claims: *used, reserved })
}
