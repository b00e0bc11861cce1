//! Finds, labels and removes the objects that serve shares.

use std::collections::BTreeMap;

use k8s_openapi::{NamespaceResourceScope, api::core::v1::PersistentVolume};
use kube::{Api, Client, Resource, api::ObjectMeta};

use crate::{
    controller::error::Result,
    kube::{
        api::list_all,
        error::ApiError,
        object::{Object, ObjectKind, label},
        velero::EXCLUDED,
    },
    model::{error::ModelError, share::LABEL, share_key::ShareKey},
};

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// What an object does for its share: the value of `COMPONENT_LABEL`.
#[derive(Clone, Copy)]
pub enum Component {
    Server,
    Sync,
    /// The claim and PersistentVolume that hold a managed shared volume's data.
    Data,
    /// The static binding that refers to a shared volume's directory on an external server.
    Directory,
    /// The static binding through which one namespace's pods mount a shared volume.
    Consumer,
}

impl Component {
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "share-server",
            Self::Sync => "share-sync",
            Self::Data => "share-data",
            Self::Directory => "share-directory",
            Self::Consumer => "share-consumer",
        }
    }

    pub fn labels(self, key: &ShareKey) -> BTreeMap<String, String> {
        [(LABEL.into(), key.to_string()), (COMPONENT_LABEL.into(), self.name().into())].into()
    }

    /// Returns metadata that has only the labels. Cistern makes all but a shared volume's data again by itself, so
    /// Velero is to leave those objects out.
    pub fn metadata(self, key: &ShareKey) -> ObjectMeta {
        let mut labels = self.labels(key);
        if !matches!(self, Self::Data) {
            labels.insert(EXCLUDED.0.into(), EXCLUDED.1.into());
        }
        ObjectMeta { labels: Some(labels), ..ObjectMeta::default() }
    }

    /// Returns the label selector for this component of every share.
    pub fn selector(self) -> String {
        format!("{COMPONENT_LABEL}={}", self.name())
    }

    pub fn among(self, volumes: &[PersistentVolume]) -> impl Iterator<Item = &PersistentVolume> {
        volumes.iter().filter(move |volume| label(&volume.metadata, COMPONENT_LABEL) == Some(self.name()))
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Cistern's own namespace, where the servers run. A tenant's could be deleted while pods still need their
    /// server to unmount.
    pub namespace: String,
}

impl Cluster {
    /// Returns the handle of an object in Cistern's namespace.
    pub fn own<K>(&self, name: impl Into<String>) -> Object<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Object::namespaced(&self.client, &self.namespace, name)
    }

    /// Returns the handle of an object that has no namespace.
    pub fn global<K: Resource<DynamicType = ()>>(&self, name: impl Into<String>) -> Object<K> {
        Object::global(&self.client, name)
    }

    /// Lists a share's PersistentVolumes, live. Only an administrator can label one, so they can be trusted to lead
    /// to the share's storage and claims.
    pub async fn volumes_of(&self, key: &ShareKey) -> Result<Vec<PersistentVolume>, ApiError> {
        list_all("persistentvolumes", &Api::all(self.client.clone()), Some(format!("{LABEL}={key}"))).await
    }
}

/// Deletes the object if it exists, and fails with `ModelError::Waiting` until it has gone.
pub async fn remove<K: ObjectKind>(object: &Object<K>) -> Result<()> {
    match object.get().await? {
        Some(found) => remove_as_read(object, found.meta()).await,
        None => Ok(()),
    }
}

/// `remove`, for an object that the caller has just `read`.
pub async fn remove_as_read<K: ObjectKind>(object: &Object<K>, read: &ObjectMeta) -> Result<()> {
    if object.delete(read).await? { Ok(()) } else { Err(ModelError::Waiting(format!("{object} to go")).into()) }
}
