//! Takes a shared volume apart: its sync, its pods' claims, its server, and last its data.

use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::api::ObjectMeta;

use super::{
    consumers::Consumers,
    external::ExternalStorage,
    identity::{Owner, Owners},
    managed::ManagedStorage,
    syncing::Syncs,
};
use crate::{
    controller::{
        error::Result,
        shares::{cluster::Cluster, server},
    },
    kube::{
        crds::shared_volumes::Scope,
        events::{Notice, about_claim},
        object::{annotation, is_terminating},
        shared_volume::{self, SharedVolume, uid_of},
    },
    model::share::OWNER,
    model::{claim::ClaimRef, share::FORCE_DELETE, share_key::ShareKey},
    work::queue::Requeue,
};

pub struct Removal<'a> {
    pub cluster: &'a Cluster,
    pub managed: &'a ManagedStorage,
    pub external: &'a ExternalStorage,
    pub syncs: &'a Syncs,
    pub consumers: &'a Consumers,
}

impl Removal<'_> {
    /// Removes what a terminating volume has. Returns `Requeue::No` only once all of that has gone.
    pub async fn remove(&self, volume: &SharedVolume) -> Result<Requeue> {
        // Deleting the definition deletes every shared volume, and must not pass for a wish to lose their data.
        let definition = Scope::of(volume.namespace()).definition_name();
        let definition = self.cluster.global::<CustomResourceDefinition>(definition).get().await?;
        let destroy = definition.is_some_and(|definition| !is_terminating(&definition.metadata));
        let (key, volumes) = (&volume.key, self.cluster.volumes_of(&volume.key).await?);
        self.stop(key, &volumes, annotation(&volume.metadata, FORCE_DELETE) == Some("true")).await?;
        self.external.remove(key, destroy).await?;
        self.managed.remove(key, &volumes, destroy).await
    }

    /// Handles the objects of `key` if their shared volume is missing. `asking` are the volumes that have the key.
    ///
    /// A restore brings such objects before their volume, so an unknown key is only reported. If this process served
    /// the volume, and the volume has gone without its finalizer, its pods are stopped. The data always stays.
    pub async fn handle_leftovers(&self, owners: &Owners, key: &ShareKey, asking: &[&ObjectMeta]) -> Result<()> {
        let Cluster { client, namespace } = self.cluster;
        if let Some(Owner { name, uid }) = owners.owner_of(key) {
            let is_owner = |found: &ObjectMeta| uid_of(found).as_ref() == Some(&uid);
            let owner = shared_volume::object(client, name.namespace.as_deref(), &name.name);
            if asking.iter().any(|found| is_owner(found))
                || owner.get().await?.is_some_and(|found| is_owner(&found.metadata))
            {
                return Ok(());
            }
            self.stop(key, &self.cluster.volumes_of(key).await?, false).await?;
            owners.forget(key);
        }
        if asking.is_empty()
            && let Some(claim) = self.cluster.own::<PersistentVolumeClaim>(key.name()).get().await?
        {
            let uid = claim.metadata.uid.unwrap_or_default();
            let about = about_claim(ClaimRef { namespace: namespace.clone(), name: key.name(), uid });
            let message =
                format!("no shared volume has this claim; it is kept for the one that its annotation {OWNER} names");
            Notice::warning(about, "SharedVolumeMissing", message).post(client).await;
        }
        Ok(())
    }

    /// Removes everything but the data.
    async fn stop(&self, key: &ShareKey, volumes: &[PersistentVolume], by_force: bool) -> Result<()> {
        self.syncs.remove(key).await?;
        self.consumers.remove_all(volumes, by_force).await?;
        server::remove(self.cluster, key).await
    }
}
