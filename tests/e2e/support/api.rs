//! A blocking client for the lab's API server, as its administrator. Objects are JSON values, and any error panics.

use std::sync::{LazyLock, Mutex};

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{wait_for, wait_for_eq};

/// An API version and a kind.
#[derive(Clone, Copy)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

const CISTERN: &str = "cistern.dev/v1alpha1";

pub const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim");
pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap");
pub const EVENT: Kind = Kind("v1", "Event");
pub const NAMESPACE: Kind = Kind("v1", "Namespace");
pub const NODE: Kind = Kind("v1", "Node");
pub const POD: Kind = Kind("v1", "Pod");
pub const PV: Kind = Kind("v1", "PersistentVolume");
pub const SECRET: Kind = Kind("v1", "Secret");
pub const SERVICE: Kind = Kind("v1", "Service");
pub const SERVICE_ACCOUNT: Kind = Kind("v1", "ServiceAccount");
pub const CRD: Kind = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition");
pub const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment");
pub const STATEFUL_SET: Kind = Kind("apps/v1", "StatefulSet");
pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease");
pub const STORAGE_CLASS: Kind = Kind("storage.k8s.io/v1", "StorageClass");
pub const SNAPSHOT: Kind = Kind("snapshot.storage.k8s.io/v1", "VolumeSnapshot");
pub const GROUP_SNAPSHOT: Kind = Kind("groupsnapshot.storage.k8s.io/v1", "VolumeGroupSnapshot");
pub const LOGICAL_VOLUME: Kind = Kind(CISTERN, "LogicalVolume");
pub const LOGICAL_SNAPSHOT: Kind = Kind(CISTERN, "LogicalSnapshot");
pub const NFS_VOLUME: Kind = Kind(CISTERN, "NfsVolume");
pub const NFS_SNAPSHOT: Kind = Kind(CISTERN, "NfsSnapshot");
pub const MIRROR: Kind = Kind(CISTERN, "MirrorRelationship");
pub const SHARED_VOLUME: Kind = Kind(CISTERN, "SharedVolume");
pub const CLUSTER_SHARED_VOLUME: Kind = Kind(CISTERN, "ClusterSharedVolume");

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
static CLIENT: Mutex<Option<Client>> = Mutex::new(None);

fn client() -> Client {
    // Outside the lab, the default kubeconfig could be a real cluster's.
    super::lab::setting("LAB");
    CLIENT.lock().unwrap().get_or_insert_with(|| RUNTIME.block_on(Client::try_default()).unwrap()).clone()
}

/// For when the cluster has been replaced by one with other credentials.
pub(super) fn disconnect() {
    CLIENT.lock().unwrap().take();
}

impl<'a> Kind<'a> {
    pub fn of(object: &'a Value) -> Self {
        Self(text(&object["apiVersion"]), text(&object["kind"]))
    }

    fn resource(self) -> ApiResource {
        let (group, version) = self.0.split_once('/').unwrap_or(("", self.0));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.1))
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, found {value}"))
}

/// An array's items. Kubernetes omits empty arrays.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The objects of a cluster-scoped kind, or those of all namespaces.
pub fn all(kind: Kind) -> Objects {
    Objects::new(Api::all_with(client(), &kind.resource()), kind)
}

pub(super) fn namespaced(namespace: &str, kind: Kind) -> Objects {
    Objects::new(Api::namespaced_with(client(), namespace, &kind.resource()), kind)
}

/// The objects of one kind, in one scope.
pub struct Objects {
    api: Api<DynamicObject>,
    kind: String,
    selector: ListParams,
}

impl Objects {
    fn new(api: Api<DynamicObject>, kind: Kind) -> Self {
        Self { api, kind: kind.1.into(), selector: ListParams::default() }
    }

