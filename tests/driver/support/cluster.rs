//! `controller` and `node` on a real API server, under the chart's accounts.
//! The tests play the provisioner and the binder themselves, so that they can stop at any step.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use tonic::Status;

use super::{
    Backend, Driver, Volume,
    api::{self, CLAIM, OPERATIONS, RECORDS, VOLUME},
    binary, csi, eventually, map,
};

pub const FINALIZER: &str = "csi.cistern.dev/csi-leak-protection";
pub const CLASS: &str = "cistern";

/// Every controller acts on every record, so these tests take turns.
static TURN: Mutex<()> = Mutex::const_new(());

pub struct Cluster {
    pub controller: Driver,
    pub node: Driver,
    _turn: MutexGuard<'static, ()>,
}

#[derive(Clone)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub volume_name: String,
}

pub fn account(role: &str) -> String {
    let accounts = std::env::var("CISTERN_ACCOUNTS").expect("these tests need an API server: run `make check`");
    format!("{accounts}/{role}.kubeconfig")
}

/// Turns a prepared `standalone` into a `node` with the same config and name.
pub fn as_node(mut driver: Driver) -> Driver {
    driver.args[0] = "node".into();
    driver.args.splice(1..1, ["--peer-ip=127.0.0.1", "--peer-port=0"].map(String::from));
    driver.env.push(("KUBECONFIG".into(), account("node")));
    driver
}

pub fn prepare_node() -> Driver {
    as_node(Driver::prepare(Backend::File, 256))
}

pub fn prepare_controller() -> Driver {
    let mut controller = Driver::prepare(Backend::File, 0);
    controller.args = ["controller", "--namespace", "cistern-system"].map(String::from).into();
    controller.env.push(("KUBECONFIG".into(), account("controller")));
    controller
}

pub async fn start_node(mut node: Driver) -> Driver {
    node.run().await;
    eventually("the node's report", async || api::get("NodePools", &node.name).is_some()).await;
    node
}

pub async fn start_controller() -> Driver {
    let mut controller = prepare_controller();
    controller.run().await;
    controller
}

/// Waits for the other tests, and clears away what they have left.
pub async fn take_turn() -> MutexGuard<'static, ()> {
    let turn = TURN.lock().await;
    api::erase_all(&["MutatingWebhookConfiguration", "SharedVolume", "ClusterSharedVolume", "kube-public/Pod"]);
    api::erase_all(&["StatefulSet", "Pod", "NodePools", "Node", "CSINode", "StorageClass", "Lease"]);
    api::erase_all(&[
        "MirrorRelationship",
        "PodDisruptionBudget",
        "default/ResourceQuota",
        "kube-public/ResourceQuota",
    ]);
    api::erase_all(&OPERATIONS);
    api::erase_all(&[
        "cistern-system/StatefulSet",
        "cistern-system/Pod",
        "cistern-system/Service",
        "cistern-system/PersistentVolumeClaim",
    ]);
    lose_etcd();
    turn
}

/// Forgets every claim, PersistentVolume and record.
pub fn lose_etcd() {
    api::erase_all(&RECORDS);
    api::erase_all(&[CLAIM, "kube-public/PersistentVolumeClaim", VOLUME]);
}

/// Writes the Node and the CSINode, as kubelet would.
pub fn register(node: &str) {
    let labels = json!({"csi.cistern.dev/node": node, "kubernetes.io/hostname": node});
    let status = json!({"allocatable": {"pods": "100"}, "conditions": [{"type": "Ready", "status": "True"}]});
    api::create("Node", json!({"metadata": {"name": node, "labels": labels}, "status": status}));
    let driver = json!({"name": "csi.cistern.dev", "nodeID": node, "topologyKeys": ["csi.cistern.dev/node"]});
    api::erase("CSINode", node);
    api::create("CSINode", json!({"metadata": {"name": node}, "spec": {"drivers": [driver]}}));
}

pub fn create_class(name: &str, node: &Driver, policy: &str) {
    let mut parameters = node.parameters();
    if node.encrypts {
        parameters.extend(map(&[
            ("csi.storage.k8s.io/node-stage-secret-name", "passphrase"),
            ("csi.storage.k8s.io/node-stage-secret-namespace", "default"),
        ]));
    }
    api::create(
        "StorageClass",
        json!({
            "metadata": {"name": name}, "provisioner": "csi.cistern.dev", "reclaimPolicy": policy,
            "parameters": parameters, "mountOptions": node.backend.mount_flags(),
            "volumeBindingMode": "WaitForFirstConsumer",
        }),
    );
}

