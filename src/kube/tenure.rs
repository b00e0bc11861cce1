//! Reads a volume's tenure from its PersistentVolume: whether it is retained, and whether it has gone to another claim.

use k8s_openapi::api::core::v1::PersistentVolume;

use crate::model::{claim::Tenure, record::Record};

pub fn is_retained(volume: &PersistentVolume) -> bool {
    volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) == Some("Retain")
}

/// Returns the tenure that the record should have. Once `rebound` is set, it stays set.
pub fn tenure_of(volume: &PersistentVolume, record: &Record) -> Tenure {
    let claims = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()).zip(record.identity.claim.as_ref());
    let is_anothers = claims.is_some_and(|(now, first)| {
        (now.namespace.as_ref(), now.name.as_ref()) != (Some(&first.namespace), Some(&first.name))
    });
    Tenure { retain: is_retained(volume), rebound: record.desired.tenure.rebound || is_anothers }
}
