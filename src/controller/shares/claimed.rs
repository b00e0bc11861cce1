//! Reconciles the server of a ReadWriteMany claim. The claim's volume is a local one with a record like any other,
//! and every object made here can be made again from that record.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolume, Service},
};

use super::{
    binding::{Destination, StaticBinding},
    cluster::{Cluster, Component},
    config::ShareConfig,
    server::{self, Server},
};
use crate::{
    controller::error::Result,
    kube::{
        class_secrets::references,
        events::{Notice, about_claim},
        object::{is_terminating, label},
    },
    model::{
        error::ModelError,
        failure::Failure,
        handle::Handle,
        id::VolumeId,
        mount_options::MountOptions,
        record::{Record, desired::State, status::Phase},
        share,
        share_key::ShareKey,
    },
    store::Store,
};

pub struct ClaimedShares {
    pub cluster: Cluster,
    pub config: Arc<ShareConfig>,
    pub store: Arc<dyn Store>,
}

impl ClaimedShares {
    pub async fn reconcile(&self, key: &ShareKey, id: &VolumeId) -> Result<()> {
        let Some(record) = self.store.find(id).await? else { return self.remove_leftovers(key, id).await };
        match (record.desired.state, record.status.phase) {
            // A move or a revert stops the server itself, once its clients have gone.
            (State::Kept, _) if record.is_fenced() || record.intake().is_some() => Ok(()),
            (State::Kept, Phase::Ready) => {
                let volume = self.cluster.global::<PersistentVolume>(&record.identity.volume_name).get().await?;
                if volume.is_none() && record.identity.claim.is_some() && record.status.address.is_none() {
                    return Err(ModelError::Waiting("its PersistentVolume, which has its mount options".into()).into());
                }
                let served = Box::pin(self.serve(key, &record, volume)).await;
                if let (Err(error), Some(claim)) = (&served, record.identity.claim)
                    && !error.is_conflict()
                {
                    let message = format!("its NFS server cannot be set up: {error}");
                    Notice::warning(about_claim(claim), "ShareNotServed", message).post(&self.cluster.client).await;
                }
                served
            }
            // A volume that has a server has been used after all, and its node's agent will say so.
            (State::Doomed, _) if record.desired.doomed_as_unused => Ok(()),
            (State::Doomed | State::Retired, _) => {
                self.stop_serving(key).await?;
                if record.status.address.is_some() {
                    self.store.update(&record.with(|record| record.status.address = None)).await?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn serve(&self, key: &ShareKey, record: &Record, volume: Option<PersistentVolume>) -> Result<()> {
        let options = volume.and_then(|volume| volume.spec?.mount_options).unwrap_or_default();
        let local = Destination {
            handle: Some(Handle::Backing(record.id().clone()).to_string()),
            attributes: record.placement.storage.context(),
            options: share::backing_options(MountOptions::parse(&options)?),
            access_mode: "ReadWriteOnce",
            size: record.size(),
            secrets: references(record.encryption()),
        };
        self.backing(key).ensure(Component::Server.metadata(key), &local).await?;
        let address = Some(server::ensure_service(&self.cluster, key, record.status.address).await?);
        let server = Server {
            key,
            image: &self.config.image,
            node: record.replication().is_none().then_some(record.placement.node.as_str()),
            adopt: record.identity.source.is_some(),
            settings: &record.identity.settings,
        };
        server.ensure(&self.cluster, &self.config).await?;
        if record.status.address != address {
            self.store.update(&record.with(|record| record.status.address = address)).await?;
        }
        Ok(())
    }

    async fn stop_serving(&self, key: &ShareKey) -> Result<()> {
        server::remove(&self.cluster, key).await?;
        self.backing(key).remove().await
    }

    /// Removes the objects of a share that has no record, unless its PersistentVolume remains: a lost record is no
    /// reason to cut pods off from their volume.
    async fn remove_leftovers(&self, key: &ShareKey, id: &VolumeId) -> Result<()> {
        let server = self.cluster.own::<StatefulSet>(key.name()).get().await?.map(|found| found.metadata);
        let service = self.cluster.own::<Service>(key.name()).get().await?.map(|found| found.metadata);
        let volume = self.backing(key).volume.get().await?.map(|found| found.metadata);
        let is_serving = server.as_ref().is_some_and(|server| !is_terminating(server));
        // The objects' names hold only a part of the id, and their labels all of it.
        let full_id = id.to_string();
        if ![server, service, volume].iter().flatten().any(|found| label(found, share::LABEL) == Some(&full_id)) {
            return Ok(());
        }
        if is_serving && self.store.volumes_in_use().await?.contains(id) {
            let awaited = "its PersistentVolume to go, or `cistern recover` to restore its record";
            return Err(ModelError::Waiting(awaited.into()).into());
        }
        self.stop_serving(key).await
    }

    /// Returns the binding through which the server mounts the local volume.
    fn backing(&self, key: &ShareKey) -> StaticBinding {
        StaticBinding::own(&self.cluster, &key.name())
    }
}
