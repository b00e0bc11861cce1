//! `cistern move` and `cistern drain`. The tests play kubelet, and `make e2e` has the real one.

use serde_json::json;
use tonic::Code;

use crate::support::{
    Backend, Volume,
    api::{self, VOLUME},
    assert_refused,
    cluster::{Claim, assert_says},
    eventually,
    pair::{Pair, await_midway, intake_on},
    pods::create_pod,
};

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
    use nix::sys::signal::Signal;

    use super::*;
    use crate::support::{
        cluster::start_controller,
        operations::{await_end, await_saying, cancel, has_ended, start_and_leave, step_of},
        sh,
    };

    /// Starts a move that can read nothing until the near agent gets SIGCONT, and waits for its copy.
    async fn start_held_up(pair: &Pair, args: &str) {
        pair.cluster.node.signal(Signal::SIGSTOP);
        start_and_leave(args);
        eventually("the copy made", async || intake_on(&pair.far)["status"]["phase"] == "Ready").await;
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn without_its_command_a_move_can_be_cancelled_waits_for_a_budget_and_finishes() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let (near, claim) = (&pair.cluster.node, Claim::create("db"));
        let volume = pair.cluster.used_volume(&claim).await;
        create_pod("db", &near.name, &[&claim], json!({}));
        let drain = format!("drain {} --yes", near.name);
        start_held_up(&pair, &drain).await;
        assert_says(&format!("drain {} --abort", near.name), true, &["stays where it was", "is cancelled"]);
        pair.await_records(1, 0).await;

        let there = format!("move db --to {} --yes", pair.far.name);
        start_held_up(&pair, &there).await;
        api::delete("Move", &claim.volume_name);
        pair.await_records(1, 0).await;
        eventually("the Move gone", async || api::list("Move").is_empty()).await;

        start_held_up(&pair, &drain).await;
        let budget = json!({"metadata": {"name": "quorum"}, "spec": {"selector": {}, "minAvailable": 1}});
        api::create("PodDisruptionBudget", budget);
        near.signal(Signal::SIGCONT);
        await_saying("Move", &claim.volume_name, "budget quorum").await;
        let is_evicted = || api::get("Pod", "db").unwrap()["metadata"]["deletionTimestamp"].is_string();
        assert!(!is_evicted());
        volume.assert_intact(near).await;
        api::delete("PodDisruptionBudget", "quorum");
        eventually("the eviction", async || is_evicted()).await;
        api::erase("Pod", "db");
        await_end("Drain", &near.name, "Succeeded").await;
        Volume { capability: volume.capability, ..claim.volume_on(&pair.far) }.assert_intact(&pair.far).await;
        pair.cluster.await_nothing_left().await;
    }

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
        start_held_up(&pair, &there).await;
        let backup = [
            (VOLUME, api::list(VOLUME).remove(0)),
            ("LogicalVolume", volume.record().unwrap()),
            ("LogicalVolume", intake_on(&pair.far)),
            ("Move", api::list("Move").remove(0)),
        ];
        near.signal(Signal::SIGCONT);
        await_end("Move", &claim.volume_name, "Succeeded").await;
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

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn the_source_is_kept_if_the_destination_is_lost_after_the_switch() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let claim = Claim::create("db");
        let volume = pair.cluster.used_volume(&claim).await;
        let there = format!("move db --to {} --yes", pair.far.name);
        assert!(pair.cluster.controller.dies_during(&there, "RemoveSource").await);
        pair.far.kill().await;
        api::patch_status("Node", &pair.far.name, json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}));
        pair.cluster.controller.run().await;
        assert_says(&format!("{there} --timeout 1s"), false, &["is not ready, so its source is kept", "keeps trying"]);
        api::erase("Node", &pair.far.name);
        assert_says(&format!("retire-node {} --yes", pair.far.name), true, &[]);

        await_saying("Move", &claim.volume_name, "its copy has gone").await;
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
        start_and_leave(&format!("move data --to {} --yes", pair.far.name));
        await_saying("Move", &claims[1].volume_name, "is mounted").await;
        pair.cluster.node.kill().await;
        api::erase("Node", &near);
        assert_says(&format!("retire-node {near} --yes"), true, &[]);

        await_end("Move", &claims[0].volume_name, "Succeeded").await;
        assert!(await_end("Move", &claims[1].volume_name, "Failed").await.contains("default/log has lost its source"));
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
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let claim = Claim::create("db");
            let volume = pair.written(&claim, 64).await;
            let (mut expected, mut at, mut aborted, name) = (volume.bytes(), 0, 0, &claim.volume_name);
            volume.unmount(&pair.cluster.node).await;
            for writes in 1_u64.. {
                let (controller, nodes) = (&mut pair.cluster.controller, [&pair.cluster.node, &pair.far]);
                let there = format!("move db --to {} --yes", nodes[1 - at].name);
                if !controller.dies_during(&there, writes).await {
                    break;
                }
                let can_go_back = ["Copy", "Fence", "LastChanges"].contains(&&*step_of("Move", name));
                if can_go_back {
                    cancel("Move", name);
                    controller.run().await;
                    assert!(await_end("Move", name, "Cancelled").await.contains("stays where it was"));
                    aborted += 1;
                    let volume = claim.volume_on(nodes[at]);
                    volume.mount(nodes[at]).await;
                    assert!(volume.bytes() == expected, "given up after {writes} writes");
                    volume.scribble(0..4, writes);
                    expected = volume.bytes();
                    volume.unmount(nodes[at]).await;
                }
                if !can_go_back || controller.dies_during(&there, writes).await {
                    controller.run().await;
                }
                await_end("Move", name, "Succeeded").await;
                at = 1 - at;
                assert!(claim.volume_on(nodes[at]).bytes_on(nodes[at]).await == expected, "after {writes} writes");
                pair.await_records(1 - at, at).await;
            }
            assert!(aborted >= 8, "{aborted}");
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_move_whose_source_node_is_lost_midway_deletes_its_copy_and_keeps_the_source() {
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let claim = Claim::create("db");
            let volume = pair.written(&claim, 12 << 10).await;
            let expected = volume.bytes();
            volume.unmount(&pair.cluster.node).await;
            start_and_leave(&format!("move db --to {} --yes --bandwidth 2Mi --timeout 8s", pair.far.name));
            await_midway(&pair.far).await;
            pair.cluster.node.kill().await;
            let status = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
            api::patch_status("Node", &pair.cluster.node.name, status);
            assert!(await_end("Move", &claim.volume_name, "Failed").await.contains("stays where it was"));
            pair.await_records(1, 0).await;
            pair.far.assert_clean();
            pair.cluster.node.run().await;
            assert!(claim.volume_on(&pair.cluster.node).bytes_on(&pair.cluster.node).await == expected);
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn another_replica_finishes_the_move_of_a_controller_that_stays_dead() {
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let claim = Claim::create("db");
            let volume = pair.cluster.used_volume(&claim).await;
            let there = format!("move db --to {} --yes", pair.far.name);
            assert!(pair.cluster.controller.dies_during(&there, "LastChanges").await);
            let _heir = start_controller().await;
            assert_says(&there, true, &["An earlier run", "Moved"]);
            Volume { capability: volume.capability, ..claim.volume_on(&pair.far) }.assert_intact(&pair.far).await;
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
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            for step in ["LastChanges", "Switch"] {
                let claims = ["data", "log"].map(|name| Claim::create(&format!("{name}-{}", step.to_lowercase())));
                let volumes = [pair.cluster.used_volume(&claims[0]).await, pair.cluster.used_volume(&claims[1]).await];
                create_pod(&claims[0].name, "", &[&claims[0], &claims[1]], json!({}));
                let there = format!("move {} --to {} --yes", claims[0].name, pair.far.name);
                assert!(pair.cluster.controller.dies_during(&there, "Switch").await);
                api::patch("Move", &claims[1].volume_name, json!({"spec": {"step": step}}));
                let lost = api::get("Move", &claims[1].volume_name).unwrap()["spec"]["copy"].take();
                api::erase("LogicalVolume", lost.as_str().unwrap().split('-').nth(1).unwrap());
                pair.cluster.controller.run().await;

                await_end("Move", &claims[0].volume_name, "Succeeded").await;
                assert!(!has_ended("Move", &claims[1].volume_name));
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
