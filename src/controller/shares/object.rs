//! One object in the API server, by its name, read and written as JSON.

use std::fmt;

use kube::{
    Api, Client, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::key::Key;
use crate::{
    controller::error::Result,
    kube::{
        api::{call, list_all, unless_gone, write},
        error::ApiError,
    },
    model::{error::ModelError, share::LABEL},
};

pub struct Object {
    api: Api<DynamicObject>,
    resource: ApiResource,
    pub name: String,
}

pub fn resource_of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// With no namespace: all of them, or a kind that has none.
pub fn api(client: &Client, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

/// A live list of one share's objects of a kind that has no namespace.
pub async fn list_of(client: &Client, resource: &ApiResource, key: &Key) -> Result<Vec<Value>> {
    let found = list_all(&resource.plural, &api(client, resource, None), Some(format!("{LABEL}={key}"))).await?;
    Ok(found.iter().map(|object| json!(object)).collect())
}

/// Empty if the field is absent.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

impl Object {
    pub fn new(client: &Client, resource: ApiResource, namespace: Option<&str>, name: impl Into<String>) -> Self {
        Self { api: api(client, &resource, namespace), resource, name: name.into() }
    }

    pub async fn get(&self) -> Result<Option<Value>> {
        Ok(call("read", self, unless_gone(self.api.get(&self.name))).await?.map(|object| json!(object)))
    }

    /// Makes it exist with these fields, and drops those that an earlier call set and this one lacks.
    pub async fn apply(&self, manifest: Value) -> Result<Value> {
        let (params, patch) = (PatchParams::apply("cistern").force(), Patch::Apply(self.complete(manifest)));
        Ok(json!(write("apply", self, self.api.patch(&self.name, &params, &patch)).await?))
    }

    /// False if the cluster does not have this kind of object at all.
    pub async fn is_of_known_kind(&self) -> Result<bool> {
        let read = async {
            match unless_gone(self.api.get(&self.name)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                read => read.map(|_| true),
            }
        };
        Ok(call("read", self, read).await?)
    }

    pub async fn create(&self, manifest: Value) -> Result<Value> {
        let object =
            serde_json::from_value(self.complete(manifest)).map_err(|error| ApiError::unreadable(self, error))?;
        Ok(json!(write("create", self, self.api.create(&PostParams::default(), &object)).await?))
    }

    /// A merge patch that lands only on the object as it was `read`.
    pub async fn patch(&self, read: &Value, mut patch: Value) -> Result<Value> {
        patch["metadata"]["resourceVersion"] = read["metadata"]["resourceVersion"].clone();
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let patched = write("update", self, unless_gone(self.api.patch(&self.name, &params, &patch))).await?;
        Ok(patched.map(|object| json!(object)).ok_or_else(|| ApiError::Conflict(self.to_string()))?)
    }

    pub async fn patch_status(&self, read: &Value, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"uid": read["metadata"]["uid"]}, "status": status}));
        let params = PatchParams::default();
        Ok(write("update the status of", self, unless_gone(self.api.patch_status(&self.name, &params, &patch)))
            .await
            .map(drop)?)
    }

    /// Deletes it, and gives `ModelError::Waiting` until it has gone.
    pub async fn remove(&self) -> Result<()> {
        match self.get().await? {
            Some(found) => self.remove_as_read(&found).await,
            None => Ok(()),
        }
    }

    pub async fn remove_as_read(&self, found: &Value) -> Result<()> {
        if !is_terminating(found) {
            let uid = Some(text(&found["metadata"]["uid"]).into());
            // A StatefulSet then stays until its pod has ended.
            let params =
                if self.resource.kind == "StatefulSet" { DeleteParams::foreground() } else { DeleteParams::default() };
            let params = params.preconditions(Preconditions { uid, resource_version: None });
            write("delete", self, unless_gone(self.api.delete(&self.name, &params))).await?;
            if self.get().await?.is_none() {
                return Ok(());
            }
        }
        Err(ModelError::Waiting(format!("{self} to go")).into())
    }

    fn complete(&self, mut manifest: Value) -> Value {
        manifest["apiVersion"] = self.resource.api_version.clone().into();
        manifest["kind"] = self.resource.kind.clone().into();
        manifest["metadata"]["name"] = self.name.clone().into();
        drop_nulls(&mut manifest);
        manifest
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api.namespace() {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.resource.kind, self.name),
            None => write!(f, "{} {}", self.resource.kind, self.name),
        }
    }
}
