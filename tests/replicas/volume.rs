//! A replicated volume with its claim, and the calls that the sidecars and kubelet would make for it.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use crate::{
    api::{self, CLAIM, VOLUME},
    csi::{
        self,
        controller_client::ControllerClient,
        node_client::NodeClient,
        volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume, access_mode::Mode},
    },
    lab::{Node, each, eventually, setting},
};

pub const MIB: i64 = 1 << 20;
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

/// A guest that loses its power never answers, and so is found out by pings.
fn channel(address: String) -> Channel {
    let (ping, timeout) = (Duration::from_secs(2), Duration::from_secs(20));
    let endpoint = Endpoint::try_from(address).unwrap().connect_timeout(ping).http2_keep_alive_interval(ping);
    endpoint.keep_alive_timeout(timeout).timeout(Duration::from_mins(2)).connect_lazy()
}

pub fn call_controller<T>(
    call: impl AsyncFnOnce(&mut ControllerClient<Channel>) -> Result<tonic::Response<T>, Status>,
) -> Result<T, Status> {
    let address = format!("unix://{}/csi.sock", setting("LAB"));
    RUNTIME
        .block_on(async { call(&mut ControllerClient::new(channel(address))).await })
        .map(tonic::Response::into_inner)
}

pub fn call_node<T>(
    node: Node,
    call: impl AsyncFnOnce(&mut NodeClient<Channel>) -> Result<tonic::Response<T>, Status>,
) -> Result<T, Status> {
    let address = format!("http://{}", node.address(7001));
    RUNTIME.block_on(async { call(&mut NodeClient::new(channel(address))).await }).map(tonic::Response::into_inner)
}

#[derive(Clone)]
pub struct Volume {
    /// Of its claim and its PersistentVolume.
    pub name: String,
    pub id: String,
    capability: csi::VolumeCapability,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub node: Node,
    pub uid: String,
    /// Where it has the volume.
    pub path: String,
}

/// `after`, with a null for each field that only `before` has.
fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return after.clone() };
    let field = |key: &String| {
        let new = after.get(key).map(|new| merge_patch(before.get(key).unwrap_or(&Value::Null), new));
        (key.clone(), new.unwrap_or_default())
    };
    before.keys().chain(after.keys()).map(field).collect()
}

impl Pod {
    /// Adds a line to a file of the volume, and flushes it.
    pub fn write(&self, line: &str) {
        self.node.run(&format!("echo {line} >>{0}/log; sync {0}/log {0}", self.path));
    }

    pub fn lines(&self) -> String {
        self.node.run(&format!("xargs <{}/log", self.path))
    }
}

impl Volume {
    /// The request for a volume of 64 MiB whose first leg is on node-1. Without `fsType` it is a block volume.
    pub fn request(name: &str, parameters: &[(&str, &str)]) -> csi::CreateVolumeRequest {
        let is_filesystem = parameters.iter().any(|(key, _)| *key == "fsType");
        let access =
            if is_filesystem { AccessType::Mount(MountVolume::default()) } else { AccessType::Block(BlockVolume {}) };
        let access_mode = Some(AccessMode { mode: Mode::SingleNodeMultiWriter.into() });
        let home = vec![csi::Topology { segments: map(&[("csi.cistern.dev/node", "node-1")]) }];
        csi::CreateVolumeRequest {
            name: name.into(),
            capacity_range: Some(csi::CapacityRange { required_bytes: 64 * MIB, limit_bytes: 0 }),
            volume_capabilities: vec![csi::VolumeCapability { access_type: Some(access), access_mode }],
            parameters: map(parameters),
            accessibility_requirements: Some(csi::TopologyRequirement { requisite: home.clone(), preferred: home }),
            ..Default::default()
        }
    }

    pub fn create(name: &str, parameters: &[(&str, &str)]) -> Self {
        Self::provision(&Self::request(name, parameters))
    }

