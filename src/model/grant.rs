//! Grants: a claim's right to use a volume of another namespace. A grant is part of the volume's record, so one
//! conditional write decides between a new grant and the volume's deletion.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    claim::{ClaimName, ClaimRef},
    error::{ModelError, Result},
    handle::Handle,
    id::VolumeId,
    names::is_plain_name,
};

/// Keeps a record well within what etcd stores in one object.
pub const MAX_GRANTS: usize = 256;
/// The longest grace period of a pod whose access has been withdrawn.
pub const WITHDRAWAL_GRACE_SECONDS: u32 = 30;
/// The annotation, on a consumer's PersistentVolume of a shared volume, that says when access was
/// withdrawn, in Unix seconds.
pub const WITHDRAWN_AT: &str = "cistern.dev/withdrawn-at";

/// The consumer's namespace, from the name of its PersistentVolume of a shared volume. That name is also the handle.
pub fn consumer_namespace(volume: &str) -> Option<&str> {
    Some(volume.strip_prefix("sv-")?.split_once(".in.")?.1)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The claim that may use the volume.
    pub claim: ClaimRef,
    /// The name of the granted claim's PersistentVolume.
    pub volume_name: String,
    /// The claim that offers the volume.
    pub from: ClaimName,
    pub right: Right,
    /// Pods created up to this time, in Unix seconds, may have more access than `right` allows, and are being evicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evict_until: Option<i64>,
}

/// The access that the claim has. Withdrawn means none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Right {
    Withdrawn,
    ReadOnly,
    ReadWrite,
}

impl Grant {
    /// The handle of the PersistentVolume through which the granted claim uses `volume`.
    pub fn handle(&self, volume: &VolumeId) -> Handle {
        Handle::Granted { volume: volume.clone(), claim_uid: self.claim.uid.clone() }
    }
}

impl Right {
    /// The right that a `shareToNamespace` such as `a, b:ro, *:ro` gives `namespace`. The namespace's own entry wins
    /// over `*`. An entry with a mistake gives nothing, so that a misspelt `:ro` never gives more.
    pub fn offered(list: &str, namespace: &str) -> Self {
        let to = |name: &str| {
            entries(list).filter(|(found, _)| *found == name).map(|(_, right)| right.unwrap_or(Self::Withdrawn)).min()
        };
        to(namespace).or_else(|| to("*")).unwrap_or(Self::Withdrawn)
    }

    pub fn check_list(list: &str) -> Result<()> {
        match entries(list).find(|(name, right)| right.is_none() || *name != "*" && !is_plain_name(name, 63)) {
            Some(_) => Err(ModelError::invalid(
                "shareToNamespace",
                "write namespaces or *, with commas between them, and :ro after any that may only read",
            )),
            None => Ok(()),
        }
    }
}

fn entries(list: &str) -> impl Iterator<Item = (&str, Option<Right>)> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(|entry| match entry.split_once(':') {
        None => (entry, Some(Right::ReadWrite)),
        Some((name, mode)) => (name.trim(), (mode.trim() == "ro").then_some(Right::ReadOnly)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_gets_no_more_than_its_own_entry() {
        for (list, right) in [
            ("a, b", Right::ReadWrite),
            ("*", Right::ReadWrite),
            ("*, b:ro", Right::ReadOnly),
            ("*:ro,b", Right::ReadWrite),
            ("b, b:ro", Right::ReadOnly),
            ("*, b:r0", Right::Withdrawn),
            ("ab,bb", Right::Withdrawn),
            ("", Right::Withdrawn),
        ] {
            assert_eq!(Right::offered(list, "b"), right, "{list}");
        }
    }
}
