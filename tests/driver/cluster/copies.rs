//! Group snapshots that take time, and restores and clones on another node than their source's.

use serde_json::json;
use tonic::Code;

use crate::support::{
    api, assert_refused,
    cluster::{Claim, Cluster},
};

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_group_is_answered_only_once_every_member_is_ready_and_leaves_nothing_if_one_is_lost() {
    let mut cluster = Cluster::start().await;
    let (data, log) = (Claim::create("data"), Claim::create("log"));
    let volumes = [&cluster.bound_volume(&data).await, &cluster.bound_volume(&log).await];
    let group = cluster.controller.group_snapshot("both", &volumes).await.unwrap();
    let member = group.snapshots[1].snapshot_id.split('-').nth(1).unwrap();

    // The record of a thick member that has been cut, and whose agent stopped while it was copying.
    cluster.node.kill().await;
    api::patch("LogicalSnapshot", member, json!({"status": {"phase": "Creating", "obstacle": "a slow disk"}}));
    assert_refused(cluster.controller.group_snapshot("both", &volumes).await, Code::Unavailable, "a slow disk");

    let failure = json!({"reason": "Refused", "message": "it overflowed"});
    api::patch("LogicalSnapshot", member, json!({"status": {"phase": "Failed", "obstacle": null, "failure": failure}}));
    cluster.node.run().await;
    assert_refused(cluster.controller.group_snapshot("both", &volumes).await, Code::FailedPrecondition, "overflowed");
    assert_eq!(api::list("LogicalSnapshot").len(), 0);
}

mod slow {
    use std::time::Duration;

    use nix::sys::signal::Signal;
    use serde_json::json;
    use tonic::Code;

    use crate::support::{
        Backend, MIB, api, assert_refused,
        cluster::{Claim, Cluster, account, assert_says},
        csi::{
            self,
            volume_content_source::{SnapshotSource, Type, VolumeSource},
        },
        eventually, filesystem,
        pair::{Pair, await_midway, intake_on},
        sh,
    };

