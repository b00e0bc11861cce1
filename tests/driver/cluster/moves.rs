//! `cistern move` and `cistern drain`. The tests play kubelet, and `make e2e` has the real one.

use serde_json::{Value, json};
use tonic::Code;

use crate::support::{
    Backend, Volume,
    api::{self, VOLUME},
    assert_refused,
    cluster::{Claim, assert_says, is_killed_after},
    eventually,
    pair::{Pair, await_midway, intake_on},
};

fn create_pod(name: &str, node: &str, claims: &[&Claim], mut spec: Value) {
    let volume = |claim: &&Claim| json!({"name": claim.name, "persistentVolumeClaim": {"claimName": claim.name}});
    spec["volumes"] = claims.iter().map(volume).collect();
    (spec["nodeName"], spec["containers"]) = (node.into(), json!([{"name": "main", "image": "none"}]));
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": "1"});
    api::create("Pod", json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}));
}

fn in_background(args: String, succeeds: bool, words: &'static str) -> tokio::task::JoinHandle<String> {
    tokio::task::spawn_blocking(move || assert_says(&args, succeeds, &[words]))
}

/// A pod has two volumes, and writes to them to the very last. Gives how much the last pass read of the first.
async fn a_pods_volumes_move_together_with_their_last_writes(near: Backend, far: Backend) -> u64 {
    let pair = Pair::start(near, far).await;
    let (node, claims) = (&pair.cluster.node, ["data", "log"].map(Claim::create));
    let volumes = [pair.written(&claims[0], 2048).await, pair.written(&claims[1], 64).await];
    create_pod("db", &node.name, &[&claims[0], &claims[1]], json!({}));
    let moving = in_background(
        format!("move data --to {} --yes", pair.far.name),
        true,
        "Moved default/data, default/log. Downtime",
    );

    eventually("the eviction", async || api::get("Pod", "db").unwrap()["metadata"]["deletionTimestamp"].is_string())
        .await;
    api::erase("Pod", "db");
    volumes[0].scribble(8192..8256, 2);
    let expected = volumes.each_ref().map(Volume::bytes);
    eventually("the wait for the pod", async || {
        let records = api::list("LogicalVolume");
        records.iter().any(|record| record["status"]["obstacle"].to_string().contains("it is mounted at"))
    })
    .await;
    volumes[1].unmount(node).await;
    assert_refused(volumes[1].stage(node).await, Code::Unavailable, "the move of volume");
    let mut changes = api::list("LogicalVolume");
    changes.retain(|record| record["spec"]["intake"].is_object());
    assert_eq!(changes.len(), 2, "no copy may take over while a pod has a source");
    volumes[0].unmount(node).await;
    moving.await.unwrap();

    pair.await_records(0, 2).await;
    let log = pair.far.log();
    for (claim, expected) in claims.iter().zip(expected) {
        let moved = claim.volume_on(&pair.far);
        assert!(moved.bytes_on(&pair.far).await == expected, "{}", claim.name);
        moved.delete(&pair.cluster.controller).await.unwrap();
    }
    assert!(claims[0].events().contains("Moved") && api::list("Move").is_empty());
    pair.await_nothing_left().await;
    let id = claims[0].volume_on(&pair.far).id;
    let last_changes = log.lines().rfind(|line| line.contains(&id) && line.contains("is_closed=false")).unwrap();
    last_changes.split(' ').find_map(|word| word.strip_prefix("read=")).unwrap().parse().unwrap()
}

mod slow {
    use super::*;
    use crate::support::{binary, sh};

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn volumes_move_between_file_pools() {
        assert_eq!(a_pods_volumes_move_together_with_their_last_writes(Backend::File, Backend::File).await, 16 << 20);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn neither_a_stale_mark_nor_a_restored_etcd_makes_a_move_lose_the_data() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let (near, claim) = (&pair.cluster.node, Claim::create("db"));
        let volume = pair.cluster.used_volume(&claim).await;
        sh(&format!("sed -i s/closed/blank/ {}", near.path(&format!("state/marks/{}.json", volume.id))));
        let there = format!("move db --to {} --yes", pair.far.name);
        assert!(is_killed_after(2, &there));
        eventually("the copy made", async || intake_on(&pair.far)["status"]["phase"] == "Ready").await;
        let backup = [
            ("Move", api::list("Move").remove(0)),
            (VOLUME, api::list(VOLUME).remove(0)),
            ("LogicalVolume", volume.record().unwrap()),
            ("LogicalVolume", intake_on(&pair.far)),
        ];
        // A journal that is deleted by hand stays until the move has ended.
        api::delete("Move", &claim.volume_name);
        assert_says(&there, true, &["An earlier run", "Moved"]);
        let moved = Volume { capability: volume.capability.clone(), ..claim.volume_on(&pair.far) };
        pair.await_records(0, 1).await;

        api::erase_all(&["LogicalVolume", VOLUME]);
        for (kind, mut object) in backup {
            object["metadata"]["resourceVersion"].take();
            api::create(kind, object);
        }
        assert_says(&there, false, &["may be the only copy"]);
        assert_says("move db --abort", true, &[]);
        moved.await_state("Kept").await;
        assert_says("orphans --delete --yes", true, &["its claim has another volume"]);
        moved.assert_intact(&pair.far).await;
    }

