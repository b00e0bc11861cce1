//! A handle on one named object in the API server. Every call has a deadline, and its errors name the object.

use std::fmt::{self, Debug};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    api::{call, unless_gone, write},
    error::{ApiError, Result},
};

pub struct Object<K> {
    api: Api<K>,
    resource: ApiResource,
    pub name: String,
}

/// A kind of object that `Object` can read and write.
pub trait ObjectKind: Resource + Clone + Debug + Serialize + DeserializeOwned {}

impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> ObjectKind for K {}

pub fn resource_of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// Returns an API that decodes only metadata, so that one malformed object cannot fail a list or a watch.
/// Without a `namespace` it covers all of them, or a kind that has none.
pub fn dynamic_api(client: &Client, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

pub fn is_terminating(metadata: &ObjectMeta) -> bool {
    metadata.deletion_timestamp.is_some()
}

pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Removes every field whose value is null, at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl<K: Resource<DynamicType = ()>> Object<K> {
    /// For a kind that has no namespace.
    pub fn global(client: &Client, name: impl Into<String>) -> Self {
        Self { api: Api::all(client.clone()), resource: resource_of::<K>(), name: name.into() }
    }

    pub fn namespaced(client: &Client, namespace: &str, name: impl Into<String>) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self { api: Api::namespaced(client.clone(), namespace), resource: resource_of::<K>(), name: name.into() }
    }
}

impl Object<DynamicObject> {
    pub fn dynamic(client: &Client, resource: ApiResource, namespace: Option<&str>, name: impl Into<String>) -> Self {
        Self { api: dynamic_api(client, &resource, namespace), resource, name: name.into() }
    }
}

// Requests are boxed, since typed objects are large and would swell every caller's future.
impl<K: ObjectKind> Object<K> {
    pub async fn get(&self) -> Result<Option<K>> {
        call("read", self, Box::pin(unless_gone(self.api.get(&self.name)))).await
    }

    /// Returns false if the cluster does not have this kind of object at all.
    pub async fn is_of_known_kind(&self) -> Result<bool> {
        let read = async {
            match unless_gone(self.api.get(&self.name)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                read => read.map(|_| true),
            }
        };
        call("read", self, read).await
    }

    /// Creates the object under the handle's name.
    pub async fn create(&self, mut manifest: K) -> Result<K> {
        manifest.meta_mut().name = Some(self.name.clone());
        write("create", self, Box::pin(self.api.create(&PostParams::default(), &manifest))).await
    }

    /// Applies `manifest` on the server's side, which drops the fields that an earlier call set and this one lacks.
    pub async fn apply(&self, manifest: K) -> Result<K> {
        self.apply_json(json!(manifest)).await
    }

    /// `apply`, for a manifest with parts that have no type here. Null fields count as absent.
    pub async fn apply_json(&self, mut manifest: Value) -> Result<K> {
        manifest["apiVersion"] = self.resource.api_version.clone().into();
        manifest["kind"] = self.resource.kind.clone().into();
        manifest["metadata"]["name"] = self.name.clone().into();
        drop_nulls(&mut manifest);
        let params = PatchParams::apply("cistern").force();
        write("apply", self, Box::pin(self.api.patch(&self.name, &params, &Patch::Apply(manifest)))).await
    }

    /// Sends a merge patch that lands only on the revision that was `read`. Fails with `ApiError::Conflict` if the
    /// object has changed or gone since.
    pub async fn patch(&self, read: &ObjectMeta, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = read.resource_version.clone().into();
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let patched = write("update", self, Box::pin(unless_gone(self.api.patch(&self.name, &params, &patch)))).await?;
        patched.map(drop).ok_or_else(|| ApiError::Conflict(self.to_string()))
    }

    /// Merges `status` into the object that was `read`, and never into a later one of its name.
    pub async fn patch_status(&self, read: &ObjectMeta, status: &impl Serialize) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"uid": read.uid}, "status": status}));
        let params = PatchParams::default();
        let request = unless_gone(self.api.patch_status(&self.name, &params, &patch));
        write("update the status of", self, request).await.map(drop)
    }

    /// Starts to delete the object that was `read`, and returns whether it has gone.
    pub async fn delete(&self, read: &ObjectMeta) -> Result<bool> {
        if is_terminating(read) {
            return Ok(false);
        }
        // In the foreground, a StatefulSet stays until its pod has ended.
        let params =
            if self.resource.kind == "StatefulSet" { DeleteParams::foreground() } else { DeleteParams::default() };
        let params = params.preconditions(Preconditions { uid: read.uid.clone(), resource_version: None });
        write("delete", self, Box::pin(unless_gone(self.api.delete(&self.name, &params)))).await?;
        Ok(self.get().await?.is_none())
    }
}

impl<K: Resource> fmt::Display for Object<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api.namespace() {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.resource.kind, self.name),
            None => write!(f, "{} {}", self.resource.kind, self.name),
        }
    }
}
