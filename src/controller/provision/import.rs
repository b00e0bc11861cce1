//! Has an agent take over an LV or a directory that is there already.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{LocalVolumeSource, PersistentVolume};
use kube::{Api, Client, ResourceExt};

use super::{
    Provisioner,
    policies::check_policies,
    records::{create_or_join, new_record},
    watch::Watch,
};
use crate::{
    controller::error::Result,
    kube::{api::list_all, owners::directory_of},
    model::{
        capability::Content,
        claim::{ClaimRef, Terms},
        error::ModelError,
        id::RecordKey,
        limits::IoLimits,
        record::{Record, placement::Storage},
        settings::{Origin, Settings},
        size_range::SizeRange,
    },
};

pub struct Import {
    /// The name of the PersistentVolume.
    pub name: String,
    /// The node that has the LV. `None` for a directory.
    pub node: Option<String>,
    pub storage: Storage,
    pub origin: Origin,
    pub size: SizeRange,
    pub claim: ClaimRef,
    pub terms: Terms,
    pub settings: Settings,
    pub limits: IoLimits,
}

/// Creates or joins the import's record, and waits for its agent. The record is Kept from the start, since the storage
/// may hold data, so the leak guard never removes it.
pub async fn import_volume(provisioner: &Provisioner, import: Import) -> Result<Record> {
    let Import { name, node, storage, origin, size, claim, terms, settings, limits } = import;
    let store = &*provisioner.store;
    let key = RecordKey::for_request(storage.kind(), &name, None);
    let mut watch = Watch::start(store, &key);
    let record = if let Some(record) = store.get(&key).await? {
        record
    } else {
        let client = provisioner.claims().ok_or(ModelError::Missing("for an import, a cluster"))?.client();
        check_policies(client, &settings).await?;
        if let Some(owner) = volumes_on(client, &storage, &origin.name).await?.first() {
            return Err(ModelError::not_ours(
                &origin.name,
                format!("PersistentVolume {owner} has it; see `cistern adopt`"),
            )
            .into());
        }
        let node = node.clone().map_or_else(|| provisioner.nfs.agent(store.nodes()), Ok)?;
        let mut record = new_record(key, &name, node, size, storage.clone());
        record.identity.claim = Some(claim);
        record.identity.terms = terms;
        record.identity.settings = Settings { individual: true, ..settings };
        record.edit_volume(|volume| {
            volume.origin = Some(origin.clone());
            volume.limits = limits;
        });
        // Until a PersistentVolume says otherwise, the volume is deleted only by its id.
        record.desired.tenure.retain = true;
        create_or_join(store, record).await?
    };
    let is_same = record.origin().is_some_and(|had| (&had.name, had.managed) == (&origin.name, origin.managed))
        && node.is_none_or(|node| node == record.placement.node)
        && is_same_place(&record.placement.storage, &storage);
    if !is_same && !record.is_doomed() {
        return Err(ModelError::Exists { what: format!("volume {name}"), difference: "other storage".into() }.into());
    }
    watch.until(record, Record::is_usable).await
}

/// Compares two storages, ignoring the filesystem: an LV's record comes to name the one that was found on it.
fn is_same_place(recorded: &Storage, asked_for: &Storage) -> bool {
    match (recorded, asked_for) {
        (Storage::Local { pool, content }, Storage::Local { pool: other_pool, content: other }) => {
            pool == other_pool && (*content == Content::Block) == (*other == Content::Block)
        }
        (Storage::Nfs(directory), Storage::Nfs(other)) => directory.source() == other.source(),
        _ => false,
    }
}

/// Returns the names of the PersistentVolumes, of any driver, that use the LV `name`, or mount the directory, a part of
/// it, or a directory above it other than the whole export.
pub async fn volumes_on(client: &Client, storage: &Storage, name: &str) -> Result<Vec<String>> {
    let mapped = format!("-{}", name.replace('-', "--"));
    let uses_storage = |volume: &&PersistentVolume| match storage {
        Storage::Nfs(directory) => directory_of(volume).is_some_and(|theirs| {
            let (ours, export) = (directory.path(), PathBuf::from(directory.share.to_string()));
            theirs.starts_with(&ours) || ours.starts_with(&theirs) && !export.starts_with(&theirs)
        }),
        Storage::Local { .. } => volume.spec.as_ref().is_some_and(|spec| {
            let is_local_path = spec.local.as_ref().is_some_and(|LocalVolumeSource { path, .. }| {
                Path::new(path).ends_with(name) || path.starts_with("/dev/mapper/") && path.ends_with(&mapped)
            });
            is_local_path || spec.csi.as_ref().is_some_and(|csi| csi.volume_handle == name)
        }),
    };
    let volumes = list_all("PersistentVolumes", &Api::<PersistentVolume>::all(client.clone()), None).await?;
    Ok(volumes.iter().filter(uses_storage).map(ResourceExt::name_any).collect())
}
