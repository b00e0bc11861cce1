//! The storage of a shared volume on an external server: an NFS volume like any other, with a record of its own.

use super::{status::Status, volume::SharedVolume};
use crate::{
    controller::{
        error::Result,
        provision::{create::create_volume, delete::delete_volume, placement::Requirement, request::CreateVolume},
        shares::{
            Shares,
            key::Key,
            portal::{Destination, Portal},
        },
    },
    model::{
        capability::{Access, Capability, Sharing},
        id::{Kind, RecordKey},
        limits::IoLimits,
        nfs::Export,
        parameters::Parameters,
        record::Record,
        size_range::SizeRange,
    },
};

pub const DIRECTORY: &str = "share-directory";

impl Shares {
    pub(super) async fn provide_external(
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
            let directory = format!("{}-{}", volume.name, volume.namespace.as_ref().unwrap_or(&self.namespace));
            let parameters = [
                ("server", server.to_string()),
                ("share", share.to_string()),
                ("subDir", directory),
                ("mountPermissions", "0777".into()),
            ];
            let access = Access::Mount { fs_type: None, options: mount_options.clone(), group: None };
            let request = CreateVolume {
                name: key.name(),
                size: SizeRange { required: size, limit: None },
                capabilities: vec![Capability { access, sharing: Sharing::ManyNodes, read_only: false }],
                parameters: Parameters::parse(&parameters.map(|(key, value)| (key.into(), value)).into())?,
                requirement: Requirement::default(),
                source: None,
                limits: IoLimits::default(),
            };
            status.note_volume(None);
            create_volume(&self.provisioner, request).await?.record
        };
        let destination = Destination {
            handle: None,
            attributes: record.placement.storage.context(),
            options: mount_options,
            access_mode: "ReadWriteMany",
            size,
        };
        let owner = Destination { handle: Some(record.id().to_string()), ..destination.clone() };
        self.owner_of_directory(key).open(key, DIRECTORY, &owner).await?;
        (status.nfs_server_address, status.persistent_volume_claim_name) = (Some(server.to_string()), Some(key.name()));
        status.note_volume(Some(&key.name()));
        Ok(destination)
    }

    /// Without `destroy` the directory stays, and `cistern orphans` lists it.
    pub(super) async fn remove_external(&self, key: &Key, destroy: bool) -> Result<()> {
        if destroy && let Some(record) = self.store.get(&record_key(key)).await? {
            delete_volume(&*self.store, &record.id().to_string()).await?;
        }
        self.owner_of_directory(key).close().await
    }

    /// No pod mounts it. It shows the sweep that the directory is no orphan.
    fn owner_of_directory(&self, key: &Key) -> Portal {
        self.portal(&key.name(), &self.namespace, &key.name())
    }
}

fn record_key(key: &Key) -> RecordKey {
    RecordKey::for_request(Kind::Nfs, &key.name(), None)
}
