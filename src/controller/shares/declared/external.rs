//! The storage of a shared volume on an external server: an NFS volume like any other, with a record of its own.

use std::sync::Arc;

use crate::{
    controller::{
        error::Result,
        provision::{
            Provisioner, create::create_volume, delete::delete_volume, placement::Requirement, request::CreateVolume,
        },
        shares::{
            binding::{Destination, StaticBinding},
            cluster::{Cluster, Component},
            config::ShareConfig,
        },
    },
    kube::{crds::shared_volume_status::Status, shared_volume::SharedVolume},
    model::{
        capability::{Access, Capability, Sharing},
        id::{Kind, RecordKey},
        limits::IoLimits,
        nfs::Export,
        parameters::Parameters,
        record::Record,
        share_key::ShareKey,
        size_range::SizeRange,
    },
    store::Store,
};

pub struct ExternalStorage {
    pub cluster: Cluster,
    pub config: Arc<ShareConfig>,
    pub store: Arc<dyn Store>,
    pub provisioner: Arc<Provisioner>,
}

impl ExternalStorage {
    /// Makes the volume's directory under `path` on `server`, and returns how pods reach it.
    pub async fn provide(
        &self,
        volume: &SharedVolume,
        server: &str,
        path: &str,
        status: &mut Status,
    ) -> Result<Destination> {
        let Export { server, share, mount_options } = self.config.external(server, path)?;
        let (key, size) = (&volume.key, volume.spec.capacity()?);
        let record = if let Some(record) = self.store.get(&record_key(key)).await?.filter(Record::is_usable) {
            record
        } else {
            let directory = format!("{}-{}", volume.name, volume.namespace().unwrap_or(&self.cluster.namespace));
            let parameters = [
                ("server", server.to_string()),
                ("share", share.to_string()),
                ("subDir", directory),
                ("mountPermissions", "0777".into()),
            ];
            let access = Access::Mount { fs_type: None, options: mount_options.clone(), group: None };
            let request = CreateVolume {
                replicas: 1,
                name: key.name(),
                size: SizeRange { required: size, limit: None },
                capabilities: vec![Capability { access, sharing: Sharing::ManyNodes, read_only: false }],
                parameters: Parameters::parse(&parameters.map(|(key, value)| (key.into(), value)).into())?,
                requirement: Requirement::default(),
                source: None,
                limits: IoLimits::default(),
            };
            status.note_volume(None);
            Box::pin(create_volume(&self.provisioner, request)).await?.record
        };
        let destination = Destination {
            handle: None,
            attributes: record.placement.storage.context(),
            options: mount_options,
            access_mode: "ReadWriteMany",
            size,
            secrets: [None, None],
        };
        let owner = Destination { handle: Some(record.id().to_string()), ..destination.clone() };
        self.owner_of_directory(key).ensure(Component::Directory.metadata(key), &owner).await?;
        status.nfs_server_address = Some(server.to_string());
        status.persistent_volume_claim_name = Some(key.name());
        status.note_volume(Some(&key.name()));
        Ok(destination)
    }

    /// Removes the binding and the directory. Without `destroy` the directory stays, and `cistern orphans` lists it.
    pub async fn remove(&self, key: &ShareKey, destroy: bool) -> Result<()> {
        if destroy && let Some(record) = self.store.get(&record_key(key)).await? {
            delete_volume(&*self.store, &record.id().to_string()).await?;
        }
        self.owner_of_directory(key).remove().await
    }

    /// Returns the binding that shows the sweep that the directory is no orphan. No pod mounts it.
    fn owner_of_directory(&self, key: &ShareKey) -> StaticBinding {
        StaticBinding::own(&self.cluster, &key.name())
    }
}

fn record_key(key: &ShareKey) -> RecordKey {
    RecordKey::for_request(Kind::Nfs, &key.name(), None)
}
