//! One tenant of the soak. It also plays the scheduler, kubelet, the resizer and the snapshotter.

use std::{fs::File, io::Read, os::unix::fs::FileExt, time::Duration};

use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::{
    World,
    calls::{self, PATIENCE, bound_volume, command, create_claim, delete, get, retry},
};
use crate::{
    slow::snapshotter::publish,
    support::{Backend, Driver, Volume, api::CLAIM, block, cluster::Claim, csi, filesystem},
};

const SLOTS: usize = 64;
const SLOT_BYTES: usize = 4096;

/// What a volume holds, as far as writes have been acknowledged.
#[derive(Clone, Copy)]
struct Contents {
    /// The word that fills each slot.
    words: [u64; SLOTS],
    mib: i64,
}

struct Tenant<'a> {
    world: &'a World,
    claim: &'a Claim,
    node: &'a Driver,
    volume: Volume,
    contents: Contents,
    mounted: bool,
    /// Backups too.
    snapshots: Vec<(csi::Snapshot, Contents)>,
    rng: Rng,
}

pub async fn live(world: &World) {
    while !world.is_over() {
        let number = world.claims.replace(world.claims.get() + 1);
        let mut rng = Rng::with_seed(world.plan.seed.wrapping_mul(1_000_003).wrapping_add(number));
        let (node, is_block) = (&world.nodes[rng.usize(..2)], rng.u8(..3) == 0);
        let claim = &create_claim(&format!("claim-{number}"), node, is_block).await;
        world.count_operation("claim made");
        if rng.u8(..3) == 0 {
            sleep(Duration::from_millis(rng.u64(..300))).await;
        } else {
            let capability = if is_block { block() } else { filesystem("", &[]) };
            let volume = Volume::new(node, bound_volume(claim, node).await, capability);
            let contents = Contents { words: [0; SLOTS], mib: 16 };
            Box::pin(Tenant { world, claim, node, volume, contents, mounted: false, snapshots: vec![], rng }.work())
                .await;
        }
        delete(CLAIM, &claim.name).await;
        world.count_operation("claim deleted");
    }
}

impl<'a> Tenant<'a> {
    async fn work(mut self) {
        for step in 0..self.rng.usize(4..32) {
            // Only a thin pool copies a device that a pod has.
            let is_steady = !(self.mounted && self.volume.is_block()) || self.node.backend == Backend::Thin;
            let can_snapshot = is_steady && self.snapshots.len() < 2;
            // Growing a mounted ext4 takes a capability that a container may lack, and the guest has.
            let can_grow = self.volume.is_block() || self.node.backend != Backend::File;
            let has_local_snapshot = self.snapshots.last().is_some_and(|(snapshot, _)| !is_backup(snapshot));
            match self.rng.u8(..60) {
                0..=3 if can_snapshot => self.snapshot(step, false).await,
                4 if can_snapshot => self.snapshot(step, true).await,
                5..=7 if !self.snapshots.is_empty() => self.use_up_snapshot().await,
                8..=11 if has_local_snapshot => self.revert(step).await,
                12..=13 if can_grow => self.grow().await,
                14 => self.move_away().await,
                _ if !self.mounted => self.mount().await,
                0..=43 => self.write().await,
                _ => self.unmount().await,
            }
        }
        // The last writes must be read back from a new mount too.
        self.unmount().await;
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
        if std::mem::take(&mut self.mounted) {
            calls::unmount(self.node, &self.volume).await;
            self.world.count_operation("unmounted");
        }
    }

    async fn write(&mut self) {
        let (slot, word, path) = (self.rng.usize(..SLOTS), self.rng.u64(1..), path_of(&self.volume));
        let write = move || {
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.write_all_at(&word.to_le_bytes().repeat(SLOT_BYTES / 8), (slot * SLOT_BYTES) as u64)?;
            file.sync_all()
        };
        timeout(PATIENCE, tokio::task::spawn_blocking(write)).await.expect("it stays frozen").unwrap().unwrap();
        self.contents.words[slot] = word;
        self.world.count_operation("written and synced");
    }

    async fn snapshot(&mut self, step: usize, as_backup: bool) {
        let (name, volume) = (format!("{}-{step}", self.volume.id), &self.volume);
        let snapshot = retry(&name, async || {
            let controller = self.controller();
            let reply = if as_backup {
                volume.begin_backup(controller, &name).await
            } else {
                volume.cut(controller, &name).await
            };
            match reply {
                Ok(snapshot) if snapshot.ready_to_use => Ok(snapshot),
                other => Err(other),
            }
        });
        let snapshot = snapshot.await;
        self.snapshots.push((snapshot, self.contents));
        self.world.count_operation(if as_backup { "backup taken" } else { "snapshot taken" });
    }

