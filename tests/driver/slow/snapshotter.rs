//! The external snapshotter: its CRDs, its controller and its sidecar.

use std::process::Command;

use serde_json::{Value, json};

use super::service::Service;
use crate::support::{
    Driver,
    api::{self, Request},
    cluster::account,
    csi, sh,
};

/// The provisioner now and then leaves this on a snapshot that it has restored, for five minutes.
pub const SOURCE_FINALIZER: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";

/// The other tests count on a cluster without these CRDs.
pub struct Definitions(String);

impl Definitions {
    pub fn install() -> Self {
        let module = "go mod download -json github.com/kubernetes-csi/external-snapshotter/client/v8 | jq -r .Dir";
        let folder = sh(&format!("cd {}/csi-sanity; {module}", env!("CARGO_MANIFEST_DIR"))) + "/config/crd";
        sh(&format!("kubectl apply --server-side -k {folder}; kubectl wait --for condition=Established crd --all"));
        Self(folder)
    }

    /// Needs the controller and the sidecar, if there are snapshots.
    pub fn remove(self) {
        for mut snapshot in api::list("VolumeSnapshot") {
            let Value::Array(mut finalizers) = snapshot["metadata"]["finalizers"].take() else { continue };
            if finalizers.extract_if(.., |finalizer| finalizer == SOURCE_FINALIZER).count() > 0 {
                api::patch("VolumeSnapshot", api::name_of(&snapshot), json!({"metadata": {"finalizers": finalizers}}));
            }
        }
        sh("kubectl delete volumesnapshots,volumesnapshotcontents --all --all-namespaces --timeout 1m");
        sh(&format!("kubectl delete -k {} --timeout 1m", self.0));
    }
}

/// Gives a snapshot of `claim` to the namespace `default`, with no snapshot controller. It can be repeated.
pub async fn publish(name: &str, snapshot: &csi::Snapshot, claim: &str) -> kube::Result<()> {
    let content = json!({
        "driver": "csi.cistern.dev", "deletionPolicy": "Delete", "source": {"snapshotHandle": snapshot.snapshot_id},
        "volumeSnapshotRef": {"namespace": "default", "name": name},
    });
    let metadata = json!({"name": name, "annotations": {"cistern.dev/claim": claim}});
    let source = json!({"source": {"volumeSnapshotContentName": name}});
    for (kind, spec) in [("VolumeSnapshotContent", content), ("VolumeSnapshot", source)] {
        match api::request(kind, Request::Create(json!({"metadata": metadata, "spec": spec}))).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

/// `changes` is merged into a class of Cistern's.
pub fn create_snapshot_class(name: &str, changes: &Value) {
    let mut class = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotClass", "metadata": {"name": name},
        "driver": "csi.cistern.dev", "deletionPolicy": "Delete",
    });
    json_patch::merge(&mut class, changes);
    sh(&format!("kubectl apply -f - <<<'{class}'"));
}

pub fn start_controller(home: &Driver) -> Service {
    start(home, "snapshot-controller", &["--kubeconfig", &std::env::var("KUBECONFIG").unwrap()])
}

pub fn start_sidecar(controller: &Driver) -> Service {
    start(
        controller,
        "csi-snapshotter",
        &["--kubeconfig", &account("controller"), "--csi-address", &controller.path("csi.sock")],
    )
}

fn start(home: &Driver, program: &str, args: &[&str]) -> Service {
    let mut command = Command::new(program);
    command.args(args).args(["--kube-api-qps=200", "--kube-api-burst=200"]);
    Service::start(command, home.path(program))
}
