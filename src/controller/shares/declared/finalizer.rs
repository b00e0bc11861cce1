//! The finalizer that keeps a shared volume until everything made for it has gone.

use kube::api::{DynamicObject, ObjectMeta};
use serde_json::json;

use crate::{
    kube::{
        error::Result,
        object::{Object, annotation, is_terminating},
    },
    model::{share::DATA_CLAIM, share_key::ShareKey},
};

pub const FINALIZER: &str = "cistern.dev/shared-volume";

pub fn is_on(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
}

/// Gives the volume its finalizer and the name of its storage in one write, so that no backup has only the first.
/// A terminating volume can take no new finalizer, and gets only the name.
pub async fn add(object: &Object<DynamicObject>, read: &ObjectMeta, key: &ShareKey) -> Result<()> {
    let (needs_finalizer, claim) = (!is_on(read) && !is_terminating(read), key.name());
    if !needs_finalizer && annotation(read, DATA_CLAIM) == Some(&claim) {
        return Ok(());
    }
    let mut finalizers = read.finalizers.clone().unwrap_or_default();
    finalizers.extend(needs_finalizer.then(|| FINALIZER.into()));
    object.patch(read, json!({"metadata": {"finalizers": finalizers, "annotations": {DATA_CLAIM: claim}}})).await
}

pub async fn remove(object: &Object<DynamicObject>, read: &ObjectMeta) -> Result<()> {
    if !is_on(read) {
        return Ok(());
    }
    let others: Vec<_> = read.finalizers.iter().flatten().filter(|finalizer| *finalizer != FINALIZER).collect();
    object.patch(read, json!({"metadata": {"finalizers": others}})).await
}
