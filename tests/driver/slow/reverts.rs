//! `cistern revert`. The tests play the snapshot controller and kubelet, and `make second-year` has the real ones.

use serde_json::json;
use tonic::Code;

use super::snapshotter::{Definitions, publish};
use crate::support::{
    Backend, Volume, api, assert_refused,
    cluster::{Claim, assert_says},
    eventually,
    operations::{await_end, await_saying, cancel, start_and_leave, step_of},
    pair::Pair,
    pods::create_pod,
};

/// Two claims that have been written to since their group snapshot `both`.
struct Scene {
    pair: Pair,
    claims: [Claim; 2],
    volumes: [Volume; 2],
    old: Vec<Vec<u8>>,
}

impl Scene {
    async fn start(backend: Backend) -> Self {
        let pair = Pair::start(backend, backend).await;
        let claims = ["data", "log"].map(Claim::create);
        let volumes = [pair.written(&claims[0], 256).await, pair.written(&claims[1], 64).await];
        let old = volumes.iter().map(Volume::bytes).collect();
        for volume in &volumes {
            volume.unmount(&pair.cluster.node).await;
        }
        let scene = Self { pair, claims, volumes, old };
        scene.rewrite_after_snapshot().await;
        scene
    }

    async fn rewrite_after_snapshot(&self) {
        let take =
            async || self.pair.cluster.controller.group_snapshot("both", &self.volumes.each_ref()).await.unwrap();
        eventually("the group ready", async || take().await.ready_to_use).await;
        self.rewrite(2).await;
    }

    /// Gives the group snapshot to the namespace. Needs the snapshot CRDs.
    async fn publish(&self) {
        let group = self.pair.cluster.controller.group_snapshot("both", &self.volumes.each_ref()).await.unwrap();
        for (claim, volume) in self.claims.iter().zip(&self.volumes) {
            let snapshot = group.snapshots.iter().find(|snapshot| snapshot.source_volume_id == volume.id).unwrap();
            publish(&format!("of-{}", claim.name), snapshot, &claim.name).await.unwrap();
            let status = json!({"volumeGroupSnapshotName": "both"});
            api::patch_status("VolumeSnapshot", &format!("of-{}", claim.name), status);
        }
    }

    /// Writes over data, and where the snapshots have none.
    async fn rewrite(&self, seed: u64) {
        for volume in &self.volumes {
            volume.mount(&self.pair.cluster.node).await;
            volume.scribble(1040..1048, seed);
            volume.scribble(8192..8320, seed);
            volume.unmount(&self.pair.cluster.node).await;
        }
    }

    async fn bytes(&self) -> Vec<Vec<u8>> {
        let node = &self.pair.cluster.node;
        vec![self.volumes[0].bytes_on(node).await, self.volumes[1].bytes_on(node).await]
    }

    /// The name of the Revert of both.
    fn name(&self) -> String {
        self.volumes.iter().map(|volume| volume.id.clone()).min().unwrap()
    }
}

