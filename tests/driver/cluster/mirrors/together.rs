//! The mirrors of claims that a pod has together.

use super::*;
use crate::support::{Writer, block, counter_at, csi, filesystem};

const SOURCES: [&str; 2] = ["data", "log"];
const MIRRORS: [&str; 2] = ["data-copy", "log-copy"];

async fn provision(pair: &Pair, node: &Driver, claim: &Claim, capability: &csi::VolumeCapability) -> Volume {
    let volume_capabilities = vec![capability.clone()];
    let request = csi::CreateVolumeRequest { volume_capabilities, ..Pair::request(node, claim, 16) };
    let volume = pair.provision(node, request).await.unwrap();
    claim.take(&volume).await;
    volume
}

/// Two published volumes of one pod.
async fn sources(pair: &Pair, capability: &csi::VolumeCapability) -> [Volume; 2] {
    let node = &pair.cluster.node;
    create_pod(node, &SOURCES);
    let [data, log] = SOURCES.map(Claim::create);
    let volumes = [provision(pair, node, &data, capability).await, provision(pair, node, &log, capability).await];
    for volume in &volumes {
        volume.mount(node).await;
    }
    volumes
}

async fn mirrors(pair: &Pair, capability: &csi::VolumeCapability) -> [Volume; 2] {
    let mirror = async |index: usize| {
        let name = MIRRORS[index];
        let claim = Claim::annotated("default", name, &format!("mirrorRelationship={name}"));
        relate(name, SOURCES[index], "established");
        let volume = provision(pair, &pair.far, &claim, capability).await;
        await_status(name, "established", "").await;
        volume
    };
    [mirror(0).await, mirror(1).await]
}

async fn bytes_on(node: &Driver, [data, log]: &[Volume; 2]) -> [Vec<u8>; 2] {
    [data.bytes_on(node).await, log.bytes_on(node).await]
}

