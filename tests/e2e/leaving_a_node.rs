//! A database's data leaves its node in each of three ways, and is checked by its hashes every time.

use std::time::SystemTime;

use serde_json::json;

use crate::support::{
    NODE_1, NODE_2, Namespace, Pod, Scenario, Writer,
    api::{MIRROR, POD, SNAPSHOT, text},
    cistern, examples, lab,
    objects::{Edit, pod, stateful_set},
    wait_for, wait_for_eq, wait_for_ok,
};

/// Prints a file's hash once the file is synced, and goes on until its pod is stopped.
const WRITE_FILES: &str = "cd /data; round=1
    while :; do
      head -c 100000 /dev/urandom | dd of=$round conv=fsync 2>/dev/null
      sha256sum $round; round=$((round + 1)); sleep 1
    done";

/// The second node stays off, since booting it is slow. `Scenario::start` boots it if another scenario follows.
#[test]
#[ignore = "needs the lab: make e2e"]
fn data_is_moved_restored_elsewhere_and_failed_over() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("leaving-a-node");
    lab::add_second_node();
    cistern::assert_healthy(NODE_2, "on_host=false udev=false");
    scenario.apply(examples::snapshot_classes());
    let [claim, _pod] = examples::load("claim");
    namespace.apply([
        claim.annotated("volume.kubernetes.io/selected-node", &NODE_1.name()),
        stateful_set(&pod("database", NODE_1, &["data"]).with_spec(json!({"nodeSelector": null}))),
    ]);
    let database = namespace.pod("database-0");
    wait_for_ok(600, "the database to run", || database.try_run("true"));
    let writer = database.start_writer(WRITE_FILES);
    writer.await_progress();
    let at_snapshot = writer.acknowledged();
    namespace.take_snapshots(&["data"]);

    let after_move = move_while_writing(namespace, &database, &writer);

    namespace.apply([examples::restore_of("data").with_class("thick"), pod("reader", NODE_2, &["restored"])]);
    // The mirror's first transfer runs beside the restore.
    namespace.apply(examples::load::<2>("mirror"));
    let reader = namespace.await_pod("reader");
    assert_hashes(&reader, "restored", &at_snapshot, "a restore on the other node, in another pool");
    namespace.objects(SNAPSHOT).delete("data");

    mirror_outlives_its_source(namespace, &database, after_move);
}

/// `hashes` are lines of `sha256sum`.
#[track_caller]
fn assert_hashes(pod: &Pod, claim: &str, hashes: &[String], what: &str) {
    let files: Vec<_> = hashes.iter().map(|line| line.rsplit(' ').next().unwrap()).collect();
    let found = pod.run(&format!("cd /{claim}; sha256sum {}", files.join(" ")));
    assert_eq!(found, hashes.join("\n"), "{what} has every file that was synced");
}

/// Returns the hashes of all that was written before the pod left its node.
fn move_while_writing(namespace: Namespace, database: &Pod, writer: &Writer) -> Vec<String> {
    let before = writer.acknowledged().len();
    cistern::cli(&["move", &format!("{}/data", namespace.0), "--to", &NODE_2.name(), "--yes"]);
    assert!(writer.acknowledged().len() >= before + 3, "the pod wrote during the move");
    wait_for(600, "the database to run on the second node", || {
        let pod = namespace.objects(POD).find(&database.name);
        pod["spec"]["nodeName"] == NODE_2.name() && pod["status"]["phase"] == "Running"
    });
    let hashes = writer.acknowledged();
    assert_hashes(database, "data", &hashes, "the moved volume");
    wait_for_eq(120, "only the snapshot to be left on the first node", &["thin"], || NODE_1.storage());
    hashes
}

fn mirror_outlives_its_source(namespace: Namespace, database: &Pod, mut hashes: Vec<String>) {
    let mirrors = namespace.objects(MIRROR);
    mirrors.await_field("standby", "/status/state", "established");
    hashes.push(
        database.run(
            "cd /data; head -c 3000000 /dev/urandom | dd of=increment conv=fsync 2>/dev/null; sha256sum increment",
        ),
    );
    let written = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
    mirrors.patch("standby", &json!({"spec": {"replicationSchedule": "* * * * * *"}}));
    wait_for(600, "an increment to arrive", || {
        let mirror = mirrors.get("standby");
        chrono::DateTime::parse_from_rfc3339(text(&mirror["status"]["syncedAt"])).unwrap().timestamp() > written
    });

    NODE_2.power_off();
    mirrors.patch("standby", &json!({"spec": {"state": "promoted"}}));
    let [_claim, mut app] = examples::load("claim");
    app["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] = json!("standby");
    let app = namespace.start_pod(app);
    assert_eq!(mirrors.get("standby")["status"]["state"], "promoted");
    assert_hashes(&app, "data", &hashes, "the mirror of a node without power");
    wait_for_eq(600, "only the promoted volume to be left on the first node", &["thin"], || NODE_1.storage());
}