    /// Tries until it succeeds, as the provisioner does.
    pub fn provision(request: &csi::CreateVolumeRequest) -> Self {
        Node::all();
        let mut made = None;
        eventually("the volume made", || {
            let reply = call_controller(async |it| it.create_volume(request.clone()).await);
            made = reply.inspect_err(|status| println!("{}", status.message())).ok().and_then(|reply| reply.volume);
            made.is_some()
        });
        let made = made.unwrap();
        let (name, modes, size) = (&request.name, json!(["ReadWriteOnce"]), json!({"storage": "64Mi"}));
        let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
        let claim = api::create(CLAIM, json!({"metadata": {"name": name}, "spec": spec}));
        let affinity = made.accessible_topology.first().map(|topology| {
            let (key, node) = topology.segments.first_key_value().unwrap();
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [node]}]}]}})
        });
        let spec = json!({
            "accessModes": modes, "capacity": size, "nodeAffinity": affinity, "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": "csi.cistern.dev", "volumeHandle": made.volume_id},
            "claimRef": {"namespace": "default", "name": name, "uid": claim["metadata"]["uid"]},
        });
        api::create(VOLUME, json!({"metadata": {"name": name}, "spec": spec}));
        Self { name: name.clone(), id: made.volume_id, capability: request.volume_capabilities[0].clone() }
    }

    pub fn record_name(&self) -> &str {
        self.id.split('-').nth(1).unwrap()
    }

    pub fn record(&self) -> Value {
        api::get("LogicalVolume", self.record_name()).unwrap_or_default()
    }

    pub fn primary(&self) -> Option<Node> {
        self.record()["spec"]["replication"]["primary"]["node"].as_str().map(Node::named)
    }

    /// Its legs, each with its state.
    pub fn legs(&self) -> BTreeMap<Node, String> {
        let legs = self.record()["spec"]["replication"]["legs"].take();
        let leg = |leg: &Value| (Node::named(leg["node"].as_str().unwrap()), leg["state"].as_str().unwrap().into());
        legs.as_array().into_iter().flatten().map(leg).collect()
    }

    pub fn is_current_on(&self, node: Node) -> bool {
        self.legs().get(&node).is_some_and(|state| state == "Current")
    }

    /// Whether it has the legs that it wants, and all are current.
    pub fn is_whole(&self) -> bool {
        let (record, legs) = (self.record(), self.legs());
        record["spec"]["replication"]["wanted"] == legs.len()
            && legs.values().all(|state| state == "Current")
            && record["status"]["array"]["activity"].is_null()
    }

    /// The name of its LV in device-mapper, as a pattern for the shell.
    pub fn lv(&self) -> String {
        format!("/dev/mapper/thi*-{}", self.id.replace('-', "--"))
    }

    /// Nothing may be writing to it.
    pub fn await_equal_legs(&self) {
        eventually("the volume whole", || self.is_whole());
        let nodes: Vec<Node> = self.legs().into_keys().collect();
        let sum =
            |node: &Node| node.run(&format!("dd if=$(echo {}) bs=1M iflag=direct status=none | cksum", self.lv()));
        // The record says only a moment later that a new primary is comparing the regions of the last writes.
        let mut sums = Vec::new();
        for _ in 0..3 {
            sums = each(&nodes, sum);
            if sums.iter().all(|sum| *sum == sums[0]) {
                return;
            }
            std::thread::sleep(Duration::from_secs(3));
            eventually("the volume whole", || self.is_whole());
        }
        panic!("the legs of {} differ on {nodes:?}: {sums:?}", self.name);
    }

    /// Creates the one pod of a StatefulSet.
    pub fn schedule(&self, node: Node) -> Pod {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set", "uid": "set", "controller": true});
        let spec = json!({
            "nodeName": node.to_string(), "containers": [{"name": "main", "image": "none"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}],
        });
        let pod =
            api::create("Pod", json!({"metadata": {"name": self.name, "ownerReferences": [owner]}, "spec": spec}));
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        Pod { node, uid: uid.into(), path: format!("/run/pods/{uid}/volume") }
    }

    pub fn staging(&self) -> String {
        format!("/run/staging/{}", self.name)
    }

    pub fn mount(&self, pod: &Pod) -> Result<(), Status> {
        let directories = format!("mkdir -p {} /run/pods/{1} /sys/fs/cgroup/kubepods/pod{1}", self.staging(), pod.uid);
        pod.node.try_run(&directories, Duration::from_secs(20))?;
        let (volume_capability, secrets) = (Some(self.capability.clone()), map(&[("passphrase", "open sesame")]));
        let stage = csi::NodeStageVolumeRequest {
            volume_id: self.id.clone(),
            staging_target_path: self.staging(),
            volume_capability: volume_capability.clone(),
            secrets: secrets.clone(),
            ..Default::default()
        };
        call_node(pod.node, async |it| it.node_stage_volume(stage).await)?;
        let publish = csi::NodePublishVolumeRequest {
            volume_id: self.id.clone(),
            staging_target_path: self.staging(),
            target_path: pod.path.clone(),
            volume_capability,
            secrets,
            ..Default::default()
        };
        call_node(pod.node, async |it| it.node_publish_volume(publish).await).map(drop)
    }

    /// Ends the pod's processes, and takes the volume off its node.
    pub fn unmount(&self, pod: &Pod) -> Result<(), Status> {
        let cgroup = format!("/sys/fs/cgroup/kubepods/pod{}", pod.uid);
        let end = format!("if [[ -d {cgroup} ]]; then echo 1 >{cgroup}/cgroup.kill; sleep 0.2; rmdir {cgroup}; fi");
        pod.node.try_run(&end, Duration::from_secs(20))?;
        let unpublish = csi::NodeUnpublishVolumeRequest { volume_id: self.id.clone(), target_path: pod.path.clone() };
        call_node(pod.node, async |it| it.node_unpublish_volume(unpublish).await)?;
        let unstage = csi::NodeUnstageVolumeRequest { volume_id: self.id.clone(), staging_target_path: self.staging() };
        call_node(pod.node, async |it| it.node_unstage_volume(unstage).await).map(drop)
    }

    /// Runs a new pod on `node`.
    pub fn start(&self, node: Node) -> Pod {
        let pod = self.schedule(node);
        eventually("the volume mounted", || {
            self.mount(&pod).inspect_err(|status| println!("{}", status.message())).is_ok()
        });
        pod
    }

    pub fn stop(&self, pod: &Pod) {
        self.unmount(pod).unwrap();
        if api::get("Pod", &self.name).is_some_and(|found| found["metadata"]["uid"] == pod.uid) {
            api::delete("Pod", &self.name);
        }
    }

    pub fn modify(&self, parameters: &[(&str, &str)]) {
        let (volume_id, mutable_parameters) = (self.id.clone(), map(parameters));
        let request = csi::ControllerModifyVolumeRequest { volume_id, mutable_parameters, ..Default::default() };
        eventually("the change", || {
            call_controller(async |it| it.controller_modify_volume(request.clone()).await).is_ok()
        });
    }

    /// Changes its record, as time or a restore of etcd would.
    pub fn edit_record(&self, change: impl Fn(&mut Value)) {
        eventually("the record changed", || {
            let (before, mut after) = (self.record(), self.record());
            change(&mut after);
            let mut patch = merge_patch(&before, &after);
            patch["metadata"] = json!({"resourceVersion": before["metadata"]["resourceVersion"]});
            RUNTIME
                .block_on(api::request("LogicalVolume", api::Request::Patch(self.record_name().into(), patch)))
                .is_ok()
        });
    }

    pub fn try_delete(&self) -> Result<(), Status> {
        let request = csi::DeleteVolumeRequest { volume_id: self.id.clone(), ..Default::default() };
        call_controller(async |it| it.delete_volume(request).await).map(drop)
    }

    /// Deletes it, and sees that no node keeps a device, an LV, an export, a connection or a file of it.
    pub fn delete(&self) {
        eventually("the volume deleted", || self.try_delete().is_ok());
        api::erase(CLAIM, &self.name);
        api::erase(VOLUME, &self.name);
        let traces = format!(
            "{{ dmsetup ls; lvs; ls -R /dev/mapper /var/lib/cistern /sys/kernel/config/nvmet/{{hosts,subsystems}}; \
             cat /sys/class/nvme/*/subsysnqn; }} 2>&1 | grep {} || true",
            self.id.rsplit('-').next().unwrap()
        );
        each(&Node::all(), |node| eventually(&format!("{node} clean of {}", self.id), || node.run(&traces).is_empty()));
    }
}
