//! A shared volume as its author wrote it.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{definition::Scope, identity::DATA_CLAIM};
use crate::{
    controller::{
        error::Result,
        shares::{
            key::Key,
            object::{is_terminating, text},
        },
    },
    kube::error::ApiError,
    model::{error::ModelError, size::Bytes},
};

const DEFAULT_INTERVAL: Duration = Duration::from_mins(5);

pub struct SharedVolume {
    /// Its pods' claims are named after this.
    pub uid: Key,
    /// Its storage, server and sync are named after this: the UID that it had when it was first made. Its author can
    /// choose it, so it counts only once `Shares::identify` has agreed.
    pub key: Key,
    pub name: String,
    /// Absent for the cluster kind.
    pub namespace: Option<String>,
    pub is_terminating: bool,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub mount_path: String,
    storage: Storage,
    pub storage_class_name: Option<String>,
    #[serde(default)]
    nfs_server: NfsServer,
    sync_interval: Option<kube::core::Duration>,
    sync_timeout: Option<kube::core::Duration>,
    /// It can hold credentials.
    pub source: Option<Value>,
    allowed_namespaces: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Storage {
    capacity: String,
    access_mode: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NfsServer {
    name: String,
    url: String,
    path: String,
    image: String,
}

/// A shared volume's `uid` and `key`.
pub fn keys_of(object: &Value) -> Option<(Key, Key)> {
    let uid = Key::of_uid(text(&object["metadata"]["uid"]))?;
    let key = key_in(&object["metadata"]["annotations"][DATA_CLAIM]).unwrap_or_else(|| uid.clone());
    Some((uid, key))
}

/// Reads a field that holds `sv-UID`.
pub fn key_in(field: &Value) -> Option<Key> {
    Key::parse(text(field)).filter(|key| matches!(key, Key::Declared(_)))
}

impl SharedVolume {
    pub fn parse(object: &Value) -> Result<Self> {
        let (metadata, name) = (&object["metadata"], text(&object["metadata"]["name"]));
        let (uid, key) = keys_of(object).ok_or_else(|| ApiError::unreadable(name, "its UID is not a UUID"))?;
        Ok(Self {
            uid,
            key,
            name: name.into(),
            namespace: metadata["namespace"].as_str().map(String::from),
            is_terminating: is_terminating(object),
            spec: Spec::deserialize(&object["spec"]).map_err(|error| ApiError::unreadable(name, error))?,
        })
    }

    pub fn scope(&self) -> Scope {
        if self.namespace.is_some() { Scope::Namespaced } else { Scope::Cluster }
    }

    /// `NAMESPACE/NAME`, or the name alone for the cluster kind. Unlike its UID, this outlasts a restore.
    pub fn full_name(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name))
    }

    pub fn admits(&self, namespace: &str) -> bool {
        match (&self.namespace, &self.spec.allowed_namespaces) {
            (Some(own), _) => own == namespace,
            (None, allowed) => allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == namespace)),
        }
    }
}

impl Spec {
    pub fn is_read_only(&self) -> bool {
        self.source.is_some() || self.storage.access_mode.as_deref() != Some("ReadWrite")
    }

    pub fn capacity(&self) -> Result<Bytes> {
        Ok(self.storage.capacity.parse().map_err(|problem| ModelError::invalid("storage.capacity", problem))?)
    }

    /// The server and the path, unless Cistern is to run the server.
    pub fn external(&self) -> Option<(&str, &str)> {
        let NfsServer { name, url, path, .. } = &self.nfs_server;
        (name.is_empty() && !url.is_empty()).then_some((url, if path.is_empty() { "/" } else { path }))
    }

    pub fn server_image(&self) -> Option<&str> {
        Some(self.nfs_server.image.as_str()).filter(|image| !image.is_empty())
    }

    /// The interval and the timeout. A default leaves the timeout below the interval, whatever the other is.
    pub fn schedule(&self) -> (Duration, Duration) {
        let timeout = self.sync_timeout.map(Duration::from);
        let interval = self
            .sync_interval
            .map_or_else(|| DEFAULT_INTERVAL.max(timeout.unwrap_or_default() / 4 * 5), Duration::from);
        (interval, timeout.unwrap_or(interval / 5 * 4))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_default_schedule_passes_its_own_rule() {
        for (interval, timeout, expected) in [
            (None, None, (300, 240)),
            (Some("1m30s"), None, (90, 72)),
            (None, Some("120s"), (300, 120)),
            (None, Some("1h"), (4500, 3600)),
        ] {
            let spec = json!({"mountPath": "/a", "storage": {"capacity": "1Gi"}, "syncInterval": interval, "syncTimeout": timeout});
            let (interval, timeout) = Spec::deserialize(&spec).unwrap().schedule();
            assert_eq!((interval.as_secs(), timeout.as_secs()), expected);
        }
    }
}
