//! The lab's API server, as its administrator. Namespaced objects are in `default`, unless their kind is
//! written `NAMESPACE/Kind`.

use std::{sync::LazyLock, time::Duration};

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{runtime::Runtime, sync::OnceCell};

pub const RECORDS: [&str; 4] = ["LogicalVolume", "NfsVolume", "LogicalSnapshot", "NfsSnapshot"];
pub const OPERATIONS: [&str; 5] = ["Move", "Drain", "Adoption", "Revert", "Failover"];
pub const CLAIM: &str = "PersistentVolumeClaim";
pub const VOLUME: &str = "PersistentVolume";

/// The client outlives each test's own runtime.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
static CLIENT: OnceCell<Client> = OnceCell::const_new();

async fn api(kind: &str) -> (Api<DynamicObject>, ApiResource) {
    let client =
        CLIENT.get_or_init(async || Client::try_default().await.expect("these tests need the lab")).await.clone();
    let (namespace, kind) = kind.split_once('/').map_or((None, kind), |(namespace, kind)| (Some(namespace), kind));
    let (group, version) = match kind {
        "NetworkPolicy" => ("networking.k8s.io", "v1"),
        "MutatingWebhookConfiguration" => ("admissionregistration.k8s.io", "v1"),
        "StorageClass" | "CSINode" => ("storage.k8s.io", "v1"),
        "StatefulSet" | "Deployment" => ("apps", "v1"),
        "Lease" => ("coordination.k8s.io", "v1"),
        "PodDisruptionBudget" => ("policy", "v1"),
        "DataDownload" => ("velero.io", "v2alpha1"),
        "ClusterRole" => ("rbac.authorization.k8s.io", "v1"),
        "CustomResourceDefinition" => ("apiextensions.k8s.io", "v1"),
        "VolumeSnapshot" | "VolumeSnapshotContent" => ("snapshot.storage.k8s.io", "v1"),
        "NodePools" | "ExportPolicy" | "SnapshotPolicy" | "VolumeReference" | "MirrorRelationship" | "VolumeReport" => {
            ("cistern.dev", "v1alpha1")
        }
        _ if kind.ends_with("SharedVolume") || RECORDS.contains(&kind) || OPERATIONS.contains(&kind) => {
            ("cistern.dev", "v1alpha1")
        }
        _ => ("", "v1"),
    };
    let mut resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    if kind == "NodePools" {
        resource.plural = "nodepools".into();
    }
    let api = match kind {
        _ if let Some(namespace) = namespace => Api::namespaced_with(client, namespace, &resource),
        "Lease" => Api::namespaced_with(client, "cistern-system", &resource),
        CLAIM
        | "Pod"
        | "PodDisruptionBudget"
        | "StatefulSet"
        | "Event"
        | "SharedVolume"
        | "MirrorRelationship"
        | "Secret"
        | "VolumeSnapshot" => Api::namespaced_with(client, "default", &resource),
        _ => Api::all_with(client, &resource),
    };
    (api, resource)
}

#[derive(Clone, Debug)]
pub enum Request {
    Get(String),
    List,
    Create(Value),
    Patch(String, Value),
    PatchStatus(String, Value),
    Delete(String),
}

/// `None` if there is no such object.
async fn send(kind: String, request: Request) -> kube::Result<Option<Value>> {
    let (api, resource) = api(&kind).await;
    let reply = match request {
        Request::Get(name) => api.get(&name).await.map(|object| json!(object)),
        Request::List => api.list(&ListParams::default()).await.map(|list| json!(list.items)),
        Request::Create(mut object) => {
            object["apiVersion"] = resource.api_version.into();
            object["kind"] = resource.kind.into();
            api.create(&PostParams::default(), &serde_json::from_value(object).unwrap())
                .await
                .map(|object| json!(object))
        }
        Request::Patch(name, patch) => {
            api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(|object| json!(object))
        }
        Request::PatchStatus(name, status) => api
            .patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await
            .map(|object| json!(object)),
        Request::Delete(name) => {
            api.delete(&name, &DeleteParams::background().grace_period(0)).await.map(|_| Value::Null)
        }
    };
    match reply {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        reply => reply.map(Some),
    }
}

pub async fn request(kind: &str, request: Request) -> kube::Result<Option<Value>> {
    RUNTIME.spawn(send(kind.into(), request)).await.unwrap()
}

#[track_caller]
fn wait(kind: &str, request: Request) -> Option<Value> {
    let ((sender, receiver), reply) = (std::sync::mpsc::channel(), send(kind.into(), request));
    RUNTIME.spawn(async move { sender.send(reply.await).unwrap() });
    receiver.recv_timeout(Duration::from_mins(2)).unwrap().unwrap()
}

#[track_caller]
pub fn get(kind: &str, name: &str) -> Option<Value> {
    wait(kind, Request::Get(name.into()))
}

#[track_caller]
pub fn list(kind: &str) -> Vec<Value> {
    serde_json::from_value(wait(kind, Request::List).unwrap_or(json!([]))).unwrap()
}

#[track_caller]
pub fn create(kind: &str, object: Value) -> Value {
    wait(kind, Request::Create(object)).unwrap()
}

#[track_caller]
pub fn patch(kind: &str, name: &str, patch: Value) {
    wait(kind, Request::Patch(name.into(), patch));
}

#[track_caller]
pub fn patch_status(kind: &str, name: &str, status: Value) {
    wait(kind, Request::PatchStatus(name.into(), status));
}

#[track_caller]
pub fn delete(kind: &str, name: &str) {
    wait(kind, Request::Delete(name.into()));
}

/// Deletes an object past its finalizers.
#[track_caller]
pub fn erase(kind: &str, name: &str) {
    delete(kind, name);
    patch(kind, name, json!({"metadata": {"finalizers": null}}));
}

#[track_caller]
pub fn erase_all(kinds: &[&str]) {
    for kind in kinds {
        for object in list(kind) {
            erase(kind, name_of(&object));
        }
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
