//! Live reads of StorageClasses.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, Client};

use super::{
    api::{call, unless_gone},
    error::Result,
};
use crate::model::{claim::Terms, names::is_plain_name};

pub async fn class_named(client: &Client, name: &str) -> Result<Option<StorageClass>> {
    call("read class", name, unless_gone(Api::all(client.clone()).get(name))).await
}

/// The class that a claim asks for. A tenant can write any text there, and what is no name has no class.
pub async fn class_of(client: &Client, terms: &Terms) -> Result<Option<StorageClass>> {
    match terms.storage_class.as_ref().filter(|name| is_plain_name(name, 253)) {
        Some(name) => class_named(client, name).await,
        None => Ok(None),
    }
}
