//! Replicated volumes after losses that last: of a node, of the only current leg, of etcd's latest state, of a record.

use serde_json::{Value, json};

use crate::{
    api::{self, VOLUME},
    lab::{Node, assert_says, eventually, setting},
    volume::{Pod, Volume},
};

const CLASS: [(&str, &str); 2] = [("replicas", "2"), ("fsType", "ext4")];

/// Starts a pod on node-1, which writes `old` to both legs, and `new` to its own alone. Returns the other leg's node,
/// which is left cut off, and the record from before.
fn with_a_stale_leg(volume: &Volume) -> (Pod, Node, Value) {
    let (pod, other) = (volume.start(Node::all()[0]), volume.legs().into_keys().last().unwrap());
    pod.write("old");
    let record = volume.record();
    other.drop_packets(&[pod.node.ip()], &[]);
    pod.write("new");
    assert!(!volume.is_current_on(other));
    (pod, other, record)
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn a_stale_leg_is_used_only_when_a_person_accepts_the_loss() {
    let volume = Volume::create("stranded", &CLASS);
    let (first, other, _) = with_a_stale_leg(&volume);
    first.node.power_off();
    first.node.set_ready(false);
    other.reconnect();
    eventually("the loss seen", || volume.record()["status"]["legs"].to_string().contains("isDown"));
    assert_says("explain stranded", false, &["waits for node node-1", "failover node-1 --accept-data-loss"]);
    assert_says("retire-node node-1 --yes", false, &["only current leg"]);
    assert_says("failover node-1", false, &[&other.to_string(), "nothing was changed"]);
    assert!(volume.mount(&Pod { node: other, ..first.clone() }).unwrap_err().message().contains("node node-1"));

    assert_says("failover node-1 --accept-data-loss", true, &["1 failed over"]);
    eventually("the pod deleted", || api::get("Pod", "stranded").is_none());
    let second = volume.start(other);
    assert_eq!(second.lines(), "old");
    first.node.power_on();
    first.node.set_ready(true);
    volume.stop(&first);
    volume.stop(&second);
    volume.await_equal_legs();
    volume.delete();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn neither_an_old_record_nor_a_lost_one_makes_a_stale_leg_current() {
    let volume = Volume::create("rewound", &CLASS);
    let (pod, other, old) = with_a_stale_leg(&volume);
    volume.edit_record(|record| (record["spec"], record["status"]) = (old["spec"].clone(), old["status"].clone()));
    eventually("the record mended", || !volume.is_current_on(other));
    pod.write("mended");

    api::erase("LogicalVolume", volume.record_name());
    pod.write("lost");
    assert_says("recover", true, &["new record on node node-1"]);
    assert!(!volume.is_current_on(other));
    other.reconnect();
    eventually("the volume whole", || volume.is_whole());
    volume.stop(&pod);
    let pod = volume.start(other);
    assert_eq!(pod.lines(), "old new mended lost");
    volume.stop(&pod);
    volume.await_equal_legs();
    volume.delete();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn with_no_pod_a_leg_that_stays_away_is_replaced_and_a_scrub_finds_a_difference() {
    let (volume, lost) = (Volume::create("idle", &CLASS), Node::all()[0]);
    let pod = volume.start(lost);
    pod.write("kept");
    volume.stop(&pod);
    eventually("no primary", || volume.primary().is_none());
    lost.kill_agent();
    lost.set_ready(false);
    let away = |record: &mut Value| {
        record["status"]["legs"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .find_map(|leg| leg.get_mut("awaySince"))
            .map(|it| *it = json!(1))
    };
    eventually("the loss seen", || away(&mut volume.record()).is_some());
    volume.edit_record(|record| away(record).unwrap());
    eventually("the leg replaced", || volume.legs()[&lost] == "Leaving");
    lost.start_agent();
    lost.set_ready(true);
    volume.await_equal_legs();
    assert_says("orphans", true, &["No orphans"]);

    // No write has been near that block, so no bitmap has it, and only a scrub looks there.
    let damage =
        format!("dd if=/dev/urandom of=$(echo {}) bs=4k seek=9400 count=1 oflag=direct status=none", volume.lv());
    Node::all()[2].run(&damage);
    volume.edit_record(|record| record["status"]["array"]["scrubbedAt"] = json!(1));
    eventually("a scrub", || volume.record()["status"]["array"]["scrubbedAt"] != 1);
    assert_says("explain idle", false, &["its legs differ"]);
    volume.delete();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn a_persistent_volume_that_a_dead_controller_had_withdrawn_is_made_again() {
    const STASHES: &str = "cistern-system/ConfigMap";
    let volume = Volume::create("withdrawn", &[("replicas", "2")]);
    let (before, stash) =
        (api::get(VOLUME, "withdrawn").unwrap(), format!("cistern-unpin-local1-{}", volume.record_name()));
    api::create(STASHES, json!({"metadata": {"name": stash}, "data": {"persistentVolume": before.to_string()}}));
    api::erase(VOLUME, "withdrawn");
    volume.edit_record(|record| record["spec"]["replication"]["isPinned"] = true.into());
    eventually("the job finished", || volume.record()["spec"]["replication"]["isPinned"].is_null());
    assert_eq!(api::get(VOLUME, "withdrawn").unwrap()["spec"], before["spec"]);
    assert!(api::get(STASHES, &stash).is_none());
    volume.delete();
}

#[test]
#[ignore = "needs the lab: make replicas"]
fn a_volume_that_is_deleted_before_its_primary_has_stepped_down_is_removed() {
    let volume = Volume::create("hasty", &CLASS);
    let (pod, api_server) = (volume.start(Node::all()[0]), [setting("API_IP")]);
    // The agent unstages without the API server, and so learns of the deletion while it is still the primary.
    pod.node.drop_packets(&api_server, &api_server);
    volume.stop(&pod);
    volume.edit_record(|record| record["spec"]["state"] = "Doomed".into());
    assert!(volume.primary() == Some(pod.node));
    pod.node.reconnect();
    volume.delete();
}