/// Gives the most that a pass of the second round read of its source.
async fn are_promoted_to_one_instant(mut pair: Pair, capability: csi::VolumeCapability) -> u64 {
    let [data, log] = sources(&pair, &capability).await;
    let writer = Writer::start(&[(&data, 0), (&log, 0)]).await;
    let copies = mirrors(&pair, &capability).await;
    let (first, synced) = (await_status(MIRRORS[1], "established", "").await, writer.await_progress().await);
    // One mirror's schedule is enough for both.
    await_transfer(MIRRORS[1], &first).await;
    writer.finish().await;
    let read = copies.iter().map(|copy| copy.record().unwrap()["status"]["progress"]["read"].as_u64().unwrap()).max();
    pair.await_records(4, 4).await;

    lose(&mut pair.cluster.node).await;
    for (name, copy) in MIRRORS.iter().zip(&copies) {
        promote(name).await;
        copy.mount(&pair.far).await;
    }
    Writer::assert_one_instant(&copies.each_ref().map(|copy| counter_at(copy, 0)), synced);
    read.unwrap()
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn the_mirrors_of_one_pods_claims_are_promoted_to_one_instant() {
    are_promoted_to_one_instant(Pair::start(Backend::File, Backend::File).await, filesystem("ext4", &[])).await;
}

mod slow {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::support::cluster::{Cluster, as_node, prepare_controller, prepare_node};

    /// Unpublished raw sources that have changed since their mirrors were made. Gives their bytes from before and after.
    async fn changed_sources(pair: &Pair) -> ([Volume; 2], [Vec<u8>; 2], [Vec<u8>; 2]) {
        let [data, log] = sources(pair, &block()).await;
        let before = [rewrite(pair, &data, 0..64, 1).await, rewrite(pair, &log, 0..64, 2).await];
        let copies = mirrors(pair, &block()).await;
        let after = [rewrite(pair, &data, 0..64, 3).await, rewrite(pair, &log, 0..16 << 10, 4).await];
        (copies, before, after)
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_planned_promotion_brings_the_other_mirrors_to_the_same_point() {
        for is_source_lost_between in [true, false] {
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let (copies, _, after) = changed_sources(&pair).await;
            if is_source_lost_between {
                promote(MIRRORS[0]).await;
                lose(&mut pair.cluster.node).await;
            } else {
                api::delete(KIND, MIRRORS[0]);
            }
            promote(MIRRORS[1]).await;
            eventually("both promoted", async || intake_on(&pair.far).is_null()).await;
            assert!(bytes_on(&pair.far, &copies).await == after);
        }
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn the_mirrors_of_one_pods_claims_are_placed_on_one_node() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let smaller = pair.cluster.add_node(prepare_node()).await;
        sources(&pair, &block()).await;
        for (name, source) in MIRRORS.iter().zip(SOURCES) {
            relate(name, source, "established");
            change(name, json!({"node": (source == "data").then_some(&smaller.name)}));
            let claim = Claim::annotated("default", name, &format!("mirrorRelationship={name}"));
            // A new generation spares the wait for the next look.
            change(name, json!({"bandwidthLimit": "1Gi"}));
            let node =
                || claim.object().unwrap()["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].take();
            eventually("a node chosen", async || node().is_string()).await;
            assert_eq!(node(), smaller.name);
        }
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn a_round_that_loses_its_source_is_undone_on_every_mirror() {
            let mut pair = Pair::start(Backend::File, Backend::File).await;
            let (copies, before, _) = changed_sources(&pair).await;
            // The pod has gone, as during a restart.
            api::erase("Pod", "db");
            let soon = sh("date -u -d '+2 second' '+%-S %-M %-H %-d %-m *'");
            change(MIRRORS[1], json!({"bandwidthLimit": "1Mi", "replicationSchedule": soon}));
            change(MIRRORS[0], json!({"replicationSchedule": soon}));
            eventually("one transfer ended, and the other under way", async || {
                let [data, log] = copies.each_ref().map(|copy| copy.record().unwrap()["status"]["progress"].take());
                data["done"] == true && log["done"] == false
            })
            .await;
            lose(&mut pair.cluster.node).await;
            promote(MIRRORS[0]).await;
            assert!(copies[0].bytes_on(&pair.far).await == before[0], "it must not be ahead of the other mirror");

            // Not even the source's return may take the other mirror further.
            pair.cluster.node.run().await;
            set_ready(&pair.cluster.node, "True");
            change(MIRRORS[1], json!({"bandwidthLimit": null}));
            await_status(MIRRORS[1], "failed", "to which claim data-copy was promoted").await;
            pair.cluster.controller.restart().await;
            promote(MIRRORS[1]).await;
            assert!(bytes_on(&pair.far, &copies).await == before);
            pair.await_records(2, 2).await;
        }

        #[tokio::test]
        #[ignore = "needs the lab: make reliability-long"]
        async fn block_volumes_of_a_file_pool_are_cut_together_unless_several_are_being_written() {
            let node = as_node(Driver::prepare(Backend::File, 256));
            sh(&format!(
                "cd {}; truncate -s 400M disk; mkfs.xfs -q disk; mkdir pool; mount -o loop disk pool",
                node.home
            ));
            let cluster = Cluster::of(node, prepare_controller()).await;
            let pair = Pair { far: cluster.add_node(prepare_node()).await, cluster };
            let volumes = sources(&pair, &block()).await;
            let stop = std::sync::Arc::new(AtomicBool::new(false));
            let write_to = |volume: &Volume| {
                let (volume, stop) = (volume.clone(), stop.clone());
                std::thread::spawn(move || {
                    while !stop.load(Ordering::SeqCst) {
                        volume.scribble(0..4, 1);
                    }
                })
            };
            let first = write_to(&volumes[0]);
            mirrors(&pair, &block()).await;
            let second = write_to(&volumes[1]);
            change(MIRRORS[0], json!({"replicationSchedule": "*/2 * * * * *"}));
            let refused = await_status(MIRRORS[0], "established", "set independent").await;
            change(MIRRORS[0], json!({"independent": true}));
            eventually("a transfer", async || {
                api::get(KIND, MIRRORS[0]).unwrap()["status"]["syncedAt"] != refused["syncedAt"]
            })
            .await;
            stop.store(true, Ordering::SeqCst);
            first.join().and(second.join()).unwrap();
        }
    }
}

mod guest {
    mod long {
        use super::super::*;

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn thin_block_volumes_are_promoted_to_one_instant() {
            let pair = Pair::start(Backend::Thin, Backend::File).await;
            pair.cluster.node.add_disk(128);
            are_promoted_to_one_instant(pair, block()).await;
        }

        /// From Linux 6.8 on, they need no room beside the pool, and only their changes are read.
        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn thin_filesystems_are_promoted_to_one_instant() {
            let pair = Pair::start(Backend::Thin, Backend::Thin).await;
            let is_old_kernel = sh("printf '%s\\n' 6.8 $(uname -r) | sort -V | sed -n 1p") != "6.8";
            if is_old_kernel {
                pair.cluster.node.add_disk(128);
            }
            let read = are_promoted_to_one_instant(pair, filesystem("ext4", &[])).await;
            assert!(is_old_kernel || read < 2 << 20, "{read}");
        }
    }
}
