//! The labels and objects by which Velero's work shows in a cluster.

use kube::{
    Client,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
};

use super::{
    api::{call, unless_gone},
    error::Result,
    object::dynamic_api,
};
use crate::model::{claim::ClaimName, names::is_plain_name};

/// Keeps an object out of Velero's backups. It is for what describes this cluster's storage, or is made again anyway.
pub const EXCLUDED: (&str, &str) = ("velero.io/exclude-from-backup", "true");
/// On the VolumeSnapshotContents of a backup.
pub const BACKUP_LABEL: &str = "velero.io/backup-name";
const RESTORE_LABEL: &str = "velero.io/restore-name";
const DOWNLOAD: &str = "DataDownload";

/// How Velero has made a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Restored {
    /// From its backup of that claim.
    Itself,
    /// For this DataDownload to fill. Its volume is then bound to the restored claim.
    ForDownload(String),
}

impl Restored {
    pub fn of(claim: &ObjectMeta) -> Option<Self> {
        let mut owners = claim.owner_references.iter().flatten();
        match owners.find(|owner| owner.kind == DOWNLOAD && owner.api_version.starts_with("velero.io/")) {
            Some(owner) => Some(Self::ForDownload(owner.name.clone())),
            None => claim.labels.as_ref()?.contains_key(RESTORE_LABEL).then_some(Self::Itself),
        }
    }
}

/// The claim that the volume of a DataDownload is meant for.
pub async fn target_of_download(client: &Client, namespace: &str, name: &str) -> Result<Option<ClaimName>> {
    if !is_plain_name(name, 253) {
        return Ok(None);
    }
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("velero.io", "v2alpha1", DOWNLOAD));
    let download =
        call("read DataDownload", name, unless_gone(dynamic_api(client, &kind, Some(namespace)).get(name))).await?;
    Ok(download.and_then(|download| {
        let target = &download.data["spec"]["targetVolume"];
        ClaimName::parse(&format!("{}/{}", target["namespace"].as_str()?, target["pvc"].as_str()?))
    }))
}
