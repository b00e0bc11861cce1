//! Serves the volume of a ReadWriteMany claim. It is a local volume with a record like any other, and all that is
//! made here can be made again from that record.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolume, Service},
};

use super::{
    Shares,
    key::Key,
    object::is_terminating,
    portal::{Destination, Portal},
    server::Server,
    workload::SERVER,
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        error::ApiError,
        events::{Notice, about_claim},
    },
    model::{
        error::ModelError,
        handle::Handle,
        id::VolumeId,
        mount_options::MountOptions,
        record::{Record, desired::State, status::Phase},
        share,
    },
};

impl Shares {
    pub(super) async fn keep_claimed(&self, key: &Key, id: &VolumeId) -> Result<()> {
        let Some(record) = self.store.find(id).await? else { return self.clear_up_after(key, id).await };
        match (record.desired.state, record.status.phase) {
            (State::Kept, Phase::Ready) => match self.serve(key, &record).await {
                Err(error @ ControllerError::Api(ApiError::Conflict(_))) => Err(error),
                Err(error) => {
                    if let Some(claim) = record.identity.claim {
                        let message = format!("its NFS server cannot be set up: {error}");
                        Notice::warning(about_claim(claim), "ShareNotServed", message).post(&self.client).await;
                    }
                    Err(error)
                }
                Ok(()) => Ok(()),
            },
            // If it has a server, it has been used after all, and its agent will say so.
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

    async fn serve(&self, key: &Key, record: &Record) -> Result<()> {
        let volume = self.global::<PersistentVolume>(&record.identity.volume_name).get().await?.unwrap_or_default();
        let options: Vec<String> = serde_json::from_value(volume["spec"]["mountOptions"].clone()).unwrap_or_default();
        let local = Destination {
            handle: Some(Handle::Backing(record.id().clone()).to_string()),
            attributes: record.placement.storage.context(),
            options: share::backing_options(MountOptions::parse(&options)?),
            access_mode: "ReadWriteOnce",
            size: record.size(),
        };
        self.backing(key).open(key, SERVER, &local).await?;
        let address = Some(self.address(key, record.status.address).await?);
        let (node, adopt) = (Some(record.placement.node.as_str()), record.identity.source.is_some());
        self.run_server(&Server { key, image: &self.config.image, node, adopt, settings: &record.identity.settings })
            .await?;
        if record.status.address != address {
            self.store.update(&record.with(|record| record.status.address = address)).await?;
        }
        Ok(())
    }

    async fn stop_serving(&self, key: &Key) -> Result<()> {
        self.remove_server(key).await?;
        self.backing(key).close().await
    }

    /// A record that was lost is no reason to cut pods off from their volume.
    async fn clear_up_after(&self, key: &Key, id: &VolumeId) -> Result<()> {
        let server = self.own::<StatefulSet>(key.name()).get().await?;
        let is_serving = server.as_ref().is_some_and(|server| !is_terminating(server));
        let objects = [server, self.own::<Service>(key.name()).get().await?, self.backing(key).volume.get().await?];
        // Their names hold only a part of the id.
        if !objects.iter().flatten().any(|object| object["metadata"]["labels"][share::LABEL] == id.to_string()) {
            return Ok(());
        }
        if is_serving && self.store.volumes_in_use().await?.contains(id) {
            return Err(ModelError::Waiting(
                "its PersistentVolume to go, or `cistern recover` to restore its record".into(),
            )
            .into());
        }
        self.stop_serving(key).await
    }

    fn backing(&self, key: &Key) -> Portal {
        self.portal(&key.name(), &self.namespace, &key.name())
    }
}
