//! A claim becomes a mounted volume in a real pod, and deleting it removes the storage.

use std::collections::BTreeSet;

use crate::support::{
    CLASSES, NODE_1, Pod, Scenario,
    api::{CLAIM, DEPLOYMENT, POD},
    cistern::{self, SYSTEM},
    examples, lab, leaks,
    objects::{Edit, claims_of, pod},
    wait_for_eq, wait_for_output,
};

const RAW_CLAIMS: [&str; 3] = ["raw-thick", "raw-thin", "raw-file"];

#[test]
#[ignore = "needs the lab: make e2e"]
fn a_second_pod_reads_what_the_first_wrote_on_every_back_end() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("main-job");
    cistern::assert_healthy(NODE_1, "on_host=true udev=true");
    assert_two_controllers();

    let claims = [&CLASSES[..], &RAW_CLAIMS].concat();
    let [raw, _pod] = examples::load("raw-block");
    namespace.apply(claims_of(&CLASSES));
    namespace.apply(
        RAW_CLAIMS.map(|name| raw.clone().named(name).with_class(name.trim_start_matches("raw-")).with_size("16Mi")),
    );
    let writer = namespace.start_pod(pod("writer", NODE_1, &claims));
    assert_eq!(NODE_1.storage(), ["file", "file", "nfs", "nfs", "thick", "thick", "thin", "thin"]);
    assert_eq!(cistern::record_states(), cistern::all_in_state(&claims, "Kept"));
    wait_for_eq(120, "the guard to release the claims", &0, || cistern::guarded_claims(namespace));
    assert_mounted_as_the_classes_say(&writer);

    let files = CLASSES.map(|class| format!("/{class}/data")).join(" ");
    let devices = RAW_CLAIMS.map(|name| format!("/dev/{name}")).join(" ");
    let for_each_path = |command: &str| format!("for path in {files} {devices}; do {command}; done");
    let hashes = for_each_path("head -c 1048576 $path | sha256sum");
    writer.run(&for_each_path("dd if=/dev/urandom of=$path bs=1M count=1 conv=fsync 2>/dev/null"));
    let written = writer.run(&hashes);
    assert_eq!(written.lines().collect::<BTreeSet<_>>().len(), 8, "each volume got different data");
    assert_eq!(writer.run(&format!("stat -c %g {files}")), ["2000"; 5].join("\n"), "fsGroup owns the new files");

    namespace.objects(POD).delete_and_wait("writer");
    wait_for_output(600, "the volumes to be unstaged", "", || NODE_1.try_run("ls /var/lib/cistern/state/mounts"));
    let reader = namespace.start_pod(pod("reader", NODE_1, &claims));
    assert_eq!(reader.run(&hashes), written, "a second pod reads the same data");

    namespace.delete_all(&[POD, CLAIM]);
    leaks::assert_none();
}

fn assert_two_controllers() {
    let deployment = || SYSTEM.objects(DEPLOYMENT).get("cistern-controller");
    // Other scenarios leave a single replica, which is quicker.
    if deployment()["spec"]["replicas"] != 2 {
        lab::install_chart(&[]);
    }
    assert_eq!(deployment()["status"]["readyReplicas"], 2, "the chart runs two controllers");
}

fn assert_mounted_as_the_classes_say(pod: &Pod) {
    let table = pod.run("cat /proc/mounts");
    let mounted = CLASSES.map(|class| {
        let mut mounts = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let fields = mounts.rfind(|fields| fields[1] == format!("/{class}")).expect(class);
        let options = fields[3].split(',').filter(|option| *option == "noatime" || option.starts_with("vers="));
        [fields[2]].into_iter().chain(options).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(mounted, ["ext4 noatime", "xfs", "btrfs", "nfs vers=3", "nfs4 vers=4.2"]);
}