    async fn use_up_snapshot(&mut self) {
        let (snapshot, contents) = self.snapshots.pop().unwrap();
        let name = format!("{}-{}", self.claim.name, self.rng.u64(..));
        let restore = async || self.controller().restore(&snapshot, &name, contents.mib, &self.volume).await;
        let made = retry(&format!("a restore of {}", snapshot.snapshot_id), restore).await.made;
        let place = &made.accessible_topology[0].segments["csi.cistern.dev/node"];
        let node = self.world.nodes.iter().find(|node| node.name == *place).unwrap();
        let restored = Volume::new(node, made, self.volume.capability.clone());
        retry("deleting a snapshot", async || self.controller().delete_snapshot(&snapshot).await).await;
        self.world.count_operation("snapshot deleted");
        mount_and_check(node, &restored, &contents).await;
        calls::unmount(node, &restored).await;
        retry("deleting a restore", async || restored.delete(self.controller()).await).await;
        self.world.count_operation("restored and checked");
    }

    /// The snapshot that undoes it is later restored and checked like any other.
    async fn revert(&mut self, step: usize) {
        self.unmount().await;
        let (claim, (snapshot, contents)) = (&self.claim.name, self.snapshots.last().unwrap().clone());
        let name = format!("{claim}-{step}");
        retry("publishing a snapshot", async || publish(&name, &snapshot, claim).await).await;
        let output = command(format!("revert {claim} --to {name}")).await;
        let undo = format!("{claim}-{}", output.rsplit("--to ").next().unwrap().split('`').next().unwrap());
        let published = get("VolumeSnapshot", &undo).await;
        let undo_id = published["spec"]["source"]["volumeSnapshotContentName"].as_str().unwrap();
        for (snapshot, content) in [(&name, &*name), (&undo, undo_id)] {
            delete("VolumeSnapshot", snapshot).await;
            delete("VolumeSnapshotContent", content).await;
        }
        self.snapshots.push((csi::Snapshot { snapshot_id: undo_id.into(), ..Default::default() }, self.contents));
        self.contents.words = contents.words;
        self.world.count_operation("reverted");
    }

    async fn grow(&mut self) {
        let mib = self.contents.mib + 4;
        retry("growing", async || self.volume.expand(self.controller(), mib).await).await;
        if self.mounted {
            retry("growing on the node", async || self.volume.expand_on_node(self.node, mib).await).await;
        }
        self.contents.mib = mib;
        self.world.count_operation("grown");
    }

    /// A mounted volume is written to while it is being copied.
    async fn move_away(&mut self) {
        let other = self.world.nodes.iter().find(|node| node.name != self.node.name).unwrap();
        let moving = command(format!("move {} --to {}", self.claim.name, other.name));
        let last_writes = async {
            for _ in 0..if self.mounted { 3 } else { 0 } {
                sleep(Duration::from_millis(self.rng.u64(..600))).await;
                self.write().await;
            }
            self.unmount().await;
        };
        tokio::join!(moving, last_writes);
        self.volume = Volume::new(other, bound_volume(self.claim, other).await, self.volume.capability.clone());
        self.node = other;
        self.world.count_operation("moved");
    }
}

fn is_backup(snapshot: &csi::Snapshot) -> bool {
    snapshot.snapshot_id.starts_with("backup")
}

fn path_of(volume: &Volume) -> String {
    if volume.is_block() { volume.target.clone() } else { volume.file("slots") }
}

async fn mount_and_check(node: &Driver, volume: &Volume, contents: &Contents) {
    calls::mount(node, volume).await;
    let mut found = Vec::new();
    if let Ok(file) = File::open(path_of(volume)) {
        file.take((SLOTS * SLOT_BYTES) as u64).read_to_end(&mut found).unwrap();
    }
    found.resize(SLOTS * SLOT_BYTES, 0);
    for (slot, word) in found.chunks(SLOT_BYTES).zip(contents.words) {
        // A part of an encrypted device that was never written reads as noise.
        let is_noise = word == 0 && node.encrypts && volume.is_block();
        assert!(
            is_noise || slot == word.to_le_bytes().repeat(SLOT_BYTES / 8),
            "{} has lost acknowledged bytes",
            volume.id
        );
    }
    if volume.is_block() {
        let size = std::io::Seek::seek(&mut File::open(&volume.target).unwrap(), std::io::SeekFrom::End(0)).unwrap();
        assert!(size.cast_signed() >= contents.mib << 20, "{} has not grown", volume.id);
    }
}
