//! Reads the Secrets that a shared volume's source refers to. A namespaced volume reaches only its own namespace's.

use k8s_openapi::api::core::v1::Secret;
use kube::Client;

use crate::{
    controller::error::Result,
    kube::{
        crds::shared_volume_source::{SecretReference, SecretSelector, SourceSpec},
        object::Object,
    },
    model::{error::ModelError, names::is_plain_name},
};

/// Returns `source` with each reference to a Secret replaced by its value.
pub async fn resolve(client: &Client, mut source: SourceSpec, own_namespace: Option<&str>) -> Result<SourceSpec> {
    for SecretReference { field, selector, value } in source.take_secret_references() {
        *value = Some(read(client, field, &selector, own_namespace).await?);
    }
    Ok(source)
}

async fn read(client: &Client, field: &str, selector: &SecretSelector, own_namespace: Option<&str>) -> Result<String> {
    let SecretSelector { name, key, namespace } = selector;
    let namespace = own_namespace.or(namespace.as_deref()).unwrap_or_default();
    if !is_plain_name(namespace, 63) || !is_plain_name(name, 253) {
        return Err(ModelError::invalid(field, "it does not name a Secret").into());
    }
    let object = Object::<Secret>::namespaced(client, namespace, name);
    let secret = object.get().await?.ok_or_else(|| ModelError::invalid(field, format!("{object} does not exist")))?;
    let value = secret.data.and_then(|mut data| String::from_utf8(data.remove(key)?.0).ok());
    let value =
        value.ok_or_else(|| ModelError::invalid(field, format!("{object} has no text under the key {key:?}")))?;
    // A Secret that was made from a file usually ends in a newline, which only a private key needs.
    Ok(if field.starts_with("privateKey") { value } else { value.trim_end_matches(['\r', '\n']).into() })
}