/// Runs an administrator's command with nothing on its input. Gives whether it succeeded, and all that it printed.
pub fn cistern(args: &str) -> (bool, String) {
    let output = Command::new(binary("CISTERN_BIN")).args(args.split(' ')).stdin(Stdio::null()).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Runs a command that dies after that many writes to the API server, or at that milestone. False if it ends before.
pub fn is_killed_after(point: impl std::fmt::Display, args: &str) -> bool {
    let countdown = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new("sh")
        .args(["-c", r#"printf "$$ $0" >"$CISTERN_CRASH_COUNTDOWN" && exec "$@""#, &point.to_string()])
        .arg(std::env::var("CISTERN_DEBUG_BIN").unwrap_or_else(|_| binary("CISTERN_BIN")))
        .args(args.split(' '))
        .env("CISTERN_CRASH_COUNTDOWN", countdown.path())
        .output()
        .unwrap();
    assert!(output.status.code().is_none_or(|code| code == 0), "{}", String::from_utf8_lossy(&output.stderr));
    !output.status.success()
}

#[track_caller]
pub fn assert_says(args: &str, succeeds: bool, phrases: &[&str]) -> String {
    let (succeeded, output) = cistern(args);
    assert!(
        succeeded == succeeds && phrases.iter().all(|phrase| output.contains(phrase)),
        "{args}: {phrases:?} in\n{output}"
    );
    output
}

impl Cluster {
    pub async fn start() -> Self {
        Self::of(prepare_node(), prepare_controller()).await
    }

    pub async fn on(backend: Backend) -> Self {
        Self::of(as_node(Driver::prepare(backend, 256)), prepare_controller()).await
    }

    pub async fn of(node: Driver, mut controller: Driver) -> Self {
        let turn = take_turn().await;
        register(&node.name);
        create_class(CLASS, &node, "Delete");
        let node = start_node(node).await;
        controller.run().await;
        Self { controller, node, _turn: turn }
    }

    /// Starts another node, and waits until the controller offers it.
    pub async fn add_node(&self, node: Driver) -> Driver {
        register(&node.name);
        let node = start_node(node).await;
        let accessible_topology = Some(csi::Topology { segments: map(&[("csi.cistern.dev/node", &node.name)]) });
        let request =
            csi::GetCapacityRequest { accessible_topology, parameters: node.parameters(), ..Default::default() };
        eventually("the new node offered", async || {
            self.controller.controller().get_capacity(request.clone()).await.unwrap().into_inner().available_capacity
                > 0
        })
        .await;
        node
    }

    /// What the provisioner sends once the scheduler has chosen `node`.
    pub fn request(node: &Driver, claim: &Claim, mib: i64) -> csi::CreateVolumeRequest {
        let mut request = node.request(&claim.volume_name, mib, node.capability(&[]));
        request.parameters.extend(map(&[
            ("csi.storage.k8s.io/pvc/name", &claim.name),
            ("csi.storage.k8s.io/pvc/namespace", &claim.namespace),
        ]));
        let segments = vec![csi::Topology { segments: map(&[("csi.cistern.dev/node", &node.name)]) }];
        request.accessibility_requirements =
            Some(csi::TopologyRequirement { requisite: segments.clone(), preferred: segments });
        request
    }

    pub async fn provision_on(&self, node: &Driver, claim: &Claim, mib: i64) -> Result<Volume, Status> {
        let volume = self.controller.try_create(Self::request(node, claim, mib)).await?;
        Ok(Volume::new(node, volume.made, volume.capability))
    }

    pub async fn provision(&self, claim: &Claim) -> Result<Volume, Status> {
        self.provision_on(&self.node, claim, 16).await
    }

    /// As if its class had these parameters too.
    pub async fn provision_with(&self, claim: &Claim, mib: i64, parameters: &[(&str, &str)]) -> Result<Volume, Status> {
        let mut request = Self::request(&self.node, claim, mib);
        request.parameters.extend(map(parameters));
        let volume = self.controller.try_create(request).await?;
        Ok(Volume::new(&self.node, volume.made, volume.capability))
    }

    pub async fn provision_from(&self, snapshot: &csi::Snapshot, claim: &Claim) -> Result<Volume, Status> {
        let volume_content_source = Some(snapshot.as_source());
        let request = csi::CreateVolumeRequest { volume_content_source, ..Self::request(&self.node, claim, 16) };
        let volume = self.controller.try_create(request).await?;
        Ok(Volume::new(&self.node, volume.made, volume.capability))
    }

    /// A volume that a PersistentVolume has taken over.
    pub async fn bound_volume(&self, claim: &Claim) -> Volume {
        let volume = self.provision(claim).await.unwrap();
        claim.take(&volume).await;
        volume
    }

    /// A bound volume that holds canary 1, and that no pod has now.
    pub async fn used_volume(&self, claim: &Claim) -> Volume {
        let volume = self.bound_volume(claim).await;
        volume.mount(&self.node).await;
        volume.write_canary(1).unwrap();
        volume.unmount(&self.node).await;
        volume
    }

    pub async fn await_nothing_left(&self) {
        eventually("no record", async || records_of(&self.node).is_empty()).await;
        self.node.assert_clean();
    }
}

pub fn records_of(node: &Driver) -> Vec<Value> {
    RECORDS.into_iter().flat_map(api::list).filter(|record| record["spec"]["node"] == node.name).collect()
}

impl Volume {
    /// The kind and the name of its record.
    pub fn record_key(&self) -> (&'static str, &str) {
        (if self.id.starts_with("nfs") { "NfsVolume" } else { "LogicalVolume" }, self.id.split('-').nth(1).unwrap())
    }

    pub fn record(&self) -> Option<Value> {
        let (kind, name) = self.record_key();
        api::get(kind, name)
    }

    pub fn lose_record(&self) {
        let (kind, name) = self.record_key();
        api::erase(kind, name);
    }

    pub async fn await_state(&self, state: &str) {
        eventually(state, async || self.record().is_some_and(|record| record["spec"]["state"] == state)).await;
    }

    pub async fn assert_intact(&self, node: &Driver) {
        self.mount(node).await;
        self.assert_canary(1);
        self.unmount(node).await;
    }
}

impl Claim {
    pub fn manifest(name: &str) -> Value {
        let spec = json!({"storageClassName": CLASS, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}});
        json!({"metadata": {"name": name}, "spec": spec})
    }

    pub fn create(name: &str) -> Self {
        Self::from(&api::create(CLAIM, Self::manifest(name)))
    }

    /// `annotations` are written `key=value key=value`, without their prefix.
    pub fn annotated(namespace: &str, name: &str, annotations: &str) -> Self {
        let mut manifest = Self::manifest(name);
        for (key, value) in annotations.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            manifest["metadata"]["annotations"][format!("cistern.dev/{key}")] = value.into();
        }
        Self::from(&api::create(&format!("{namespace}/{CLAIM}"), manifest))
    }

    fn kind(&self) -> String {
        format!("{}/{CLAIM}", self.namespace)
    }

    /// The reasons and messages of its events.
    pub fn events(&self) -> String {
        let events = api::list(&format!("{}/Event", self.namespace));
        let own =
            events.iter().filter(|event| event["involvedObject"]["uid"] == self.volume_name.trim_start_matches("pvc-"));
        own.map(|event| format!("{} {}", event["reason"], event["message"])).collect::<Vec<_>>().join("\n")
    }

    pub async fn await_event(&self, words: &str) {
        eventually(&format!("an event that says {words:?}"), async || self.events().contains(words)).await;
    }

    /// `key` is written without its prefix.
    pub fn annotate(&self, key: &str, value: &str) {
        self.patch(json!({"metadata": {"annotations": {format!("cistern.dev/{key}"): value}}}));
    }

    pub fn from(object: &Value) -> Self {
        Self {
            namespace: object["metadata"]["namespace"].as_str().unwrap().into(),
            name: api::name_of(object).into(),
            volume_name: format!("pvc-{}", object["metadata"]["uid"].as_str().unwrap()),
        }
    }

    pub fn object(&self) -> Option<Value> {
        api::get(&self.kind(), &self.name)
    }

    pub fn is_guarded(&self) -> bool {
        self.object().is_some_and(|claim| claim["metadata"]["finalizers"].to_string().contains(FINALIZER))
    }

    pub fn patch(&self, patch: Value) {
        api::patch(&self.kind(), &self.name, patch);
    }

    pub fn delete(&self) {
        api::delete(&self.kind(), &self.name);
    }

    pub async fn await_gone(&self) {
        eventually("the claim gone", async || self.object().is_none()).await;
    }

    pub fn bind(&self, volume_name: &str) {
        self.patch(json!({"spec": {"volumeName": volume_name}}));
    }

    pub fn save_pv(&self, volume: &Volume) {
        let on_node = volume.made.accessible_topology.first().map(|topology| {
            let node = json!({"key": "csi.cistern.dev/node", "operator": "In", "values": [topology.segments["csi.cistern.dev/node"]]});
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}})
        });
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "16Mi"}, "nodeAffinity": on_node,
            "csi": {"driver": "csi.cistern.dev", "volumeHandle": volume.id, "volumeAttributes": volume.made.volume_context},
            "claimRef": {"namespace": self.namespace, "name": self.name, "uid": self.volume_name.trim_start_matches("pvc-")},
            "persistentVolumeReclaimPolicy": "Delete",
        });
        api::create(VOLUME, json!({"metadata": {"name": self.volume_name}, "spec": spec}));
    }

    /// Saves the PersistentVolume and binds to it.
    pub async fn take(&self, volume: &Volume) {
        self.save_pv(volume);
        self.bind(&self.volume_name);
        eventually("the claim released", async || !self.is_guarded()).await;
    }

    /// Sets the policy of its PersistentVolume, and waits until that has reached the storage.
    pub async fn retain(&self, volume: &Volume) {
        api::patch(VOLUME, &self.volume_name, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
        eventually("the label retained", async || volume.record().unwrap()["status"]["tenure"]["retain"] == true).await;
    }

    /// Deletes it and its PersistentVolume, without any call to the driver.
    pub fn vanish(&self) {
        api::erase(&self.kind(), &self.name);
        api::erase(VOLUME, &self.volume_name);
    }
}
