//! Snapshot policies, with the real snapshot controller and sidecar.

use std::collections::BTreeSet;

use serde_json::json;
use tonic::Code;

use super::snapshotter::{Definitions, create_snapshot_class, start_controller, start_sidecar};
use crate::support::{
    api::{self, CLAIM},
    assert_refused,
    cluster::{Claim, Cluster},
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

    let definitions = Definitions::install();
    create_snapshot_class("scheduled", &json!({}));
    let _programs = [start_controller(home), start_sidecar(home)];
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

    // An edit takes one claim off the schedule, and puts another on it.
    let other = Claim::create("other");
    cluster.used_volume(&other).await;
    api::patch_status(CLAIM, "other", json!({"phase": "Bound"}));
    claim.annotate("snapshotPolicy", "none");
    other.annotate("snapshotPolicy", "often");
    claim.await_event("snapshotPolicy is now none").await;
    api::patch(
        "SnapshotPolicy",
        "often",
        json!({"spec": {"schedule": sh("date -u -d '+2 seconds' '+%-S %-M %-H %-d %-m *'")}}),
    );
    let names = || api::list("VolumeSnapshot").iter().map(|it| api::name_of(it).to_owned()).collect::<Vec<_>>();
    eventually("a snapshot of the other", async || names().iter().any(|name| name.starts_with("other-"))).await;
    assert!(names().iter().all(|name| name.starts_with("other-") || seen.contains(name)), "{:?}", names());

    api::delete("SnapshotPolicy", "often");
    // The snapshotter is slow to let go of one that is deleted while it is being cut.
    let is_ready = |found: &serde_json::Value| found["status"]["readyToUse"] == true;
    eventually("all ready", async || api::list("VolumeSnapshot").iter().all(is_ready)).await;
    definitions.remove();
}
