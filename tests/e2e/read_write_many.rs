//! Pods on two nodes write to one claim, which Cistern serves from an XFS volume on the first.

use serde_json::json;

use crate::support::{
    NODE_1, NODE_2, Namespace, Pod, Scenario, Writer,
    api::{
        self, CLAIM, LEASE, LOGICAL_SNAPSHOT, LOGICAL_VOLUME, NAMESPACE, POD, SERVICE, SNAPSHOT, STATEFUL_SET, text,
    },
    cistern::{self, SYSTEM},
    examples, lab, leaks,
    objects::{Edit, pod},
    share_access,
    shares::{self, Lock, MOUNT_OPTIONS},
    wait_for_ok, wait_for_output,
};

#[test]
#[ignore = "needs the lab: make e2e"]
fn a_share_outlives_its_server_grows_and_is_restored() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("read-write-many");
    scenario.apply(examples::snapshot_classes());
    lab::start_kube_proxy();
    let [claim] = examples::load("read-write-many");
    namespace.apply([claim.named("many"), pod("one", NODE_1, &["many"])]);
    // The server starts first, and has to learn of the second node while it runs.
    lab::add_second_node();
    let one = namespace.await_pod("one");
    let samples = one.write_samples(&["many"]);
    shares::await_second_node_admitted();
    // A change to the pod has kubelet refresh its ConfigMap now, and not in a minute.
    shares::objects(POD).annotate(api::name_of(&shares::only(POD)), "nodes", "2");
    let two = namespace.start_pod(pod("two", NODE_2, &["many"]));
    two.assert_samples(&["many"], &samples);
    copies_within_the_share_are_whole(namespace, &samples);
    share_access::assert_only_nodes_reach_the_share();

    let written_by_two = survives_the_loss_of_its_server(namespace, &one, &two);
    fills_and_grows(namespace, &one, &two);

    namespace.take_snapshots(&["many"]);
    one.run("echo later >/many/two");
    start_restore(&scenario, namespace);
    // The second share starts during the next two steps.
    namespace.apply([shares::small_ext4_share(), pod("four", NODE_1, &["small"])]);
    restore_has_the_data_and_its_own_policy(&namespace.await_pod("three"), &written_by_two);
    shows_its_snapshot(namespace, &two, &written_by_two);
    shares::assert_shows_ext4_snapshot(&namespace.await_pod("four"));

    api::all(NAMESPACE).delete(namespace.0);
    leaks::assert_none();
}

/// GNU cp searches for data with `SEEK_DATA`, and has the server copy what it finds.
fn copies_within_the_share_are_whole(namespace: Namespace, samples: &str) {
    let script = "mkdir copies; cp dense sparse copies; (cd copies; sha256sum dense sparse); rm -r copies";
    assert_eq!(shares::run_in_mount(NODE_2, namespace, "many", script), samples, "copies hold the same bytes");
}

/// Returns the content of /many/two.
fn survives_the_loss_of_its_server(namespace: Namespace, one: &Pod, two: &Pod) -> String {
    let (address, minor) = (shares::address(), device_minor());
    let writers = [one, two].map(shares::start_appending);
    let await_writers = || writers.iter().for_each(Writer::await_progress);
    let lock = Lock::take(namespace, "many");
    await_writers();

    // With the controller down, delete the server and all that Cistern's namespace holds of the share.
    cistern::scale_controller(0);
    cistern::pods("controller").await_none(600);
    api::delete_all_and_wait(&[STATEFUL_SET, SERVICE, CLAIM].map(shares::objects));
    // The next controller need not wait for the old one's leases to expire.
    SYSTEM.delete_all(&[LEASE]);
    wait_for_ok(120, "the volume to be closed", || NODE_1.try_run("lvchange --activate n --select 'lv_name=~^share1'"));
    // File handles must not depend on the device's number, so another device takes it.
    NODE_1.run(&format!(
        "dmsetup create squatter --major $(grep device-mapper /proc/devices | tr -dc 0-9) --minor {minor} --notable"
    ));
    cistern::scale_controller(1);
    await_writers();

    assert_eq!(shares::address(), address, "the share has its old address");
    assert_ne!(device_minor(), minor, "the volume came back as another device");
    NODE_1.run("dmsetup remove squatter");
    lock.assert_held_and_release();
    one.run("touch /many/stop; rm /many/lock");
    two.run("touch /many/stop");
    let [by_one, by_two] = writers.map(Writer::finish);
    assert_eq!(one.run("cat /many/two"), by_two, "the first node reads all that the second wrote to one open file");
    assert_eq!(two.run("cat /many/one"), by_one, "the second node reads all that the first wrote to one open file");
    by_two
}

