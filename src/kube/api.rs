//! Calls to the API server, each with a timeout and an error that says what the call was for.

use std::{
    fmt::{Debug, Display},
    time::Duration,
};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use crate::{model::DRIVER_NAME, work::crash};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
enum CallFailure {
    #[error("{}", .0.message)]
    Rejected(Box<kube::core::Status>),
    #[error("the API server cannot be reached ({0})")]
    Unreachable(kube::Error),
    #[error("the API server did not answer within {}s", CALL_TIMEOUT.as_secs())]
    NoAnswer,
}

/// Awaits `request` with a timeout. `verb` and `object` go into the error, as in "read" and "claim team/db".
pub async fn call<T>(verb: &str, object: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let cause = match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) if status.code == 409 => return Err(ApiError::Conflict(object.to_string())),
        Ok(Err(kube::Error::Api(status))) => CallFailure::Rejected(status),
        Ok(Err(other)) => CallFailure::Unreachable(other),
        Err(_) => CallFailure::NoAnswer,
    };
    Err(ApiError::Failed { action: format!("{verb} {object}"), cause: cause.into() })
}

/// Returns `None` if the API server says that this very object does not exist. A missing resource type is a 404 too,
/// but stays an error.
pub async fn unless_gone<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<Option<T>> {
    match request.await {
        Err(kube::Error::Api(status))
            if status.is_not_found() && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// `call`, for a request that changes something. Each success is a crash point.
pub async fn write<T>(verb: &str, object: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    call(verb, object, request).await.inspect(|_| crash::point(verb))
}

/// Returns every object that has these labels, read live and page by page.
pub async fn list_all<K: Clone + DeserializeOwned + Debug>(
    what: &str,
    api: &Api<K>,
    labels: Option<String>,
) -> Result<Vec<K>> {
    let mut objects = Vec::new();
    list_each(what, api, labels, |object| objects.push(object)).await.map(|()| objects)
}

/// `list_all`, for a caller that keeps only a part of each object. No more than a page is in memory at a time.
pub async fn list_each<K: Clone + DeserializeOwned + Debug>(
    what: &str,
    api: &Api<K>,
    labels: Option<String>,
    mut seen: impl FnMut(K),
) -> Result<()> {
    let mut page = ListParams { label_selector: labels, limit: Some(500), ..ListParams::default() };
    loop {
        let list = call("list", what, api.list(&page)).await?;
        list.items.into_iter().for_each(&mut seen);
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Deletes this very object, and not a later one of its name.
pub async fn delete_exactly<K>(what: &str, api: &Api<K>, object: &K, grace_seconds: Option<u32>) -> Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let preconditions = Some(Preconditions { uid: object.uid(), resource_version: None });
    let params = DeleteParams { preconditions, grace_period_seconds: grace_seconds, ..DeleteParams::default() };
    let name = object.name_any();
    match write("delete", format!("{what} {name}"), unless_gone(api.delete(&name, &params))).await {
        Ok(_) | Err(ApiError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Applies a merge patch, provided that the object has not changed since it was read. Returns `None` if the object is
/// gone.
pub async fn patch_exactly<K>(what: &str, api: &Api<K>, object: &K, mut patch: Value) -> Result<Option<K>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    patch["metadata"]["resourceVersion"] = object.resource_version().into();
    let (name, params, patch) = (object.name_any(), PatchParams::default(), Patch::Merge(patch));
    write("update", format!("{what} {name}"), unless_gone(api.patch(&name, &params, &patch))).await
}

/// Adds or removes `finalizer`. Writes nothing if the object is already as wanted.
pub async fn set_finalizer<K>(what: &str, api: &Api<K>, object: &K, finalizer: &str, wanted: bool) -> Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let all = object.finalizers().iter().map(String::as_str);
    if all.clone().any(|found| found == finalizer) == wanted {
        return Ok(());
    }
    let finalizers: Vec<&str> = all.filter(|found| *found != finalizer).chain(wanted.then_some(finalizer)).collect();
    patch_exactly(what, api, object, json!({"metadata": {"finalizers": finalizers}})).await.map(drop)
}

/// Returns the volume handle, if the PersistentVolume is Cistern's.
pub fn handle_of(volume: &PersistentVolume) -> Option<&str> {
    let csi = volume.spec.as_ref()?.csi.as_ref()?;
    (csi.driver == DRIVER_NAME).then_some(&csi.volume_handle)
}
