//! A cluster of two nodes, for what passes between them. Its volumes are raw, so that every byte can be compared.

use serde_json::Value;
use tonic::{Code, Status};

use super::{
    Backend, Driver, Volume,
    api::{self, VOLUME},
    block,
    cluster::{Claim, Cluster, as_node, prepare_controller, records_of},
    csi, eventually,
};

pub struct Pair {
    pub cluster: Cluster,
    pub far: Driver,
}

impl Pair {
    pub async fn start(near: Backend, far: Backend) -> Self {
        let cluster = Cluster::of(as_node(Driver::prepare(near, 512)), prepare_controller()).await;
        let far = cluster.add_node(as_node(Driver::prepare(far, 512))).await;
        Self { cluster, far }
    }

    pub fn request(node: &Driver, claim: &Claim, mib: i64) -> csi::CreateVolumeRequest {
        csi::CreateVolumeRequest { volume_capabilities: vec![block()], ..Cluster::request(node, claim, mib) }
    }

    /// It tries again, as the provisioner does, until the answer is final.
    pub async fn provision(&self, node: &Driver, request: csi::CreateVolumeRequest) -> Result<Volume, Status> {
        let mut outcome = Err(Status::unavailable(""));
        eventually("a final answer", async || {
            outcome = self.cluster.controller.try_create(request.clone()).await;
            !outcome.as_ref().is_err_and(|status| matches!(status.code(), Code::Unavailable | Code::Aborted))
        })
        .await;
        outcome.map(|volume| Volume::new(node, volume.made, volume.capability))
    }

    /// A bound volume of 16 MiB on the near node, published, with that many KiB of noise from its second MiB on.
    pub async fn written(&self, claim: &Claim, kib: usize) -> Volume {
        let near = &self.cluster.node;
        let volume = self.provision(near, Self::request(near, claim, 16)).await.unwrap();
        claim.take(&volume).await;
        volume.mount(near).await;
        volume.scribble(1024..1024 + kib, 1);
        volume
    }

    pub async fn await_records(&self, near: usize, far: usize) {
        let counts = || (records_of(&self.cluster.node).len(), records_of(&self.far).len());
        eventually(&format!("{near} and {far} records"), async || counts() == (near, far)).await;
    }

    pub async fn await_nothing_left(&self) {
        self.await_records(0, 0).await;
        self.cluster.node.assert_clean();
        self.far.assert_clean();
    }
}

impl Claim {
    /// What its PersistentVolume names now, which must be on `node`.
    pub fn volume_on(&self, node: &Driver) -> Volume {
        let spec = api::get(VOLUME, &self.volume_name).unwrap()["spec"].take();
        assert!(spec["nodeAffinity"].to_string().contains(&node.name), "{spec}");
        assert_eq!(spec["persistentVolumeReclaimPolicy"], "Delete");
        let volume_id = spec["csi"]["volumeHandle"].as_str().unwrap().into();
        Volume::new(node, csi::Volume { volume_id, ..Default::default() }, block())
    }
}

/// The record of the one volume on the node that is being filled.
pub fn intake_on(node: &Driver) -> Value {
    records_of(node).into_iter().find(|record| record["spec"]["intake"].is_object()).unwrap_or_default()
}

/// Waits until a pass has noted some progress and has more to do, and gives how much of the source it has read.
pub async fn await_midway(node: &Driver) -> u64 {
    let mut read = 0;
    eventually("a pass under way", async || {
        let record = intake_on(node);
        let (progress, pass) = (&record["status"]["progress"], &record["spec"]["intake"]["pass"]);
        read = progress["read"].as_u64().unwrap_or(0);
        read > 0 && progress["done"] == false && progress["pass"] == pass["token"]
    })
    .await;
    read
}
