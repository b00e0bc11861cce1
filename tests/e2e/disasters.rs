//! One busy pod lives through an upgrade, an uninstall, a power cut, and the deletion of all that Cistern has in the
//! cluster.

use std::process::Command;

use serde_json::json;

use crate::support::{
    CLASSES, NODE_1, Namespace, Pod, Scenario, Writer,
    api::{self, CLAIM, LOGICAL_VOLUME, NAMESPACE, NFS_VOLUME, POD},
    cistern::{self, SYSTEM},
    command::{self, kubectl},
    lab, leaks,
    objects::{claim, claims_of, immediate_classes, pod},
    wait_for, wait_for_eq, wait_for_ok,
};

/// One controller restarts twice as fast as two.
const ONE_CONTROLLER: &str = "--set=controller.replicas=1";

#[test]
#[ignore = "needs the lab: make disasters"]
fn a_busy_pod_loses_no_synced_write() {
    let scenario = Scenario::start();
    assert_eq!(lab::nodes(), [NODE_1], "this scenario needs a cluster of one node");
    let namespace = scenario.namespace("disasters");
    scenario.apply(immediate_classes());
    namespace.apply(claims_of(&CLASSES));
    let database = namespace.start_pod(pod("database", NODE_1, &CLASSES));
    // The lab's own files must survive the power cut. From here on, syncing is up to Cistern and the pod.
    NODE_1.run("sync");
    let writer = start_writing(&database);
    writer.await_progress();

    upgrade_under_load(&writer);
    uninstall_under_load(namespace, &writer);
    cut_power_during_creates(namespace, &database, &writer);
    prune_and_recover();
    assert_rounds(&database, 3);

    for kind in [POD, CLAIM] {
        namespace.objects(kind).delete_all();
    }
    leaks::assert_none();
}

/// Each round syncs a new file on every volume, and only then prints its number.
fn start_writing(database: &Pod) -> Writer {
    database.start_writer(&format!(
        "round=1
        while :; do
          for class in {}; do echo $class $round | dd of=/$class/$round conv=fsync 2>/dev/null; done
          echo $round; round=$((round + 1)); sleep 2
        done",
        CLASSES.join(" ")
    ))
}

#[track_caller]
fn assert_rounds(database: &Pod, rounds: usize) {
    let expected = CLASSES.map(|class| (1..=rounds).map(|round| format!("{class} {round}")).collect::<Vec<_>>());
    let found = database.run(&format!("for class in {}; do cd /$class; cat $(seq {rounds}); done", CLASSES.join(" ")));
    assert_eq!(found, expected.concat().join("\n"), "every synced round is on every volume");
}

fn upgrade_under_load(writer: &Writer) {
    let old = cistern::pods("node").names();
    lab::install_chart(&[ONE_CONTROLLER, "--set=node.resources.requests.memory=33Mi"]);
    assert_ne!(cistern::pods("node").names(), old, "the upgrade replaces the agent's pod");
    writer.await_progress();
}

fn uninstall_under_load(namespace: Namespace, writer: &Writer) {
    let before = NODE_1.storage();
    cistern::signal_agents("SIGSTOP");
    namespace.apply([claim("unfinished", "thin-now")]);
    wait_for_eq(600, "a claim to be guarded", &1, || cistern::guarded_claims(namespace));
    command::run(Command::new("helm").args(["uninstall", "cistern", "--namespace", SYSTEM.0]));
    cistern::signal_agents("SIGCONT");
    SYSTEM.objects(POD).await_none(600);
    assert_eq!(cistern::guarded_claims(namespace), 0, "the uninstall leaves no finalizer on a claim");
    namespace.objects(CLAIM).delete_and_wait("unfinished");
    writer.await_progress();

    lab::install_chart(&[ONE_CONTROLLER]);
    let kept = cistern::all_in_state(&CLASSES, "Kept");
    wait_for_eq(600, "the deleted claim's record to go", &kept, cistern::record_states);
    assert_eq!(NODE_1.storage(), before, "a new installation has every volume, and no other");
}

fn cut_power_during_creates(namespace: Namespace, database: &Pod, writer: &Writer) {
    let late_claims = CLASSES.map(|class| format!("late-{class}"));
    namespace.apply(CLASSES.map(|class| claim(&format!("late-{class}"), &format!("{class}-now"))));
    wait_for(120, "a volume to be in creation", || {
        api::all(LOGICAL_VOLUME).list().iter().any(|record| record["status"]["phase"] == "Creating")
    });
    NODE_1.power_off();
    let rounds = writer.acknowledged().len();
    let phases: Vec<_> = cistern::volume_records().iter().map(|record| record["status"]["phase"].to_string()).collect();
    println!("the power is cut after {rounds} rounds, with records in the phases {}", phases.join(" "));

    NODE_1.power_on();
    namespace.apply([pod("late", NODE_1, &late_claims)]);
    wait_for_ok(720, "the pod to run again", || database.try_run("true"));
    assert_rounds(database, rounds);
    let late = namespace.await_pod("late");
    late.run(&format!("for claim in {}; do echo new >/$claim/file; done", late_claims.join(" ")));
    let expected = ["file", "file", "nfs", "nfs", "nfs", "nfs", "thick", "thick", "thin", "thin"];
    assert_eq!(NODE_1.storage(), expected, "each claim that was being provisioned has exactly one volume");
}

fn prune_and_recover() {
    let before = NODE_1.storage();
    let (crds, namespaces) = (lab::repo_path("deploy/chart/crds"), api::all(NAMESPACE));
    command::run(&kubectl(["delete", "-f", &crds, "--wait=false"]));
    namespaces.delete(SYSTEM.0);
    SYSTEM.objects(POD).await_none(600);
    // Without a change, Kubernetes would not look again until half of the pods' grace period has passed.
    // The patch fails if the namespace is gone already.
    let _ = namespaces.try_patch(SYSTEM.0, &json!({"metadata": {"annotations": {"pods": "gone"}}}));
    wait_for(600, "Cistern's namespace to go", || namespaces.find(SYSTEM.0).is_null());
    for records in [LOGICAL_VOLUME, NFS_VOLUME].map(api::all) {
        for name in records.names() {
            records.patch(&name, &json!({"metadata": {"finalizers": null}}));
        }
    }
    command::run(&kubectl(["wait", "--for", "delete", "-f", &crds, "--timeout", "10m"]));
    assert_eq!(NODE_1.storage(), before, "deleting the namespace, the CRDs and the records destroys no storage");

    lab::install_chart(&[ONE_CONTROLLER]);
    assert_eq!(cistern::cli(&["recover"]).lines().last(), Some("10 recovered."));
}