/// The arguments of the command that a revert's message names.
fn undo_in(message: &str) -> String {
    format!("{} --yes", message.split("`cistern ").nth(1).unwrap().split('`').next().unwrap())
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_claim_or_a_group_goes_back_in_place_and_that_can_be_undone() {
    let scene = Scene::start(Backend::File).await;
    let (node, data) = (&scene.pair.cluster.node, &scene.volumes[0]);
    assert_says("revert data --to both", false, &["the cluster has no VolumeSnapshots"]);
    let definitions = Definitions::install();
    scene.publish().await;
    let new = scene.bytes().await;
    assert_says("revert data --to missing --yes", false, &["default/missing"]);
    assert_says("revert data --to of-log --yes", false, &["it was not taken of claim default/data"]);
    assert_says("revert data --to of-data --dry-run", true, &["default/data goes back", "Nothing was changed"]);

    data.mount(node).await;
    create_pod("db", &node.name, &[&scene.claims[0]], json!({}));
    assert_says("revert data --to of-data --yes", false, &["pod db has it", "--stop-pods"]);
    start_and_leave("revert data --to of-data --stop-pods --yes");
    eventually("the eviction", async || api::get("Pod", "db").unwrap()["metadata"]["deletionTimestamp"].is_string())
        .await;
    api::erase("Pod", "db");
    await_saying("Revert", &data.id, "is mounted at").await;
    assert!(data.bytes() == new[0], "nothing is overwritten under a mount");
    assert_refused(data.for_pod("next").publish(node, false).await, Code::Unavailable, "revert");
    data.unmount(node).await;
    let undo = undo_in(&await_end("Revert", &data.id, "Succeeded").await);
    assert!(scene.bytes().await == [&scene.old[0][..], &new[1]]);
    assert_says(&undo, true, &["Reverted default/data"]);
    assert!(scene.bytes().await == new);

    let undo = undo_in(&assert_says("revert --to both --yes", true, &["default/data goes", "default/log goes"]));
    assert!(scene.bytes().await == scene.old);
    assert_says(&undo, true, &[]);
    assert!(scene.bytes().await == new && scene.claims[1].events().contains("Reverted"));
    assert_eq!((api::list("VolumeSnapshot").len(), api::list("LogicalSnapshot").len()), (8, 8));
    assert_says("orphans", true, &["No orphans"]);
    definitions.remove();
}

mod long {
    use super::*;

    const REVERT: &str = "revert --to both --yes";

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn a_kill_after_any_step_leaves_the_whole_group_in_the_old_or_the_new_state() {
        let (mut scene, definitions) = (Scene::start(Backend::File).await, Definitions::install());
        scene.publish().await;
        let (name, mut cancelled) = (scene.name(), 0);
        for writes in 1_u64.. {
            scene.rewrite(writes + 2).await;
            let new = scene.bytes().await;
            if !scene.pair.cluster.controller.dies_during(REVERT, writes).await {
                break;
            }
            if ["Stop", "Snapshot", "Overwrite"].contains(&&*step_of("Revert", &name)) {
                cancel("Revert", &name);
                scene.pair.cluster.controller.run().await;
                await_end("Revert", &name, "Cancelled").await;
                assert!(scene.bytes().await == new, "cancelled after {writes} writes");
                cancelled += 1;
                if scene.pair.cluster.controller.dies_during(REVERT, writes).await {
                    scene.pair.cluster.controller.run().await;
                }
            } else {
                scene.pair.cluster.controller.run().await;
            }
            await_end("Revert", &name, "Succeeded").await;
            assert!(scene.bytes().await == scene.old, "after {writes} writes");
            discard_undos(&scene).await;
        }
        assert!(cancelled >= 6, "{cancelled}");

        scene.pair.cluster.node.add_crash_points();
        scene.pair.cluster.node.restart().await;
        for step in 1_u64.. {
            scene.rewrite(step).await;
            let node = &mut scene.pair.cluster.node;
            node.arm(step);
            start_and_leave(REVERT);
            let has_ended = || crate::support::operations::has_ended("Revert", &name);
            eventually("the kill or the end", async || node.place_of_death().is_some() || has_ended()).await;
            if node.disarm().is_none() {
                assert!(step > 8, "{step}");
                break;
            }
            node.exit_status().await;
            node.run().await;
            await_end("Revert", &name, "Succeeded").await;
            assert!(scene.bytes().await == scene.old, "the agent died at step {step}");
            discard_undos(&scene).await;
        }
        definitions.remove();
    }

    /// Only the group's own snapshots may be left after that.
    async fn discard_undos(scene: &Scene) {
        for content in api::list("VolumeSnapshotContent") {
            let (name, owner) =
                (api::name_of(&content), content["spec"]["volumeSnapshotRef"]["name"].as_str().unwrap());
            if owner.contains("undo") {
                let snapshot = crate::support::csi::Snapshot { snapshot_id: name.into(), ..Default::default() };
                scene.pair.cluster.controller.delete_snapshot(&snapshot).await.unwrap();
                api::delete("VolumeSnapshot", owner);
                api::delete("VolumeSnapshotContent", name);
            }
        }
        scene.pair.await_records(4, 0).await;
    }
}
