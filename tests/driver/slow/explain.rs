//! `cistern explain` for snapshots, with the real snapshot controller and sidecar.

use serde_json::json;

use super::snapshotter::{Definitions, create_snapshot_class, start_controller, start_sidecar};
use crate::support::{
    api::{self, CLAIM},
    cluster::{Claim, Cluster, assert_says, cistern},
    eventually,
};

fn take(name: &str, claim: &str, class: Option<&str>) {
    let spec = json!({"source": {"persistentVolumeClaimName": claim}, "volumeSnapshotClassName": class});
    api::create("VolumeSnapshot", json!({"metadata": {"name": name}, "spec": spec}));
}

async fn await_explanation(name: &str, cause: &str, next_step: &str) {
    // One answer must have both, since the sidecar's retries go on between two.
    let mut answer = (true, String::new());
    eventually(cause, async || {
        answer = cistern(&format!("explain {name}"));
        answer.1.contains(cause)
    })
    .await;
    let (succeeded, output) = answer;
    assert!(!succeeded && output.contains(next_step), "{output}");
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn it_names_the_cause_and_the_next_step_for_a_snapshot() {
    let mut cluster = Cluster::start().await;
    let definitions = Definitions::install();
    cluster.used_volume(&Claim::create("data")).await;
    api::patch_status(CLAIM, "data", json!({"phase": "Bound"}));
    Claim::create("unbound");
    create_snapshot_class("good", &json!({}));
    create_snapshot_class("foreign", &json!({"driver": "other.example"}));
    create_snapshot_class("misspelt", &json!({"parameters": {"allowInconsistent": "true"}}));
    for (name, claim, class, phrases) in [
        ("a", "dtaa", Some("good"), ["claim dtaa: it does not exist", "make it again"]),
        ("b", "unbound", Some("good"), ["claim unbound: it has no volume yet", "cistern explain unbound"]),
        ("c", "data", Some("godo"), ["snapshot class godo: it does not exist", "volumesnapshotclasses"]),
        ("d", "data", None, ["none of Cistern's is the default", "volumeSnapshotClasses"]),
        ("e", "data", Some("foreign"), ["it is for the driver other.example", "csi.cistern.dev"]),
        ("f", "data", Some("misspelt"), ["the nearest known key is \"allowInconsistentCopy\"", "correct the class"]),
    ] {
        take(name, claim, class);
        assert_says(&format!("explain {name}"), false, &phrases);
        api::delete("VolumeSnapshot", name);
    }

    take("monday", "data", Some("good"));
    await_explanation("monday", "snapshot controller: it has not begun", "external-snapshotter").await;
    let _controller = start_controller(&cluster.controller);
    await_explanation("monday", "snapshotter: it has not begun", "snapshots.enabled").await;
    cluster.node.kill().await;
    let _sidecar = start_sidecar(&cluster.controller);
    await_explanation("monday", "does not answer", "DaemonSet cistern-node").await;
    cluster.node.run().await;
    eventually("the snapshot", async || cistern("explain monday").1.contains("snapshot default/monday: it is ready"))
        .await;
    assert_says("explain default/monday", true, &["it is Ready, in pool main"]);

    let mut restore = Claim::manifest("restore");
    restore["spec"]["dataSource"] =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "mnoday"});
    api::create(CLAIM, restore);
    assert_says("explain restore", false, &["snapshot default/mnoday: it does not exist", "dataSource"]);

    let room = || {
        let pool: serde_json::Value = serde_json::from_str(&cistern("pools -o json").1).unwrap();
        pool["items"][0]["available"].as_i64().unwrap() >> 20
    };
    eventually("the room that the snapshot takes", async || room() < 240).await;
    let volume = cluster.provision_on(&cluster.node, &Claim::create("filler"), room()).await.unwrap();
    take("crowded", "data", Some("good"));
    await_explanation("crowded", "FAIL  taking it", "delete volumes or snapshots").await;
    // The sidecar lets no snapshot be deleted until there has been room for it.
    volume.delete(&cluster.controller).await.unwrap();
    definitions.remove();
}
