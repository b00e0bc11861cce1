//! Damaged objects in the API server, and what an administrator's commands make of damage.

use serde_json::{Value, json};
use tonic::Code;

use super::Harm;
use crate::support::{
    api, assert_refused,
    cluster::{Claim, Cluster, assert_says, cistern},
    csi, eventually, exists,
};

fn node_events() -> String {
    api::list("Event")
        .iter()
        .filter(|event| event["reason"] == "Damaged")
        .map(|event| event["message"].to_string())
        .collect()
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn an_unreadable_record_or_report_is_listed_and_keeps_its_storage_until_it_is_recovered() {
    let mut cluster = Cluster::start().await;
    let mut harmed = Vec::new();
    for (name, harm) in [
        ("empty", json!({"status": null})),
        (
            "cut-short",
            json!({"spec": {"storage": {"local": null, "nfs": {"server": "", "share": "", "subDir": "", "onDelete": "delete"}}}}),
        ),
        ("garbage", json!({"status": {"address": "%$#"}})),
        ("newer", json!({"spec": {"formatVersion": 9}})),
    ] {
        let volume = cluster.used_volume(&Claim::create(name)).await;
        api::patch("LogicalVolume", volume.record_key().1, harm);
        harmed.push(volume);
    }
    for (name, spec) in
        [("garbled", json!({"formatVersion": 1, "addresses": ["%$#"]})), ("newer", json!({"formatVersion": 2}))]
    {
        let mut spec: Value = spec;
        (spec["topology"], spec["pools"]) = (json!({}), json!([]));
        api::create("NodePools", json!({"metadata": {"name": name}, "spec": spec}));
    }
    cluster.controller.restart().await;
    cluster.node.restart().await;

    let other = Claim::create("other");
    cluster.used_volume(&other).await.delete(&cluster.controller).await.unwrap();
    other.vanish();
    cluster.controller.controller().list_volumes(csi::ListVolumesRequest::default()).await.unwrap();
    assert_says(
        "pools",
        true,
        &["on node garbled: its NodePools is unreadable", "on node newer: its NodePools is unreadable"],
    );
    api::erase("NodePools", "garbled");
    api::erase("NodePools", "newer");
    let names: Vec<String> = harmed.iter().map(|volume| format!("LogicalVolume {}", volume.record_key().1)).collect();
    assert_says("volumes", true, &names.iter().map(String::as_str).collect::<Vec<_>>());
    assert_says("orphans --delete --yes", true, &["No orphans were found"]);
    assert_refused(harmed[3].delete(&cluster.controller).await, Code::Unavailable, "upgrade Cistern");
    eventually("an event for each", async || names.iter().all(|name| node_events().contains(name))).await;

    for volume in &harmed {
        volume.lose_record();
    }
    assert_says("recover", true, &["4 recovered"]);
    for volume in &harmed {
        volume.assert_intact(&cluster.node).await;
    }
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn an_orphan_with_a_damaged_label_is_listed_and_goes_only_by_its_id() {
    let cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.used_volume(&claim).await;
    claim.vanish();
    volume.lose_record();
    Harm::Empty.befall(&cluster.node.path(&format!("pool/{}.json", volume.id)));

    assert_says("orphans --delete --yes", true, &[&volume.id, "deleted only by its id", ".json is unreadable"]);
    assert_says("recover", true, &["has a damaged label", "0 recovered"]);
    assert!(exists(cluster.node.path(&format!("pool/{}.img", volume.id))));
    assert_says(&format!("orphans --delete --yes {}", volume.id), true, &["deleted"]);
    cluster.node.assert_clean();
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn an_unreadable_journal_stops_only_the_command_for_its_own_claim() {
    let cluster = Cluster::start().await;
    let (own, other) = (Claim::create("own"), Claim::create("other"));
    let id = cluster.bound_volume(&own).await.id;
    cluster.bound_volume(&other).await;
    let name = &own.volume_name;
    for (version, original, source) in
        [(1, "", &*id), (1, r#"{"metadata": {"#, &*id), (1, "{}", "%$#"), (2, "{}", &*id)]
    {
        let spec = json!({
            "formatVersion": version, "claim": "default/own", "original": original, "source": source, "copy": id,
            "from": "a", "to": "b", "pool": "main", "step": "Copy",
        });
        api::create("Move", json!({"metadata": {"name": name}, "spec": spec}));
        let spec = json!({"formatVersion": version, "original": original.replace("{}", "%$#"), "mountOnly": false, "step": "StopPods"});
        api::create("Adoption", json!({"metadata": {"name": name}, "spec": spec}));

        assert_says("move default/own --abort", false, &[&format!("Move {name} is unreadable")]);
        assert_says("adopt default/own --yes", false, &[&format!("Adoption {name} is unreadable")]);
        assert_says("move default/other --abort", false, &["no move of it is under way"]);
        assert_says("adopt default/other --yes", true, &["already"]);
        assert_says("explain default/other", true, &[]);
        api::erase_all(&["Move", "Adoption"]);
    }
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn an_unreadable_record_is_not_taken_for_an_absent_one() {
    let cluster = Cluster::start().await;
    let (first, second) =
        (cluster.bound_volume(&Claim::create("a")).await, cluster.bound_volume(&Claim::create("b")).await);
    let group = cluster.controller.group_snapshot("both", &[&first, &second]).await.unwrap();
    let record = group.snapshots[0].snapshot_id.split('-').nth(1).unwrap();
    api::patch("LogicalSnapshot", record, json!({"spec": {"formatVersion": 9}}));
    for volume in [first, second] {
        volume.delete(&cluster.controller).await.unwrap();
    }

    let request =
        csi::DeleteVolumeGroupSnapshotRequest { group_snapshot_id: group.group_snapshot_id, ..Default::default() };
    assert_refused(cluster.controller.groups().delete_volume_group_snapshot(request).await, Code::Internal, record);
    assert_eq!(api::list("LogicalSnapshot").len(), 2);
    assert!(
        cistern(&format!("drain {} --yes", cluster.node.name))
            .1
            .contains(&format!("the storage of localsnap1-{record} stays"))
    );
}
