//! Takes a shared volume apart: its sync, its pods' claims, its server, and last its data.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::SharedVolume;
use crate::{
    model::error::Result,
    share::{Shares, key::Key, object::is_terminating},
};

pub const FORCE: &str = "cistern.dev/force-delete";

impl Shares {
    pub(super) async fn remove_declared(&self, volume: &SharedVolume, found: &Value) -> Result<()> {
        // Deleting the definition deletes every shared volume, and must not pass for a wish to lose their data.
        let definition = self.global::<CustomResourceDefinition>(&volume.scope().definition_name()).get().await?;
        let destroy = definition.is_some_and(|definition| !is_terminating(&definition));
        self.take_apart(&volume.key, found["metadata"]["annotations"][FORCE] == "true", destroy).await
    }

    /// For a volume that went without its finalizer. Its data stays, in a released PersistentVolume.
    pub(super) async fn remove_leftovers(&self, key: &Key) -> Result<()> {
        self.take_apart(key, false, false).await
    }

    async fn take_apart(&self, key: &Key, evict: bool, destroy: bool) -> Result<()> {
        let volumes = self.volumes_of(key).await?;
        self.remove_sync(key).await?;
        self.remove_consumers(key, &volumes, evict).await?;
        self.remove_server(key).await?;
        self.remove_external(key, destroy).await?;
        self.remove_managed(key, &volumes, destroy).await
    }
}
