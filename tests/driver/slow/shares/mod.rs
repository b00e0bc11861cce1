//! Shares among Kubernetes' real binder, StatefulSet controller, garbage collector and provisioner.
//! There is no kubelet, so the tests say when a pod is ready. `make e2e` runs the servers themselves.

mod admission;
mod claimed;
mod declared;

use serde_json::{Value, json};

use super::service::Service;
use crate::support::{
    api,
    cluster::{Cluster, prepare_controller, prepare_node},
    eventually,
};

const OWN_SERVICE: &str = "cistern-system/Service";
const OWN_SET: &str = "cistern-system/StatefulSet";
const OWN_CLAIM: &str = "cistern-system/PersistentVolumeClaim";
const OWN_POD: &str = "cistern-system/Pod";
const OWN_SECRET: &str = "cistern-system/Secret";

async fn start() -> (Cluster, Service) {
    let mut controller = prepare_controller();
    let config = "{image: own, consumers: true, sync: true, externalServers: [{server: 127.0.0.1, path: /export}]}";
    std::fs::write(controller.path("shares"), config).unwrap();
    controller.args.extend(["--share-config".into(), controller.path("shares")]);
    let cluster = Cluster::of(prepare_node(), controller).await;
    let kubernetes = Service::controller_manager(&cluster.controller);
    (cluster, kubernetes)
}

/// Those of a kind that belong to a share.
fn labelled(kind: &str) -> Vec<Value> {
    api::list(kind).into_iter().filter(|object| object["metadata"]["labels"]["cistern.dev/share"].is_string()).collect()
}

async fn run_pod(name: &str) {
    eventually(name, async || api::get(OWN_POD, name).is_some()).await;
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    api::patch_status(OWN_POD, name, json!({"phase": "Running", "podIP": "127.0.0.1", "conditions": conditions}));
}

async fn await_no_share_object() {
    for kind in [OWN_SET, OWN_POD, OWN_SERVICE, OWN_SECRET, OWN_CLAIM, api::CLAIM, api::VOLUME] {
        eventually(&format!("no {kind}"), async || labelled(kind).is_empty()).await;
    }
}
