//! One tenant of the soak. It also plays the scheduler, kubelet and the snapshotter, and retries as they do.

use std::{
    fmt::Debug,
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::World;
use crate::support::{
    Driver, Volume,
    api::{self, CLAIM, Request, VOLUME},
    block,
    cluster::Claim,
    csi, filesystem,
};

const SLOTS: usize = 64;
const SLOT_BYTES: usize = 4096;
const PATIENCE: Duration = Duration::from_mins(3);

/// The word that fills each slot, as far as writes have been acknowledged.
type Contents = [u64; SLOTS];

struct Tenant<'a> {
    world: &'a World,
    node: &'a Driver,
    volume: Volume,
    contents: Contents,
    mounted: bool,
    snapshots: Vec<(csi::Snapshot, Contents)>,
    rng: Rng,
}

pub async fn live(world: &World) {
    while !world.is_over() {
        let number = world.claims.replace(world.claims.get() + 1);
        let mut rng = Rng::with_seed(world.plan.seed.wrapping_mul(1_000_003).wrapping_add(number));
        let (node, is_block) = (rng.usize(..2), rng.u8(..4) == 0);
        let claim = create_claim(world, &format!("claim-{number}"), node, is_block).await;
        world.count_operation("claim made");
        if rng.u8(..3) == 0 {
            sleep(Duration::from_millis(rng.u64(..300))).await;
        } else {
            let (node, capability) = (&world.nodes[node], if is_block { block() } else { filesystem("", &[]) });
            let volume = Volume::new(node, bound_volume(&claim, node).await, capability);
            Tenant { world, node, volume, contents: [0; SLOTS], mounted: false, snapshots: Vec::new(), rng }
                .work()
                .await;
        }
        retry("deleting a claim", async || api::request(CLAIM, Request::Delete(claim.name.clone())).await).await;
        world.count_operation("claim deleted");
    }
}

async fn retry<T, E: Debug>(what: &str, mut call: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match timeout(PATIENCE, call()).await.unwrap_or_else(|_| panic!("{what} hangs")) {
            Ok(value) => return value,
            Err(error) => assert!(started.elapsed() < PATIENCE, "{what} keeps failing: {error:?}"),
        }
        sleep(Duration::from_millis(150)).await;
    }
}

async fn get(kind: &str, name: &str) -> Value {
    retry(kind, async || api::request(kind, Request::Get(name.into())).await).await.unwrap_or_default()
}

pub async fn create_claim(world: &World, name: &str, node: usize, is_block: bool) -> Claim {
    let mut claim = Claim::manifest(name);
    claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/selected-node": world.nodes[node].name});
    claim["spec"]["volumeMode"] = json!(if is_block { "Block" } else { "Filesystem" });
    let made = retry("making a claim", async || match api::request(CLAIM, Request::Create(claim.clone())).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(Some(get(CLAIM, name).await)),
        outcome => outcome,
    });
    Claim::from(&made.await.unwrap())
}

async fn bound_volume(claim: &Claim, node: &Driver) -> csi::Volume {
    retry("binding", async || {
        let (found, key) = (get(CLAIM, &claim.name).await, "volume.kubernetes.io/selected-node");
        if found["metadata"]["annotations"][key].is_null() {
            let again = json!({"metadata": {"annotations": {key: node.name}}});
            let _ = api::request(CLAIM, Request::Patch(claim.name.clone(), again)).await;
        }
        if found["status"]["phase"] == "Bound" { Ok(()) } else { Err(found) }
    })
    .await;
    let handle = &get(VOLUME, &claim.volume_name).await["spec"]["csi"]["volumeHandle"];
    csi::Volume { volume_id: handle.as_str().unwrap().into(), ..Default::default() }
}

