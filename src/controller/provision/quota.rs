//! Counts the room that claims set aside by annotation against their namespace's ResourceQuotas. Kubernetes itself counts
//! only the claims' sizes.
//!
//! A reserve that the class gives is the administrator's choice, and is free.

use std::collections::HashMap;

use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, Client, ResourceExt};

use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        api::list_all,
        quotas::{StorageQuota, storage_quotas},
    },
    model::{parameters::Parameters, record::Record, settings::Settings, size::Bytes},
};

pub(super) struct Quotas {
    quotas: Vec<StorageQuota>,
    /// The reserve that each class gives, in percent.
    free_reserves: HashMap<String, u8>,
}

impl Quotas {
    /// The quotas that the volume's claim counts against, if reserves can matter to them.
    pub async fn on(client: &Client, volume: &Record, others_reserve: bool) -> Result<Option<Self>> {
        let identity = &volume.identity;
        let reserves_matter = others_reserve || identity.settings.may_have_own_reserve();
        let Some(claim) = identity.claim.as_ref().filter(|_| reserves_matter) else { return Ok(None) };
        let mut quotas = storage_quotas(client, &claim.namespace).await?;
        quotas.retain(|quota| quota.class.is_none() || quota.class == identity.terms.storage_class);
        if quotas.is_empty() {
            return Ok(None);
        }
        let reserve_of = |class: StorageClass| {
            let parameters = Parameters::parse(class.parameters.as_ref()?).ok()?;
            Some((class.name_any(), parameters.get("snapshotReserve")?.parse().ok()?))
        };
        let classes = list_all("classes", &Api::all(client.clone()), None).await?;
        Ok(Some(Self { quotas, free_reserves: classes.into_iter().filter_map(reserve_of).collect() }))
    }

    /// Fails if the namespace's `records` set too much aside, once its claims ask for `more` than they do now.
    pub fn check<'a>(&self, records: impl Iterator<Item = &'a Record>, more: Bytes) -> Result<()> {
        let reserving = records.filter(|record| !record.is_doomed() && record.identity.settings.may_have_own_reserve());
        // One for each claim, although it has two records while it is being moved.
        let by_claim: HashMap<_, _> = reserving.map(|record| (&record.identity.claim, record)).collect();
        for StorageQuota { name, class, hard, used } in &self.quotas {
            let counts = |record: &&&Record| class.is_none() || record.identity.terms.storage_class == *class;
            let reserved: Bytes = by_claim.values().filter(counts).map(|record| self.own_reserve(record)).sum();
            let claims = used.plus(more);
            if reserved > Bytes(0) && claims.plus(reserved) > *hard {
                return Err(ControllerError::OverQuota { quota: name.clone(), hard: *hard, claims, reserved });
            }
        }
        Ok(())
    }

    fn own_reserve(&self, Record { identity, desired, .. }: &Record) -> Bytes {
        let snapshot_reserve = identity.terms.storage_class.as_ref().and_then(|class| self.free_reserves.get(class));
        let free = Settings { snapshot_reserve: snapshot_reserve.copied(), ..Settings::default() };
        identity.settings.reserve_for(desired.size.required).minus(free.reserve_for(desired.size.required))
    }
}
