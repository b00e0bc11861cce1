//! Has an agent take over an LV or a directory that is there already.

use super::{
    Provisioner,
    records::{create_or_join, draft},
    tenants::volumes_on,
    watch::Watch,
};
use crate::{
    controller::error::Result,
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
    /// The PersistentVolume's.
    pub name: String,
    /// For an LV.
    pub node: Option<String>,
    pub storage: Storage,
    pub origin: Origin,
    pub size: SizeRange,
    pub claim: ClaimRef,
    pub terms: Terms,
    pub settings: Settings,
    pub limits: IoLimits,
}

/// The record is Kept from the start, since the storage may hold data. No guard ever removes it.
pub async fn import_volume(provisioner: &Provisioner, import: Import) -> Result<Record> {
    let Import { name, node, storage, origin, size, claim, terms, settings, limits } = import;
    let key = RecordKey::for_request(storage.kind(), &name, None);
    let mut watch = Watch::start(&*provisioner.store, &key);
    let record = if let Some(record) = provisioner.store.get(&key).await? {
        record
    } else {
        let tenants = provisioner.tenants.as_ref().ok_or(ModelError::Missing("for an import, a cluster"))?;
        tenants.check_policies(&settings).await?;
        if let Some(owner) = volumes_on(tenants.client(), &storage, &origin.name).await?.first() {
            return Err(ModelError::not_ours(
                &origin.name,
                format!("PersistentVolume {owner} has it; see `cistern adopt`"),
            )
            .into());
        }
        let node = node.clone().map_or_else(|| provisioner.nfs.agent(&*provisioner.store), Ok)?;
        let mut record = draft(key, &name, node, size, storage.clone());
        record.identity.claim = Some(claim);
        record.identity.terms = terms;
        record.identity.settings = Settings { individual: true, ..settings };
        record.edit_volume(|volume| {
            volume.origin = Some(origin.clone());
            volume.limits = limits;
        });
        // Until a PersistentVolume says otherwise, the volume is deleted only by its id.
        record.desired.tenure.retain = true;
        create_or_join(&*provisioner.store, record).await?
    };
    let is_same = record.origin().is_some_and(|had| (&had.name, had.managed) == (&origin.name, origin.managed))
        && node.is_none_or(|node| node == record.placement.node)
        && is_same_place(&record.placement.storage, &storage);
    if !is_same && !record.is_doomed() {
        return Err(ModelError::Exists { what: format!("volume {name}"), difference: "other storage".into() }.into());
    }
    watch.until(record, Record::is_usable).await
}

/// An LV's record comes to name the filesystem that was found on it.
fn is_same_place(recorded: &Storage, asked_for: &Storage) -> bool {
    match (recorded, asked_for) {
        (Storage::Local { pool, content }, Storage::Local { pool: other_pool, content: other }) => {
            pool == other_pool && (*content == Content::Block) == (*other == Content::Block)
        }
        (Storage::Nfs(directory), Storage::Nfs(other)) => directory.source() == other.source(),
        _ => false,
    }
}