impl<'a> Tenant<'a> {
    async fn work(mut self) {
        for step in 0..self.rng.usize(4..24) {
            // Without reflinks, a file pool does not copy a device that a pod has.
            let can_snapshot = !(self.mounted && self.volume.is_block()) && self.snapshots.len() < 2;
            match self.rng.u8(..10) {
                0 if can_snapshot => self.snapshot(step).await,
                1 if !self.snapshots.is_empty() => self.use_up_snapshot().await,
                _ if !self.mounted => self.mount().await,
                0..=5 => self.write().await,
                _ => self.unmount().await,
            }
        }
        // The last writes must be read back from a new mount too.
        if self.mounted {
            self.unmount().await;
        }
        self.mount().await;
        self.unmount().await;
        while !self.snapshots.is_empty() {
            self.use_up_snapshot().await;
        }
    }

    /// Calls go to either replica.
    fn controller(&self) -> &'a Driver {
        &self.world.controllers[fastrand::usize(..2)]
    }

    async fn mount(&mut self) {
        mount_and_check(self.node, &self.volume, &self.contents).await;
        self.mounted = true;
        self.world.count_operation("mounted and checked");
    }

    async fn unmount(&mut self) {
        unmount(self.node, &self.volume).await;
        self.mounted = false;
        self.world.count_operation("unmounted");
    }

    async fn write(&mut self) {
        let (slot, word, path) = (self.rng.usize(..SLOTS), self.rng.u64(1..), path_of(&self.volume));
        let write = move || {
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.write_all_at(&word.to_le_bytes().repeat(SLOT_BYTES / 8), (slot * SLOT_BYTES) as u64)?;
            file.sync_all()
        };
        timeout(PATIENCE, tokio::task::spawn_blocking(write)).await.expect("it stays frozen").unwrap().unwrap();
        self.contents[slot] = word;
        self.world.count_operation("written and synced");
    }

    async fn snapshot(&mut self, step: usize) {
        let name = format!("{}-{step}", self.volume.id);
        let snapshot = retry("a snapshot", async || match self.volume.cut(self.controller(), &name).await {
            Ok(snapshot) if snapshot.ready_to_use => Ok(snapshot),
            other => Err(other),
        });
        let snapshot = snapshot.await;
        self.snapshots.push((snapshot, self.contents));
        self.world.count_operation("snapshot taken");
    }

    async fn use_up_snapshot(&mut self) {
        let (snapshot, contents) = self.snapshots.pop().unwrap();
        let restore = async || self.controller().restore(&snapshot, &snapshot.snapshot_id, 16, &self.volume).await;
        let restored = Volume::new(self.node, retry("a restore", restore).await.made, self.volume.capability.clone());
        retry("deleting a snapshot", async || self.controller().delete_snapshot(&snapshot).await).await;
        self.world.count_operation("snapshot deleted");
        mount_and_check(self.node, &restored, &contents).await;
        unmount(self.node, &restored).await;
        retry("deleting a restore", async || restored.delete(self.controller()).await).await;
        self.world.count_operation("restored and checked");
    }
}

fn path_of(volume: &Volume) -> String {
    if volume.is_block() { volume.target.clone() } else { volume.file("slots") }
}

async fn mount_and_check(node: &Driver, volume: &Volume, contents: &Contents) {
    retry("staging", async || volume.stage(node).await).await;
    retry("publishing", async || volume.publish(node, false).await).await;
    let mut found = Vec::new();
    if let Ok(file) = File::open(path_of(volume)) {
        std::io::Read::read_to_end(&mut std::io::Read::take(file, (SLOTS * SLOT_BYTES) as u64), &mut found).unwrap();
    }
    found.resize(SLOTS * SLOT_BYTES, 0);
    let expected: Vec<u8> = contents.iter().flat_map(|word| word.to_le_bytes().repeat(SLOT_BYTES / 8)).collect();
    assert!(found == expected, "{} has lost acknowledged bytes", volume.id);
}

async fn unmount(node: &Driver, volume: &Volume) {
    retry("unpublishing", async || volume.unpublish(node).await).await;
    retry("unstaging", async || volume.unstage(node).await).await;
}
