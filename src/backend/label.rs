//! What storage says about itself, so that it can be recognised without its record.

use serde::{Deserialize, Serialize};

use crate::{
    host::document::Document,
    model::{
        error::{Error, Result},
        id::VolumeId,
        record::{ClaimRef, Record, Storage},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    pub installation: String,
    pub volume_id: VolumeId,
    pub volume_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimRef>,
    pub storage: Storage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<VolumeId>,
    /// Ties a local volume to its format mark.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub nonce: String,
}

impl Document for Label {
    const VERSION: u32 = 1;
}

impl Label {
    pub fn new(installation: &str, record: &Record, nonce: &str) -> Self {
        let mut storage = record.spec.storage.clone();
        if let Storage::Nfs(directory) = &mut storage {
            // Other clients of the export may be able to read the label.
            directory.mount_options = crate::model::mount_options::MountOptions::default();
        }
        Self {
            installation: installation.into(),
            volume_id: record.id().clone(),
            volume_name: record.spec.volume_name.clone(),
            claim: record.spec.claim.clone(),
            storage,
            source: record.spec.source.clone(),
            nonce: nonce.into(),
        }
    }
}

/// Fails unless the storage is labelled as belonging to the installation `ours`.
pub fn check_owner(what: &str, labelled: Option<&str>, ours: &str) -> Result<()> {
    match labelled {
        Some(installation) if installation == ours => Ok(()),
        Some(other) => {
            Err(Error::not_ours(what, format!("it belongs to installation {other:?}, and --installation is {ours:?}")))
        }
        None => Err(Error::not_ours(what, "it has no label that this Cistern can read")),
    }
}
