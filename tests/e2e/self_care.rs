//! Under running pods, a claim grows by itself, shows in `top` and is rolled back, and an ephemeral volume comes and goes.

use serde_json::{Value, json};

use crate::support::{
    NODE_1, Namespace, Pod, Scenario,
    api::{self, CLAIM, EVENT, GROUP_SNAPSHOT, NAMESPACE, POD, SNAPSHOT},
    cistern, examples, leaks,
    objects::{Edit, claim, pod, stateful_set},
    wait_for, wait_for_output,
};

#[test]
#[ignore = "needs the lab: make second-year"]
fn a_claim_grows_is_watched_and_goes_back_and_scratch_space_goes_with_its_pod() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("self-care");
    scenario.apply(examples::snapshot_classes());
    let [data] = examples::load("growth");
    let in_group = |claim: Value| claim.merged(json!({"metadata": {"labels": {"app": "database"}}}));
    namespace.apply([
        in_group(data.annotated("cistern.dev/growLimit", "1Gi")),
        in_group(claim("log", "thin").annotated("cistern.dev/fileSystem", "ext4")),
        stateful_set(&pod("database", NODE_1, &["data", "log"])),
    ]);
    scratch_space_goes_with_its_pod(namespace);
    let database = namespace.await_pod("database-0");
    database.run("echo old | tee /data/state >/log/state; sync");
    namespace.take_snapshots(&["data"]);
    namespace.apply(examples::load::<1>("group-snapshot"));
    namespace.objects(GROUP_SNAPSHOT).await_field("database", "/status/readyToUse", true);

    shows_in_top(namespace, &database);
    grows(namespace, &database);
    goes_back(namespace, &database);

    api::all(NAMESPACE).delete(namespace.0);
    leaks::assert_none();
}

fn scratch_space_goes_with_its_pod(namespace: Namespace) {
    let [mut build] = examples::load("ephemeral");
    let template = &mut build["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"];
    *template = template.take().with_class("thick").with_size("32Mi");
    assert_eq!(namespace.start_pod(build).run("echo built >/scratch/file; cat /scratch/file"), "built");
    let has_thick = || NODE_1.storage().contains(&"thick".into());
    assert!(has_thick() && namespace.objects(CLAIM).names().contains(&"build-scratch".into()));
    namespace.objects(POD).delete_and_wait("build");
    wait_for(600, "the scratch space to go", || !has_thick());
}

fn shows_in_top(namespace: Namespace, database: &Pod) {
    let _writer = database.start_writer(
        "until [ -e /log/stop ]; do dd if=/dev/zero of=/log/load bs=64k count=8 conv=fsync 2>/dev/null; sleep 1; done",
    );
    wait_for(300, "top to show the writes", || {
        let top: Value = cistern::try_cli(&["top", "-n", namespace.0, "-o", "json"]).parse().unwrap();
        let (claim, write) = (&top["items"][0]["claim"], &top["items"][0]["io"]["write"]);
        claim == "log" && write["bytesPerSecond"].as_u64() > Some(50_000) && write["latencyMicros"].as_u64() > Some(0)
    });
    cistern::cli(&["top", "-n", namespace.0, "--once"]);
    database.run("touch /log/stop");
}

/// The threshold comes from an edit of the bound claim.
fn grows(namespace: Namespace, database: &Pod) {
    database.run("fallocate -l 130M /data/big");
    assert_eq!(database.count_over_400mi(&["data"]), 0);
    namespace.objects(CLAIM).annotate("data", "cistern.dev/growAt", "30");
    wait_for(300, "the event", || namespace.objects(EVENT).list().iter().any(|event| event["reason"] == "Growing"));
    wait_for(600, "the filesystem to grow", || database.count_over_400mi(&["data"]) == 1);
}

fn goes_back(namespace: Namespace, database: &Pod) {
    let await_states = |states: &str| {
        wait_for_output(600, "the pod to start again", states, || {
            database.try_run("cat /data/state /log/state | xargs")
        });
    };
    let revert = |args: &[&str]| cistern::cli(&[&["revert", "-n", namespace.0, "--stop-pods", "--yes"], args].concat());
    database.run("echo new | tee /data/state >/log/state");
    let output = revert(&["data", "--to", "data"]);
    await_states("old new");
    assert_eq!(database.count_over_400mi(&["data"]), 1, "the older filesystem is grown to its volume");

    let undo = output.rsplit("--to ").next().unwrap().split('`').next().unwrap();
    namespace.objects(SNAPSHOT).await_field(&format!("data-{undo}"), "/status/readyToUse", true);
    revert(&["--to", undo]);
    await_states("new new");
    revert(&["--to", "database"]);
    await_states("old old");
}
