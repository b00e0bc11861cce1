//! PersistentVolumeClaims, as records and labels refer to them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::is_plain_name;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl ClaimRef {
    /// Whether the two have the same namespace and name, whatever their UIDs.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        (&self.namespace, &self.name) == (&other.namespace, &other.name)
    }
}

impl fmt::Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
}

impl ClaimName {
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/')?;
        (is_plain_name(namespace, 63) && is_plain_name(name, 253))
            .then(|| Self { namespace: namespace.into(), name: name.into() })
    }
}

impl From<ClaimRef> for ClaimName {
    fn from(claim: ClaimRef) -> Self {
        Self { namespace: claim.namespace, name: claim.name }
    }
}

impl fmt::Display for ClaimName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    /// The name of the claim's StorageClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    /// The name of the claim's VolumeAttributesClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes_class: Option<String>,
    /// The claim's access modes.
    pub access_modes: Vec<String>,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Facts about the PersistentVolume that are kept in the storage's label, so that they outlast it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tenure {
    /// True if the reclaim policy is Retain.
    pub retain: bool,
    /// True if the volume has been bound to a claim other than the one that it was made for, going by name.
    pub rebound: bool,
}

impl Tenure {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}
