//! Snapshot policies, with the real snapshot controller and sidecar.

use std::{collections::BTreeSet, process::Command};

use serde_json::json;
use tonic::Code;

use super::service::Service;
use crate::support::{
    api::{self, CLAIM},
    assert_refused,
    cluster::{Claim, Cluster, account},
    eventually, examples, sh,
};

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_policy_cuts_snapshots_on_its_schedule_and_keeps_the_newest() {
    let cluster = Cluster::start().await;
    let home = &cluster.controller;
    let changes = [("0 3 * * *", "*/3 * * * * *"), ("keep: 7", "keep: 2"), ("nightly", "often")];
    let [mut policy, claim] = examples::objects(examples::SNAPSHOT_POLICY, &changes);
    policy["spec"]["volumeSnapshotClassName"].take();
    api::create("SnapshotPolicy", policy);
    let claim = Claim::from(&api::create(CLAIM, claim));
    assert_refused(cluster.provision(&claim).await, Code::InvalidArgument, "the cluster has no VolumeSnapshots");

    let module = "go mod download -json github.com/kubernetes-csi/external-snapshotter/client/v8 | jq -r .Dir";
    let definitions = sh(&format!("cd {}/csi-sanity; {module}", env!("CARGO_MANIFEST_DIR"))) + "/config/crd";
    sh(&format!("kubectl apply --server-side -k {definitions}; kubectl wait --for condition=Established crd --all"));
    let class = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotClass", "metadata": {"name": "scheduled"},
        "driver": "csi.cistern.dev", "deletionPolicy": "Delete",
    });
    sh(&format!("kubectl apply -f - <<<'{class}'"));
    let start = |program: &str, args: &[&str]| {
        let mut command = Command::new(program);
        command.args(args).args(["--kube-api-qps=200", "--kube-api-burst=200"]);
        Service::start(command, home.path(program))
    };
    let _controller = start("snapshot-controller", &["--kubeconfig", &std::env::var("KUBECONFIG").unwrap()]);
    let _sidecar =
        start("csi-snapshotter", &["--kubeconfig", &account("controller"), "--csi-address", &home.path("csi.sock")]);
    cluster.used_volume(&claim).await;
    api::patch_status(CLAIM, "db", json!({"phase": "Bound"}));

    eventually("an event about the class", async || claim.events().contains("make a VolumeSnapshotClass the default"))
        .await;
    // As a clock that was far ahead would have left it.
    let uid = claim.volume_name.trim_start_matches("pvc-");
    let metadata =
        json!({"name": format!("db-{}-20990101-000000", &uid[..4]), "labels": {"cistern.dev/scheduled-for": uid}});
    api::create(
        "VolumeSnapshot",
        json!({"metadata": metadata, "spec": {"source": {"persistentVolumeClaimName": "db"}}}),
    );
    eventually("an event about the clock", async || claim.events().contains("ClockWentBack")).await;
    api::patch("SnapshotPolicy", "often", json!({"spec": {"volumeSnapshotClassName": "scheduled"}}));
    let mut seen = BTreeSet::new();
    eventually("four snapshots", async || {
        let all = api::list("VolumeSnapshot");
        seen.extend(
            all.iter()
                .filter(|found| found["status"]["readyToUse"] == true)
                .map(|found| api::name_of(found).to_owned()),
        );
        seen.len() >= 4
    })
    .await;
    api::patch("SnapshotPolicy", "often", json!({"spec": {"schedule": "0 0 1 1 *"}}));
    let images =
        || cluster.node.stored().iter().filter(|name| name.starts_with("localsnap") && name.contains(".img")).count();
    eventually("two left", async || api::list("VolumeSnapshot").len() == 2 && images() == 2).await;
    assert!(
        api::get("VolumeSnapshot", seen.first().unwrap()).is_none()
            && api::get("VolumeSnapshot", seen.last().unwrap()).is_some()
    );

    api::delete("SnapshotPolicy", "often");
    sh(&format!("kubectl delete volumesnapshots --all --timeout 1m; kubectl delete -k {definitions} --timeout 1m"));
}
