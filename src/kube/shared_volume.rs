//! A SharedVolume or ClusterSharedVolume, as the controller, the webhook and the listings read it.
//!
//! Both kinds are fetched as dynamic objects and decoded one by one, so a malformed one fails no list or watch.

use kube::{
    Client, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde::Deserialize;

use super::{
    crds::{
        shared_volume_status::Status,
        shared_volumes::{Scope, SharedVolumeSpec},
    },
    error::{ApiError, Result},
    object::{Object, annotation, is_terminating},
};
use crate::model::{share::DATA_CLAIM, share_key::ShareKey};

pub struct SharedVolume {
    /// The current UID, after which the claims of the volume's pods are named.
    pub uid: ShareKey,
    /// The UID that the volume had when it was first made, after which its storage, server and sync are named.
    /// A tenant can forge the annotation that holds it, so it counts only once the controller has verified it.
    pub key: ShareKey,
    pub name: String,
    pub metadata: ObjectMeta,
    pub spec: SharedVolumeSpec,
    pub status: Status,
}

/// Returns the handle of a SharedVolume, or without a `namespace` that of a ClusterSharedVolume.
pub fn object(client: &Client, namespace: Option<&str>, name: &str) -> Object<DynamicObject> {
    Object::dynamic(client, Scope::of(namespace).resource(), namespace, name)
}

/// Returns what `SharedVolume::uid` would be.
pub fn uid_of(metadata: &ObjectMeta) -> Option<ShareKey> {
    ShareKey::of_uid(metadata.uid.as_deref()?)
}

/// Returns what `SharedVolume::key` would be.
pub fn key_of(metadata: &ObjectMeta) -> Option<ShareKey> {
    let uid = uid_of(metadata)?;
    Some(annotation(metadata, DATA_CLAIM).and_then(ShareKey::parse_declared).unwrap_or(uid))
}

/// Decodes the status. One that is absent or malformed counts as empty.
pub fn status_of(object: &DynamicObject) -> Status {
    Status::deserialize(&object.data["status"]).unwrap_or_default()
}

impl SharedVolume {
    pub fn parse(object: &DynamicObject) -> Result<Self> {
        let (name, metadata) = (object.name_any(), object.metadata.clone());
        let keys = uid_of(&metadata).zip(key_of(&metadata));
        let (uid, key) = keys.ok_or_else(|| ApiError::unreadable(&name, "its UID is not a UUID"))?;
        let spec =
            SharedVolumeSpec::deserialize(&object.data["spec"]).map_err(|error| ApiError::unreadable(&name, error))?;
        Ok(Self { uid, key, name, metadata, spec, status: status_of(object) })
    }

    /// `None` for a ClusterSharedVolume.
    pub fn namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }

    pub fn is_terminating(&self) -> bool {
        is_terminating(&self.metadata)
    }

    /// Returns `NAMESPACE/NAME`, or the name alone for the cluster kind. Unlike the UID, this outlasts a restore.
    pub fn full_name(&self) -> String {
        self.namespace().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name))
    }

    /// Whether the pods of `namespace` may mount the volume.
    pub fn admits(&self, namespace: &str) -> bool {
        match (self.namespace(), &self.spec.allowed_namespaces) {
            (Some(own), _) => own == namespace,
            (None, allowed) => allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == namespace)),
        }
    }
}
