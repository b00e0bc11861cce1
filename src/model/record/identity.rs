//! What a volume or snapshot is. The identity is fixed when the record is made, and the storage's label has a
//! copy, so a lost record can be rebuilt from its storage.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    claim::{ClaimRef, Terms},
    id::VolumeId,
    settings::Settings,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub volume_id: VolumeId,
    /// The name in CreateVolume or CreateSnapshot. For a volume, also the name of its PersistentVolume.
    pub volume_name: String,
    /// The claim that the volume was made for, if the leak guard covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimRef>,
    /// What the claim asked for, for rebuilding a lost PersistentVolume.
    #[serde(default, skip_serializing_if = "Terms::is_empty")]
    pub terms: Terms,
    /// The id of the volume or snapshot that this one is a copy of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<VolumeId>,
    /// The group snapshot that this snapshot is a member of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(default, skip_serializing_if = "Settings::is_plain")]
    pub settings: Settings,
}

impl Identity {
    /// An identity with no claim, no source and default settings.
    pub fn new(volume_id: VolumeId, volume_name: &str) -> Self {
        Self {
            volume_id,
            volume_name: volume_name.into(),
            claim: None,
            terms: Terms::default(),
            source: None,
            group: None,
            settings: Settings::default(),
        }
    }

    /// The claim's namespace and name. A volume that has no claim goes by its own name, in no namespace.
    pub fn metric_labels(&self) -> (String, String) {
        let claim = self.claim.clone().map(|claim| (claim.namespace, claim.name));
        claim.unwrap_or_else(|| (String::new(), self.volume_name.clone()))
    }

    /// Whether other snapshots are taken at the same point in time as this one.
    pub fn is_grouped(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.members > 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// The group snapshot's id.
    pub id: String,
    /// How many snapshots the group has.
    #[schemars(with = "i32")]
    pub members: u8,
}
