//! Has an agent take over an LV or a directory that is there already.

use super::{Provisioner, placement::Requirement, tenants::volumes_on, watch::Watch};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        capability::Content,
        error::ModelError,
        id::RecordKey,
        limits::IoLimits,
        node::short_name,
        record::{ClaimRef, Record, Spec, Storage, Terms},
        settings::{Origin, Settings},
        size::SizeRange,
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

impl Provisioner {
    /// The record is Kept from the start, since the storage may hold data. No guard ever removes it.
    pub async fn import(&self, import: Import) -> Result<Record> {
        let Import { name, node, storage, origin, size, claim, terms, settings, limits } = import;
        let key = RecordKey::for_request(storage.kind(), &name, None);
        let mut watch = Watch::start(&*self.store, &key);
        let record = if let Some(record) = self.store.get(&key).await? {
            record
        } else {
            let tenants = self.tenants().ok_or(ModelError::Missing("for an import, a cluster"))?;
            tenants.check_policies(&settings).await?;
            if let Some(owner) = volumes_on(tenants.client(), &storage, &origin.name).await?.first() {
                return Err(ModelError::not_ours(
                    &origin.name,
                    format!("PersistentVolume {owner} has it; see `cistern adopt`"),
                )
                .into());
            }
            let node = node.clone().map_or_else(|| self.nfs_agent(), Ok)?;
            let mut spec = Spec::new(key, &name, node, size, storage.clone());
            (spec.claim, spec.terms, spec.origin, spec.limits) = (Some(claim), terms, Some(origin.clone()), limits);
            // Until a PersistentVolume says otherwise, it is deleted only by its id.
            (spec.settings, spec.tenure.retain) = (Settings { individual: true, ..settings }, true);
            self.create_or_join(spec).await?
        };
        let is_same =
            record.spec.origin.as_ref().is_some_and(|had| (&had.name, had.managed) == (&origin.name, origin.managed))
                && node.is_none_or(|node| node == record.spec.node)
                && is_same_place(&record.spec.storage, &storage);
        if !is_same && !record.is_doomed() {
            return Err(
                ModelError::Exists { what: format!("volume {name}"), difference: "other storage".into() }.into()
            );
        }
        watch.until(record, Record::is_usable).await
    }

    /// `None` for a directory, which any agent can reach.
    pub fn node_for_import(
        &self,
        storage: &Storage,
        named: Option<&str>,
        requirement: &Requirement,
    ) -> Result<Option<String>> {
        if let Storage::Nfs(_) = storage {
            return Ok(None);
        }
        let wanted = named.map(short_name).or(requirement.only_node().map(String::from));
        let wanted = wanted.ok_or(ModelError::Missing("the node that has the LV, in importBackendUUID or --node,"))?;
        let node = self.store.nodes().all().into_iter().map(|node| node.name).find(|node| short_name(node) == wanted);
        let node = node.ok_or_else(|| ControllerError::NoNode(format!("no agent has reported from node {wanted}")))?;
        if !requirement.allows(&self.topology_of(&node)) {
            return Err(ControllerError::NoNode(format!(
                "its LV is on node {node}; give the pod affinity to that node"
            )));
        }
        Ok(Some(node))
    }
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