    /// Narrows `list`, and the methods that act on all objects, to a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { selector: self.selector.labels(selector), ..self }
    }

    #[track_caller]
    pub fn list(&self) -> Vec<Value> {
        RUNTIME.block_on(self.api.list(&self.selector)).unwrap().iter().map(|object| json!(object)).collect()
    }

    #[track_caller]
    pub fn names(&self) -> Vec<String> {
        self.list().iter().map(|object| name_of(object).into()).collect()
    }

    /// Null if there is no such object, so that a poll can index into the result.
    #[track_caller]
    pub fn find(&self, name: &str) -> Value {
        json!(RUNTIME.block_on(self.api.get_opt(name)).unwrap())
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> Value {
        json!(RUNTIME.block_on(self.api.get(name)).unwrap())
    }

    /// A server-side apply that rejects unknown fields.
    #[track_caller]
    pub(super) fn apply(&self, object: &Value) {
        let params = PatchParams::apply("e2e").force().validation_strict();
        RUNTIME.block_on(self.api.patch(name_of(object), &params, &Patch::Apply(object))).unwrap();
    }

    pub fn try_patch(&self, name: &str, patch: &Value) -> kube::Result<()> {
        let params = PatchParams::default().validation_strict();
        RUNTIME.block_on(self.api.patch(name, &params, &Patch::Merge(patch))).map(drop)
    }

    #[track_caller]
    pub fn patch(&self, name: &str, patch: &Value) {
        self.try_patch(name, patch).unwrap();
    }

    #[track_caller]
    pub fn annotate(&self, name: &str, key: &str, value: &str) {
        self.patch(name, &json!({"metadata": {"annotations": {key: value}}}));
    }

    /// Starts the deletion, and says whether the object existed.
    #[track_caller]
    pub fn delete_if_exists(&self, name: &str) -> bool {
        match RUNTIME.block_on(self.api.delete(name, &DeleteParams::background())) {
            Err(kube::Error::Api(status)) if status.is_not_found() => false,
            reply => reply.map(|_| true).unwrap(),
        }
    }

    /// Starts the deletion of an object that must exist.
    #[track_caller]
    pub fn delete(&self, name: &str) {
        assert!(self.delete_if_exists(name), "there is no {} {name}", self.kind);
    }

    #[track_caller]
    pub fn delete_and_wait(&self, name: &str) {
        let object = self.get(name);
        self.delete(name);
        self.await_gone(&object);
    }

    /// Starts the deletions, and returns the objects.
    #[track_caller]
    pub fn delete_all(&self) -> Vec<Value> {
        let objects = self.list();
        for object in &objects {
            self.delete_if_exists(name_of(object));
        }
        objects
    }

    /// Compares UIDs, because a controller may create another object of the same name.
    #[track_caller]
    fn await_gone(&self, object: &Value) {
        let name = name_of(object);
        wait_for(600, &format!("{} {name} to go", self.kind), || {
            self.find(name)["metadata"]["uid"] != object["metadata"]["uid"]
        });
    }

    #[track_caller]
    pub fn await_none(&self, seconds: u64) {
        wait_for_eq(seconds, &format!("every {} to go", self.kind), &[""; 0], || self.names());
    }

    /// Waits for the field at a JSON pointer to have a value.
    #[track_caller]
    pub fn await_field(&self, name: &str, pointer: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        wait_for_eq(600, &format!("{} {name} to have {pointer} = {expected}", self.kind), &expected, || {
            self.find(name).pointer(pointer).cloned().unwrap_or_default()
        });
    }

    #[track_caller]
    pub fn await_condition(&self, name: &str, condition: &str) {
        wait_for(600, &format!("{} {name} to be {condition}", self.kind), || {
            let object = self.find(name);
            items(&object["status"]["conditions"]).iter().any(|it| it["type"] == condition && it["status"] == "True")
        });
    }
}

/// Starts all the deletions before it waits for any, since a finalizer can make one depend on another.
#[track_caller]
pub fn delete_all_and_wait(sets: &[Objects]) {
    let deleted: Vec<_> = sets.iter().map(Objects::delete_all).collect();
    for (set, objects) in sets.iter().zip(deleted) {
        for object in objects {
            set.await_gone(&object);
        }
    }
}
