//! One backup, and the claim that it is to become.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Client;

use crate::{
    admin::backups::listing::BackupRow,
    kube::object::Object,
    model::{backup::upload::SavedClaim, claim::ClaimName, id::digest},
};

pub struct Restore {
    pub backup: BackupRow,
    pub claim: ClaimName,
    pub class: String,
    /// Absent for a volume on NFS whose class does not wait for a pod.
    pub node: Option<String>,
    pub(super) saved: SavedClaim,
}

impl Restore {
    /// The name of the VolumeSnapshot and of its content.
    pub(super) fn source_name(&self) -> String {
        format!("cistern-restore-{}", digest(&[&self.backup.id, &self.claim.to_string()]))
    }

    pub(super) fn claim_object(&self, client: &Client) -> Object<PersistentVolumeClaim> {
        Object::namespaced(client, &self.claim.namespace, &self.claim.name)
    }
}
