//! What a claim's annotations do to its volume.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tonic::Code;

use crate::support::{
    Backend, Driver, MIB, Volume,
    api::{self, CLAIM},
    assert_refused,
    cluster::{Claim, Cluster, as_node, prepare_controller, prepare_node},
    csi, eventually, examples, filesystem, sh,
};

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_claim_chooses_its_filesystem_block_size_and_root_over_its_class() {
    let cluster = Cluster::of(as_node(Driver::prepare(Backend::File, 1024)), prepare_controller()).await;
    let [example] = examples::objects(examples::ANNOTATIONS, &[]);
    for (claim, expected) in [
        (Claim::from(&api::create(CLAIM, example)), "xfs 2048 750"),
        (Claim::annotated("default", "ext4", "blockSize=1024"), "ext2/ext3 1024 770"),
    ] {
        let mut request = Cluster::request(&cluster.node, &claim, 16);
        request.volume_capabilities = vec![filesystem("ext4", &[])];
        request.parameters.insert("unixPermissions".into(), "0770".into());
        let made = cluster.controller.try_create(request).await.unwrap();
        let volume = Volume::new(&cluster.node, made.made, made.capability);
        claim.take(&volume).await;
        volume.mount(&cluster.node).await;
        assert_eq!(sh(&format!("cd {}; echo $(stat -f -c '%T %S' .) $(stat -c %a .)", volume.target)), expected);

        fs::set_permissions(&volume.target, fs::Permissions::from_mode(0o700)).unwrap();
        volume.unmount(&cluster.node).await;
        volume.mount(&cluster.node).await;
        assert_eq!(sh(&format!("stat -c %a {}", volume.target)), "700");
        volume.unmount(&cluster.node).await;
    }
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_claim_that_asks_for_what_it_cannot_have_gets_nothing_even_if_the_request_does_not_name_it() {
    let cluster = Cluster::start().await;
    let claim = Claim::annotated("default", "db", "protocol=file");
    assert_refused(cluster.provision(&claim).await, Code::InvalidArgument, "would get a local volume");
    let restricted = cluster.provision_with(&claim, 16, &[("allowedAnnotations", "fileSystem")]).await;
    assert_refused(restricted, Code::InvalidArgument, "protocol: the class's allowedAnnotations");
    let unnamed = cluster.node.request(&claim.volume_name, 16, filesystem("", &[]));
    assert_refused(cluster.controller.try_create(unnamed).await, Code::InvalidArgument, "would get a local volume");
    let scheduled = Claim::annotated("default", "scheduled", "snapshotPolicy=missing");
    assert_refused(cluster.provision(&scheduled).await, Code::Unavailable, "SnapshotPolicy missing to exist");
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_class_gives_options_to_mkfs_and_a_claim_cannot() {
    let cluster = Cluster::start().await;
    let class = [("mkfsOptions", "-L ledger -O ^has_journal")];
    let forward = Claim::annotated("default", "forward", "mkfsOptions=-F");
    assert_refused(cluster.provision_with(&forward, 16, &class).await, Code::InvalidArgument, "mkfsOptions");
    let claim = Claim::create("db");
    let volume = cluster.provision_with(&claim, 16, &class).await.unwrap();
    claim.take(&volume).await;
    volume.mount(&cluster.node).await;
    volume.unmount(&cluster.node).await;
    let superblock = sh(&format!("dumpe2fs -h {}", cluster.node.raw(&volume.id)));
    assert!(superblock.contains("ledger") && !superblock.contains("has_journal"), "{superblock}");
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_claim_clones_one_of_its_own_namespace_and_no_other() {
    let cluster = Cluster::start().await;
    let source = Claim::create("source");
    cluster.used_volume(&source).await;
    let clone = cluster.bound_volume(&Claim::annotated("default", "clone", "cloneFromPVC=source")).await;
    clone.assert_intact(&cluster.node).await;

    // A tenant can make a claim of that name, and write the other's PersistentVolume into it.
    Claim::annotated("kube-public", "source", "").bind(&source.volume_name);
    let thief = Claim::annotated("kube-public", "thief", "cloneFromPVC=source");
    assert_refused(cluster.provision(&thief).await, Code::Unavailable, "kube-public/source to exist and be bound");
    let bold = Claim::annotated("kube-public", "bold", "cloneFromPVC=default/source");
    assert_refused(cluster.provision(&bold).await, Code::InvalidArgument, "same namespace");
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_reserve_is_room_that_only_the_volumes_own_snapshots_can_take() {
    let cluster = Cluster::start().await;
    let await_room =
        async |mib: i64| eventually("the room", async || cluster.controller.available().await == mib * MIB).await;
    let claim = Claim::annotated("default", "db", "snapshotReserve=50");
    let volume = cluster.provision_with(&claim, 64, &[]).await.unwrap();
    claim.take(&volume).await;
    await_room(128).await;
    let other = cluster.provision_with(&Claim::create("other"), 128, &[]).await.unwrap();
    assert_refused(cluster.provision(&Claim::create("late")).await, Code::ResourceExhausted, "available");

    volume.mount(&cluster.node).await;
    sh(&format!("head -c 40M <(yes) >{0}; sync {0}", volume.file("big")));
    let snapshot = volume.snapshot(&cluster.controller, "first").await;
    // What the snapshot leaves of the reserve stays set aside.
    assert_refused(cluster.provision(&Claim::create("later")).await, Code::ResourceExhausted, "0 bytes available");
    assert_refused(volume.cut(&cluster.controller, "second").await, Code::ResourceExhausted, "available");
    other.delete(&cluster.controller).await.unwrap();
    cluster.controller.delete_snapshot(&snapshot).await.unwrap();
    await_room(128).await;
    volume.unmount(&cluster.node).await;
    volume.delete(&cluster.controller).await.unwrap();
    await_room(256).await;
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn the_legacy_class_annotation_a_nodes_own_labels_and_a_broken_pool_all_show() {
    let mut node = prepare_node();
    node.args.push("--topology-label=kubernetes.io/hostname".into());
    let mut cluster = Cluster::of(node, prepare_controller()).await;
    let info = cluster.node.node().node_get_info(csi::NodeGetInfoRequest {}).await.unwrap().into_inner();
    assert_eq!(info.accessible_topology.unwrap().segments["csi.cistern.dev/hostname"], cluster.node.name);

    let mut manifest = Claim::manifest("old");
    manifest["spec"]["storageClassName"] = json!(null);
    manifest["metadata"]["annotations"] = json!({"volume.beta.kubernetes.io/storage-class": "legacy"});
    let volume = cluster.provision(&Claim::from(&api::create(CLAIM, manifest))).await.unwrap();
    assert_eq!(volume.record().unwrap()["spec"]["terms"]["storageClass"], "legacy");

    fs::write(cluster.node.path("config"), "pools: [{name: main, type: file, path: /proc/none}]").unwrap();
    cluster.node.restart().await;
    let is_told = |event: &serde_json::Value| {
        event["reason"] == "PoolUnusable" && event["involvedObject"]["name"] == cluster.node.name
    };
    eventually("an event on the node", async || api::list("Event").iter().any(is_told)).await;
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_split_clone_in_a_pool_found_by_its_volume_group_shares_no_blocks() {
        let cluster = Cluster::on(Backend::Thin).await;
        let (group, source) = (&cluster.node.name, Claim::create("source"));
        let class = [("volgroup", group.as_str()), ("thinProvision", "yes"), ("storage", "lvm")];
        let volume = cluster.provision_with(&source, 16, &class).await.unwrap();
        source.take(&volume).await;
        volume.mount(&cluster.node).await;
        volume.write_canary(1).unwrap();
        for (name, split, origin) in [("shared", false, volume.id.as_str()), ("split", true, "")] {
            let claim = Claim::annotated("default", name, &format!("cloneFromPVC=source splitOnClone={split}"));
            let clone = cluster.provision_with(&claim, 16, &class).await.unwrap();
            claim.take(&clone).await;
            assert_eq!(sh(&format!("lvs --noheadings -o origin {group}/{}", clone.id)), origin);
            clone.assert_intact(&cluster.node).await;
        }
        assert_eq!(cluster.node.stored().len(), 3);
        volume.unmount(&cluster.node).await;
    }
}