    fn from(source: &str, request: csi::CreateVolumeRequest) -> csi::CreateVolumeRequest {
        let source = if source.contains("snap") {
            Type::Snapshot(SnapshotSource { snapshot_id: source.into() })
        } else {
            Type::Volume(VolumeSource { volume_id: source.into() })
        };
        csi::CreateVolumeRequest {
            volume_content_source: Some(csi::VolumeContentSource { r#type: Some(source) }),
            ..request
        }
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_clone_holds_its_sources_files_or_is_formatted_and_leaves_no_snapshot() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let (Cluster { controller, node, .. }, far) = (&pair.cluster, &pair.far);
        for (name, kind, mib, is_used) in
            [("ext4", "ext4", 16, true), ("btrfs", "btrfs", 256, true), ("new", "ext4", 16, false)]
        {
            let claims = [Claim::create(name), Claim::create(&format!("{name}-copy"))];
            let request = |node, claim| csi::CreateVolumeRequest {
                volume_capabilities: vec![filesystem(kind, &[])],
                ..Cluster::request(node, claim, mib)
            };
            let source = pair.provision(node, request(node, &claims[0])).await.unwrap();
            claims[0].take(&source).await;
            if is_used {
                source.mount(node).await;
                source.write_canary(1).unwrap();
            }
            let copy = pair.provision(far, from(&source.id, request(far, &claims[1]))).await.unwrap();
            claims[1].take(&copy).await;
            copy.mount(far).await;
            if is_used {
                copy.assert_canary(1);
            }
            pair.await_records(1, 1).await;
            for (volume, node) in [(source, node), (copy, far)] {
                volume.unmount(node).await;
                volume.delete(controller).await.unwrap();
            }
        }
        pair.await_nothing_left().await;
    }

    /// Its snapshot takes longer than a move or a mirror would wait before asking again.
    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_clone_from_a_slow_node_takes_one_call() {
        let pair = Pair::start(Backend::File, Backend::File).await;
        let Cluster { controller, node, .. } = &pair.cluster;
        let source = pair.written(&Claim::create("source"), 64).await;
        source.unmount(node).await;
        let request = from(&source.id, Pair::request(&pair.far, &Claim::create("copy"), 16));
        node.signal(Signal::SIGSTOP);
        let wake = async {
            tokio::time::sleep(Duration::from_secs(12)).await;
            node.signal(Signal::SIGCONT);
        };
        tokio::join!(controller.try_create(request), wake).0.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_node_is_not_drained_while_a_clone_is_read_from_it() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        pair.far.args.push("--transfer-rate=1Mi".into());
        pair.far.restart().await;
        let source = pair.written(&Claim::create("source"), 13 << 10).await;
        source.unmount(&pair.cluster.node).await;
        let request = from(&source.id, Pair::request(&pair.far, &Claim::create("copy"), 16));
        let drain = format!("drain {} --dry-run", pair.cluster.node.name);
        let (mut controller, first) = (pair.cluster.controller.controller(), request.clone());
        tokio::spawn(async move { controller.create_volume(first).await });
        await_midway(&pair.far).await;
        pair.far.signal(Signal::SIGSTOP);
        assert_says(&drain, false, &["stays until the clone"]);

        pair.far.kill().await;
        pair.far.args.pop();
        pair.far.run().await;
        pair.provision(&pair.far, request).await.unwrap();
        assert_says(&drain, true, &["Nothing was changed"]);
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_restore_outlasts_a_kill_of_either_side_and_holds_its_source_meanwhile() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        pair.far.args.push("--transfer-rate=1Mi".into());
        pair.far.restart().await;
        let source = pair.written(&Claim::create("source"), 13 << 10).await;
        let expected = source.bytes();
        source.unmount(&pair.cluster.node).await;
        let snapshot = source.snapshot(&pair.cluster.controller, "s").await;
        let allocated = pair.cluster.controller.ranges(None, &snapshot.snapshot_id, 0, 0).await.unwrap().concat();
        assert_eq!(allocated, std::slice::from_ref(&(1 << 20..14 << 20)));

        let claim = Claim::create("copy");
        let request = from(&snapshot.snapshot_id, Pair::request(&pair.far, &claim, 16));
        let (mut controller, first) = (pair.cluster.controller.controller(), request.clone());
        let call = tokio::spawn(async move { controller.create_volume(first).await });
        let read = await_midway(&pair.far).await;
        assert_refused(pair.cluster.controller.delete_snapshot(&snapshot).await, Code::Unavailable, "to be finished");
        pair.cluster.node.kill().await;
        assert_refused(call.await.unwrap(), Code::Unavailable, &format!("the link to node {}", pair.cluster.node.name));

        // What has arrived is never fetched again, so damage to that part of the source does not show.
        let image = pair.cluster.node.path(&format!("pool/{}.img", snapshot.snapshot_id));
        sh(&format!("head -c {read} <(yes) | dd of={image} bs=1M seek=1 conv=notrunc status=none"));
        pair.far.args.pop();
        pair.far.restart().await;
        pair.cluster.node.run().await;
        let copy = pair.provision(&pair.far, request).await.unwrap();
        claim.take(&copy).await;
        assert!(copy.bytes_on(&pair.far).await == expected);
        let sent = copy.record().unwrap()["status"]["progress"]["sent"].as_i64().unwrap();
        assert!((13 * MIB..13 * MIB + 4096).contains(&sent), "{sent}");
        pair.await_records(1, 1).await;
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_node_whose_certificate_is_not_the_named_one_gets_nothing() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let source = pair.written(&Claim::create("source"), 64).await;
        source.unmount(&pair.cluster.node).await;
        let snapshot = source.snapshot(&pair.cluster.controller, "s").await;
        // Its agent cannot put the report right.
        let rule = |verbs| {
            json!({"rules": [
                {"apiGroups": ["cistern.dev"], "resources": ["*"], "verbs": verbs},
                {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
            ]})
        };
        let rules = api::get("ClusterRole", "cistern-node").unwrap()["rules"].take();
        api::patch("ClusterRole", "cistern-node", rule(["get", "list", "watch", "patch", "delete"]));
        let may = format!("kubectl --kubeconfig {} auth can-i update nodepools || true", account("node"));
        eventually("the right withdrawn", async || sh(&may) == "no").await;
        pair.far.restart().await;
        let request = from(&snapshot.snapshot_id, Pair::request(&pair.far, &Claim::create("copy"), 16));
        let refused = pair.cluster.controller.try_create(request.clone()).await;
        let progress = intake_on(&pair.far)["status"]["progress"].take();
        api::patch("ClusterRole", "cistern-node", json!({"rules": rules}));
        assert_refused(refused, Code::Unavailable, "a record that names the caller's certificate");
        assert!(progress.is_null());
        pair.provision(&pair.far, request).await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn a_full_destination_fails_the_copy_and_leaves_only_the_source() {
        let mut pair = Pair::start(Backend::File, Backend::File).await;
        let source = pair.written(&Claim::create("source"), 15 << 10).await;
        let expected = source.bytes();
        source.unmount(&pair.cluster.node).await;
        let too_large = from(&source.id, Pair::request(&pair.far, &Claim::create("large"), 600));
        assert_refused(pair.provision(&pair.far, too_large).await, Code::ResourceExhausted, "512Mi available");
        pair.await_records(1, 0).await;

        // Something else fills the filesystem under the pool while the copy is on its way.
        let pool = pair.far.path("pool");
        sh(&format!("mount -t tmpfs -o size=40m pool {pool}"));
        pair.far.args.push("--transfer-rate=1Mi".into());
        pair.far.restart().await;
        let request = from(&source.id, Pair::request(&pair.far, &Claim::create("copy"), 16));
        let fill = async {
            eventually("the first piece", async || sh(&format!("find {pool} -name '*.img' -printf %b")).len() > 3)
                .await;
            sh(&format!("cat /dev/zero >{pool}/filler 2>/dev/null || true"));
        };
        let (outcome, ()) = tokio::join!(pair.provision(&pair.far, request), fill);
        assert_refused(outcome, Code::ResourceExhausted, "is full");
        pair.await_records(1, 0).await;
        assert_eq!(pair.far.stored(), ["filler"]);
        assert!(source.bytes_on(&pair.cluster.node).await == expected);
    }
}
