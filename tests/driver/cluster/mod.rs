//! `controller` and `node` on a real API server, under the chart's accounts.
//! The tests play the provisioner and the binder themselves, so that they can stop at any step.

mod guard;
mod records;

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;

use crate::support::{Backend, Driver, Volume, csi, eventually, map, sh};

const FINALIZER: &str = "csi.cistern.dev/csi-leak-protection";

/// Every controller acts on every record, so these tests take turns.
static TURN: Mutex<()> = Mutex::const_new(());

struct Cluster {
    controller: Driver,
    node: Driver,
    _turn: MutexGuard<'static, ()>,
}

#[derive(Clone)]
struct Claim {
    name: String,
    volume_name: String,
}

fn role(args: &[&str]) -> Driver {
    let accounts = std::env::var("CISTERN_ACCOUNTS").expect("these tests need an API server: run `make check`");
    let mut driver = Driver::prepare(Backend::File, 256);
    driver.env.push(("KUBECONFIG".into(), format!("{accounts}/{}.kubeconfig", args[0])));
    // A node keeps the config and the name that it was prepared with.
    let kept = if args[0] == "node" { 1 } else { driver.args.len() };
    driver.args.splice(..kept, args.iter().map(ToString::to_string));
    driver
}

async fn start_node() -> Driver {
    let mut node = role(&["node"]);
    node.run().await;
    eventually("the node's report", async || get("nodepools", &node.name).is_some()).await;
    node
}

async fn start_controller() -> Driver {
    let mut controller = role(&["controller", "--namespace", "cistern-system"]);
    controller.run().await;
    controller
}

fn create(object: &Value) -> Value {
    let mut kubectl = Command::new("kubectl");
    let mut kubectl =
        kubectl.args(["create", "-o", "json", "-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(kubectl.stdin.take().unwrap(), object).unwrap();
    serde_json::from_slice(&kubectl.wait_with_output().unwrap().stdout).unwrap()
}

fn get(kind: &str, name: &str) -> Option<Value> {
    serde_json::from_str(&sh(&format!("kubectl get {kind} {name} --ignore-not-found -o json"))).ok()
}

fn patch(kind: &str, name: &str, patch: &Value) {
    sh(&format!("kubectl patch {kind} {name} --type merge -p '{patch}'"));
}

impl Cluster {
    async fn start() -> Self {
        let turn = TURN.lock().await;
        let node = start_node().await;
        Self { controller: start_controller().await, node, _turn: turn }
    }

    fn claim(&self) -> Claim {
        Claim::create(&self.node.name)
    }

    /// Calls CreateVolume as the provisioner does once the scheduler has chosen `node`.
    async fn provision_on(&self, node: &Driver, claim: &Claim, mib: i64) -> Result<Volume, Status> {
        let mut request = node.request(&claim.volume_name, mib, node.capability(&[]));
        request.parameters =
            map(&[("csi.storage.k8s.io/pvc/name", &claim.name), ("csi.storage.k8s.io/pvc/namespace", "default")]);
        let segments = vec![csi::Topology { segments: map(&[("csi.cistern.dev/node", &node.name)]) }];
        request.accessibility_requirements =
            Some(csi::TopologyRequirement { requisite: segments.clone(), preferred: segments });
        self.controller.try_create(request).await.map(|volume| Volume::new(node, volume.made, volume.capability))
    }

    async fn provision(&self, claim: &Claim) -> Result<Volume, Status> {
        self.provision_on(&self.node, claim, 32).await
    }

    /// A volume that a PersistentVolume has taken over.
    async fn bound_volume(&self, claim: &Claim) -> Volume {
        let volume = self.provision(claim).await.unwrap();
        claim.save_pv(&volume.id);
        claim.bind(&claim.volume_name);
        eventually("the claim released", async || !claim.is_guarded()).await;
        volume
    }

    async fn await_nothing_left(&self) {
        eventually("no record", async || records_of(&self.node).is_empty()).await;
        self.node.assert_clean();
    }
}

impl Drop for Cluster {
    /// The next test's controller must not be offered these nodes.
    fn drop(&mut self) {
        let _ = Command::new("kubectl").args(["delete", "nodepools", "--all"]).output();
    }
}

fn records_of(node: &Driver) -> Vec<Value> {
    let list = sh(&format!("kubectl get logicalvolumes,nfsvolumes -l cistern.dev/node={} -o json", node.name));
    serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
}

fn record_name(volume: &Volume) -> &str {
    volume.id.split('-').nth(1).unwrap()
}

impl Claim {
    fn create(name: &str) -> Self {
        let claim = create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "32Mi"}}},
        }));
        Self { name: name.into(), volume_name: format!("pvc-{}", claim["metadata"]["uid"].as_str().unwrap()) }
    }

    fn object(&self) -> Option<Value> {
        get("pvc", &self.name)
    }

    fn is_guarded(&self) -> bool {
        self.object().is_some_and(|claim| claim["metadata"]["finalizers"].to_string().contains(FINALIZER))
    }

    fn delete(&self) {
        sh(&format!("kubectl delete pvc {} --wait=false", self.name));
    }

    async fn await_gone(&self) {
        eventually("the claim gone", async || self.object().is_none()).await;
    }

    fn bind(&self, volume_name: &str) {
        patch("pvc", &self.name, &json!({"spec": {"volumeName": volume_name}}));
    }

    fn save_pv(&self, handle: &str) {
        create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.volume_name},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "32Mi"},
                "csi": {"driver": "csi.cistern.dev", "volumeHandle": handle},
            },
        }));
    }
}
