//! Keeps each namespace within its allowance and its quotas. Only a write that adds to what is stored is ever refused.
//!
//! Counting and writing happen under a lock that all replicas share, and the count is of live records.

use std::{collections::HashMap, slice, sync::Arc};

use super::{Provisioner, quota::Quotas, records::create_or_join, tenants::Tenants};
use crate::{
    controller::error::{ControllerError, Result},
    kube::{error::ApiError, lease_lock::LeaseLock},
    model::{error::ModelError, footprint::footprint, id::RecordKey, record::Record, size::Bytes},
    store::{Selection, Store, cache::Index},
};

type Records = HashMap<RecordKey, Arc<Record>>;

/// Inserts the record within its namespace's limits, or returns the one that has its name already.
pub(super) async fn insert_within_limits(provisioner: &Provisioner, record: Record) -> Result<Record> {
    within_limits(provisioner, slice::from_ref(&record), create_or_join(&*provisioner.store, record.clone())).await
}

/// Runs `write`, which stores `wanted`, unless that would take their namespace past a limit.
pub(super) async fn within_limits<T>(
    provisioner: &Provisioner,
    wanted: &[Record],
    write: impl Future<Output = Result<T, ApiError>>,
) -> Result<T> {
    let Some(limits) = Limits::on(provisioner, wanted).await? else { return Ok(write.await?) };
    let Limits { store, tenants, namespace, .. } = limits;
    let busy =
        || ModelError::Busy { volume: wanted[0].identity.volume_name.clone(), with: "its namespace is being counted" };
    let _turn = provisioner.namespaces.acquire(namespace).await.map_err(|_| busy())?;
    let name = format!("cistern-tenant-{namespace}");
    let _lock = match Box::pin(LeaseLock::acquire(tenants.claims.client(), &tenants.home, &name)).await {
        Err(ApiError::Conflict(_)) => return Err(busy().into()),
        lock => lock?,
    };
    // A record that an earlier release wrote lacks the label that the list goes by.
    let mut records = cached_records(store, namespace);
    let live = store.list(Selection::Tenant(namespace)).await?;
    records.extend(live.into_iter().map(|record| (record.key().clone(), record.into())));
    limits.check(records, wanted, Bytes(0))?;
    Ok(write.await?)
}

/// Fails if a limit would refuse `grown`, once its claim asks for `more`. Goes by the cache, and promises nothing.
pub async fn check_growth(provisioner: &Provisioner, grown: &Record, more: Bytes) -> Result<()> {
    let wanted = slice::from_ref(grown);
    let Some(limits) = Limits::on(provisioner, wanted).await? else { return Ok(()) };
    limits.check(cached_records(limits.store, limits.namespace), wanted, more)
}

struct Limits<'a> {
    store: &'a dyn Store,
    tenants: &'a Tenants,
    namespace: &'a str,
    allowance: Option<Bytes>,
    quotas: Option<Quotas>,
}

impl<'a> Limits<'a> {
    /// `None` if nothing limits `wanted`, which for most namespaces takes no call to find out.
    async fn on(provisioner: &'a Provisioner, wanted: &'a [Record]) -> Result<Option<Self>> {
        let (Some(tenants), Some(namespace)) = (&provisioner.tenants, wanted.first().and_then(Record::tenant)) else {
            return Ok(None);
        };
        let (store, allowance) = (&*provisioner.store, tenants.allowances.of(namespace));
        let reserving = store.cache().indexed(Index::ReservingIn(namespace));
        let quotas = Quotas::on(tenants.claims.client(), &wanted[0], !reserving.is_empty()).await?;
        Ok((allowance.is_some() || quotas.is_some()).then_some(Self { store, tenants, namespace, allowance, quotas }))
    }

    fn check(&self, mut records: Records, wanted: &[Record], more_requested: Bytes) -> Result<()> {
        let stored = footprint(records.values().map(Arc::as_ref));
        records.extend(wanted.iter().map(|record| (record.key().clone(), record.clone().into())));
        let all = || records.values().map(Arc::as_ref);
        let needed = footprint(all()).minus(stored);
        if needed == Bytes(0) {
            return Ok(());
        }
        if let Some(allowance) = self.allowance.filter(|allowance| stored.plus(needed) > *allowance) {
            return Err(ControllerError::OverAllowance { namespace: self.namespace.into(), allowance, stored, needed });
        }
        self.quotas.as_ref().map_or(Ok(()), |quotas| quotas.check(all(), more_requested))
    }
}

fn cached_records(store: &dyn Store, namespace: &str) -> Records {
    let records = store.cache().by_tenant().remove(namespace).unwrap_or_default();
    records.into_iter().map(|record| (record.key().clone(), record)).collect()
}