fn device_minor() -> u32 {
    NODE_1.run("lvs --noheadings -o lv_kernel_minor -S 'lv_name=~^share1'").trim().parse().unwrap()
}

fn fills_and_grows(namespace: Namespace, one: &Pod, two: &Pod) {
    let write = "dd if=/dev/zero of=/many/more bs=1M count=16 conv=fsync 2>&1";
    // Allocating takes no time, and leaves the last few megabytes to be written.
    let fill = "fallocate --length $(($(df --output=avail -B1 . | tail -n 1) - (4 << 20))) filler";
    shares::run_in_mount(NODE_1, namespace, "many", fill);
    let refusal = two.run(&format!("{write} || true"));
    assert!(refusal.contains("No space left on device"), "a full share refuses writes: {refusal}");

    namespace.request_size("many", "500Mi");
    namespace.await_size("many", "500Mi");
    assert_eq!([one, two].map(|pod| pod.count_over_400mi(&["many"])), [1, 1], "the share has grown for both nodes");
    let report = two.run(write);
    assert!(report.contains("16+0 records out"), "the share takes writes again: {report}");
}

/// Creates the pod `three`, with a restore that only the second node may write to, as the user 4242.
fn start_restore(scenario: &Scenario, namespace: Namespace) {
    let [mut policy, claim] = examples::load("export-policy");
    policy["spec"]["rules"][0]["networks"] = json!([format!("{}/32", NODE_2.ip())]);
    policy["spec"]["rules"][0]["anonymousUid"] = json!(4242);
    scenario.apply([policy]);
    let claim = claim.named("restored").with_size("500Mi").restored_from("many");
    namespace.apply([claim, pod("three", NODE_2, &["restored"])]);
}

fn restore_has_the_data_and_its_own_policy(three: &Pod, at_snapshot: &str) {
    assert_eq!(three.run("cat /restored/two"), at_snapshot, "a restore holds what its snapshot held");
    assert_eq!(three.run("touch /restored/new; stat -c %u /restored/new"), "4242", "the policy squashes users");

    let records = api::all(LOGICAL_VOLUME).list();
    let restore = records.iter().find(|record| !record["spec"]["source"].is_null()).expect("the restore's record");
    let refusal = NODE_1.run(&format!(
        "mount.nfs {}:/ /mnt -o {MOUNT_OPTIONS}
        cat /mnt/new && touch /mnt/other 2>&1 | grep -o 'Read-only.*'; umount /mnt",
        text(&restore["status"]["address"])
    ));
    assert_eq!(refusal, "Read-only file system", "the policy lets the other node only read");
}

fn shows_its_snapshot(namespace: Namespace, two: &Pod, at_snapshot: &str) {
    let as_root = |script| shares::run_in_mount(NODE_1, namespace, "many", script);
    let both = two.run("cat /many/.snapshot/*/two /many/two");
    assert_eq!(both, format!("{at_snapshot}\nlater"), "the snapshot is in .snapshot, on the other node too");
    let refusal = as_root("touch $(echo .snapshot/*)/new 2>&1 | grep -o 'Read-only.*'");
    assert_eq!(refusal, "Read-only file system", "not even root can write to a snapshot");

    // A reader still has a file of the snapshot open when the snapshot is deleted.
    as_root("setsid sleep 20 <$(echo .snapshot/*)/two &>/dev/null &");
    namespace.objects(SNAPSHOT).delete_and_wait("many");
    api::all(LOGICAL_SNAPSHOT).await_none(600);
    wait_for_output(120, "the snapshot to leave .snapshot", "", || two.try_run("ls /many/.snapshot"));
    assert_eq!(two.run("cat /many/two"), "later", "the share goes on after a shown snapshot is deleted");
}