    /// Kills one run after another, each after a write or two, until the claim's journal has come to `step`.
    fn run_as_far_as(step: &str, claim: &Claim, args: &str) {
        assert!(is_killed_after(step, args), "it ended before {step}");
        assert_eq!(api::get("Move", &claim.volume_name).unwrap()["spec"]["step"], step);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn the_source_is_kept_if_the_destination_is_lost_after_the_switch() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let claim = Claim::create("db");
        let volume = pair.cluster.used_volume(&claim).await;
        let there = format!("move db --to {} --yes", pair.far.name);
        run_as_far_as("RemoveSource", &claim, &there);
        pair.far.kill().await;
        api::patch_status("Node", &pair.far.name, json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}));
        assert_says(&there, false, &["is not ready, so its source is kept"]);
        api::erase("Node", &pair.far.name);
        assert_says(&format!("retire-node {} --yes", pair.far.name), true, &[]);

        assert_says(&there, false, &["its copy has gone"]);
        assert_says("move db --abort", true, &[&format!("its source {} is kept", volume.id)]);
        assert!(api::list("Move").is_empty());
        volume.assert_intact(&pair.cluster.node).await;
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_whole_copy_takes_over_from_a_lost_source_even_if_its_companion_cannot() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let claims = ["data", "log"].map(Claim::create);
        let volumes = [pair.written(&claims[0], 64).await, pair.written(&claims[1], 64).await];
        let (expected, near) = (volumes[0].bytes(), pair.cluster.node.name.clone());
        volumes[0].unmount(&pair.cluster.node).await;
        create_pod("db", "", &[&claims[0], &claims[1]], json!({}));
        let mut moving = std::process::Command::new(binary("CISTERN_BIN"));
        let mut moving = moving.args(["move", "data", "--to", &pair.far.name, "--yes"]).spawn().unwrap();
        eventually("the wait for the second volume", async || {
            api::list("LogicalVolume")
                .iter()
                .any(|record| record["status"]["obstacle"].to_string().contains("is mounted"))
        })
        .await;
        moving.kill().and_then(|()| moving.wait()).unwrap();
        pair.cluster.node.kill().await;
        api::erase("Node", &near);
        assert_says(&format!("retire-node {near} --yes"), true, &[]);

        create_pod("next", "", &[&claims[0], &claims[1]], json!({}));
        assert_says("move data --abort", false, &["its copy is whole"]);
        assert_says(&format!("move data --to {} --yes --timeout 1s", pair.far.name), false, &["switching to the copy"]);
        assert_says("move log --abort", true, &["default/log has lost its source"]);
        pair.await_records(0, 1).await;
        assert!(claims[0].volume_on(&pair.far).bytes_on(&pair.far).await == expected);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_drain_moves_what_can_go_and_says_why_the_rest_stays() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let (near, far) = (&pair.cluster.node, &pair.far);
        let claims = ["free", "pinned"].map(Claim::create);
        let volumes = [pair.cluster.used_volume(&claims[0]).await, pair.cluster.used_volume(&claims[1]).await];
        create_pod("pinned", &near.name, &[&claims[1]], json!({"nodeSelector": {"kubernetes.io/hostname": near.name}}));
        let snapshot = volumes[0].snapshot(&pair.cluster.controller, "kept").await;

        for (args, words) in [
            ("free --to nowhere", "no agent has reported from node nowhere"),
            (&format!("free --to {} --pool other", far.name), "has no pool other"),
            (&format!("missing --to {}", far.name), "does not exist"),
            (&format!("free --to {}", far.name), "nothing was changed"),
            (&format!("free --to {} --bandwidth 5", far.name), "less than 1Mi"),
            ("free --abort", "no move of it is under way"),
        ] {
            assert_says(&format!("move {args}"), false, &[words]);
        }
        assert_says(&format!("move free --to {}", near.name), true, &["there already"]);
        let drain = format!("drain {} --yes", near.name);
        assert_says(&format!("{drain} --dry-run"), false, &["Claim default/free goes", "Nothing was changed"]);
        assert!(api::list("Move").is_empty() && api::list(VOLUME).len() == 2);
        assert_says(
            &drain,
            false,
            &["Moved default/free", "lacks the label kubernetes.io/hostname", "snapshot kept stays"],
        );

        api::erase("Pod", "pinned");
        pair.cluster.controller.delete_snapshot(&snapshot).await.unwrap();
        assert_says(&drain, true, &["No volume is left"]);
        for (claim, volume) in claims.iter().zip(volumes) {
            Volume { capability: volume.capability, ..claim.volume_on(far) }.assert_intact(far).await;
        }
        pair.cluster.await_nothing_left().await;
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_move_that_is_killed_after_any_write_finishes_or_is_given_up_with_the_data_whole() {
            let pair = Pair::start(Backend::File, Backend::File).await;
            let (nodes, claim) = ([&pair.cluster.node, &pair.far], Claim::create("db"));
            let volume = pair.written(&claim, 64).await;
            let (mut expected, mut at, mut aborted) = (volume.bytes(), 0, 0);
            volume.unmount(nodes[0]).await;
            for writes in 1_u64.. {
                let there = format!("move db --to {} --yes", nodes[1 - at].name);
                if !is_killed_after(writes, &there) {
                    break;
                }
                let step = api::get("Move", &claim.volume_name).unwrap_or_default()["spec"]["step"].take();
                if ["Copy", "Fence", "LastChanges"].contains(&step.as_str().unwrap_or_default()) {
                    assert_says("move db --abort", true, &["stays where it was"]);
                    aborted += 1;
                    let volume = claim.volume_on(nodes[at]);
                    volume.mount(nodes[at]).await;
                    assert!(volume.bytes() == expected, "given up after {writes} writes");
                    volume.scribble(0..4, writes);
                    expected = volume.bytes();
                    volume.unmount(nodes[at]).await;
                    assert!(is_killed_after(writes, &there));
                }
                assert_says(&there, true, &[]);
                at = 1 - at;
                assert!(claim.volume_on(nodes[at]).bytes_on(nodes[at]).await == expected, "after {writes} writes");
                pair.await_records(1 - at, at).await;
            }
            assert!(aborted >= 8, "{aborted}");
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_broken_link_gives_the_source_back_and_the_next_run_goes_on() {
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let claim = Claim::create("db");
            let volume = pair.written(&claim, 12 << 10).await;
            let there = format!("move default/db --to {} --yes", pair.far.name);
            let moving = in_background(format!("{there} --bandwidth 2Mi --timeout 8s"), false, "the link to node");
            await_midway(&pair.far).await;
            pair.cluster.node.kill().await;
            moving.await.unwrap();
            pair.cluster.node.run().await;
            pair.far.restart().await;

            // This time it gets as far as the fence, and the pod never lets go.
            assert_says(
                &format!("{there} --timeout 8s"),
                false,
                &["An earlier run", "it is mounted at", "back to its pods"],
            );
            assert_eq!(claim.volume_on(&pair.cluster.node).id, volume.id);
            volume.unmount(&pair.cluster.node).await;
            volume.mount(&pair.cluster.node).await;
            volume.scribble(0..2048, 2);
            let expected = volume.bytes();
            volume.unmount(&pair.cluster.node).await;
            let copy = intake_on(&pair.far)["spec"]["volumeId"].take();
            assert_says("orphans", true, &["No orphans"]);

            assert_says(&there, true, &["Moved"]);
            let moved = claim.volume_on(&pair.far);
            assert!(copy == moved.id && moved.bytes_on(&pair.far).await == expected);
            pair.await_records(0, 1).await;
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_claim_that_is_switching_finishes_even_if_its_companion_has_lost_its_copy() {
            let pair = Pair::start(Backend::File, Backend::File).await;
            let there = |claim: &Claim| format!("move {} --to {} --yes", claim.name, pair.far.name);
            for step in ["LastChanges", "Switch"] {
                let claims = ["data", "log"].map(|name| Claim::create(&format!("{name}-{}", step.to_lowercase())));
                let volumes = [pair.cluster.used_volume(&claims[0]).await, pair.cluster.used_volume(&claims[1]).await];
                run_as_far_as("Switch", &claims[0], &there(&claims[0]));
                run_as_far_as(step, &claims[1], &there(&claims[1]));
                let lost = api::get("Move", &claims[1].volume_name).unwrap()["spec"]["copy"].take();
                api::erase("LogicalVolume", lost.as_str().unwrap().split('-').nth(1).unwrap());
                create_pod(&claims[0].name, "", &[&claims[0], &claims[1]], json!({}));

                assert_says(&there(&claims[1]), false, &[]);
                assert_says(&format!("move {} --abort", claims[1].name), true, &["stays where it was"]);
                volumes[1].assert_intact(&pair.cluster.node).await;
                let moved = Volume { capability: volumes[0].capability.clone(), ..claims[0].volume_on(&pair.far) };
                moved.assert_intact(&pair.far).await;
            }
        }
    }
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_thin_volume_moves_to_a_thick_pool_and_only_its_last_changes_are_read_while_it_is_fenced() {
        assert_eq!(a_pods_volumes_move_together_with_their_last_writes(Backend::Thin, Backend::Thick).await, 64 << 10);
    }
}
