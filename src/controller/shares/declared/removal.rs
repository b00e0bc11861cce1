//! Takes a shared volume apart: its sync, its pods' claims, its server, and last its data.

use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;

use super::{identity::OWNER, volume::SharedVolume};
use crate::{
    controller::{
        error::Result,
        shares::{
            Shares,
            key::Key,
            object::{Object, is_terminating, text},
        },
    },
    kube::events::{Notice, about_claim},
    model::claim::ClaimRef,
};

pub const FORCE: &str = "cistern.dev/force-delete";

impl Shares {
    pub(super) async fn remove_declared(&self, volume: &SharedVolume, found: &Value) -> Result<()> {
        // Deleting the definition deletes every shared volume, and must not pass for a wish to lose their data.
        let definition = self.global::<CustomResourceDefinition>(&volume.scope().definition_name()).get().await?;
        let destroy = definition.is_some_and(|definition| !is_terminating(&definition));
        let (key, volumes) = (&volume.key, self.volumes_of(&volume.key).await?);
        self.take_down(key, &volumes, found["metadata"]["annotations"][FORCE] == "true").await?;
        self.remove_external(key, destroy).await?;
        self.remove_managed(key, &volumes, destroy).await
    }

    /// For objects whose volume may be missing; `asking` are the volumes that have their key.
    ///
    /// A restore brings such objects before their volume, so a key that is unknown is only reported. If this process
    /// served the volume and it has gone without its finalizer, what runs for it is stopped. Its data always stays.
    pub(super) async fn keep_leftovers(&self, key: &Key, asking: &[(Object, Value)]) -> Result<()> {
        if let Some((name, uid)) = self.seen.served(key) {
            let is_it = |found: &Value| Key::of_uid(text(&found["metadata"]["uid"])).as_ref() == Some(&uid);
            if asking.iter().any(|(_, found)| is_it(found))
                || self.declared(&name).get().await?.as_ref().is_some_and(is_it)
            {
                return Ok(());
            }
            self.take_down(key, &self.volumes_of(key).await?, false).await?;
            self.seen.forget_served(key);
        }
        if asking.is_empty()
            && let Some(claim) = self.own::<PersistentVolumeClaim>(key.name()).get().await?
        {
            let uid = text(&claim["metadata"]["uid"]).into();
            let about = about_claim(ClaimRef { namespace: self.namespace.clone(), name: key.name(), uid });
            let message =
                format!("no shared volume has this claim; it is kept for the one that its annotation {OWNER} names");
            Notice::warning(about, "SharedVolumeMissing", message).post(&self.client).await;
        }
        Ok(())
    }

    async fn take_down(&self, key: &Key, volumes: &[Value], by_force: bool) -> Result<()> {
        self.remove_sync(key).await?;
        self.remove_consumers(volumes, by_force).await?;
        self.remove_server(key).await
    }
}
