//! Snapshots, restores, clones, growth and I/O limits, while the source's pod runs.

use serde_json::json;

use crate::support::{
    NODE_1, Namespace, Pod, Scenario,
    api::{self, CLAIM, GROUP_SNAPSHOT, LOGICAL_SNAPSHOT, POD, SNAPSHOT, text},
    examples, leaks,
    objects::{Edit, claims_of, pod},
    sorted,
};

/// Each is a class, and the name of its claim and of that claim's snapshot.
const SOURCES: [&str; 4] = ["thick", "thin", "file", "nfs4"];
/// An NFS volume reports the size of the whole export.
const LOCAL_SOURCES: [&str; 3] = ["thick", "thin", "file"];
const IO_MAX: &str = "/sys/fs/cgroup/kubepods/io.max";

#[test]
#[ignore = "needs the lab: make e2e"]
fn volumes_are_copied_grown_and_limited_under_a_running_pod() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("volume-life");
    scenario.apply(examples::snapshot_classes());
    scenario.apply(examples::load::<2>("io-limits"));
    namespace.apply(claims_of(&SOURCES));
    let source = namespace.start_pod(pod("source", NODE_1, &SOURCES));

    let first = write_random(&source);
    namespace.take_snapshots(&SOURCES);
    let second = write_random(&source);
    assert_ne!(first, second, "the second write changes the data");

    let copies = restore_and_clone(namespace);
    assert_eq!(hashes(&copies, "restored-"), first, "a restore holds the data from before its snapshot");
    assert_eq!(hashes(&copies, "cloned-"), second, "a clone holds the later data");
    let larger = copies.count_over_400mi(&["restored-thick", "restored-thin", "restored-file"]);
    assert_eq!(larger, 3, "a larger restore has a larger filesystem");

    assert_eq!(source.count_over_400mi(&LOCAL_SOURCES), 0, "the sources start small");
    for claim in SOURCES {
        namespace.request_size(claim, "500Mi");
    }
    namespace.objects(POD).delete("copies");
    // These two steps fill the wait for the growth.
    limit_slows_writes(namespace, &source);
    group_snapshot_spans_pools(namespace);

    // A change to the pod has kubelet look at its volumes now, and not in a minute.
    namespace.objects(POD).annotate("source", "grown", "true");
    for claim in SOURCES {
        namespace.await_size(claim, "500Mi");
    }
    assert_eq!(source.count_over_400mi(&LOCAL_SOURCES), 3, "the filesystems grew under the running pod");
    assert_eq!(hashes(&source, ""), second, "growth kept the data");

    for kind in [POD, CLAIM, GROUP_SNAPSHOT] {
        namespace.objects(kind).delete_all();
    }
    // The group's member snapshots must go with the group.
    for snapshot in SOURCES {
        namespace.objects(SNAPSHOT).delete(snapshot);
    }
    leaks::assert_none();
}

/// Overwrites a file on each source, and returns the hashes.
fn write_random(pod: &Pod) -> String {
    pod.run(&format!(
        "for claim in {}; do
          dd if=/dev/urandom of=/$claim/data bs=1M count=1 conv=fsync 2>/dev/null; sha256sum </$claim/data
        done",
        SOURCES.join(" ")
    ))
}

fn hashes(pod: &Pod, claim_prefix: &str) -> String {
    pod.run(&format!("for source in {}; do sha256sum </{claim_prefix}$source/data; done", SOURCES.join(" ")))
}

/// Starts a pod with a larger restore and a clone of each source.
fn restore_and_clone(namespace: Namespace) -> Pod {
    let mut claims = vec![];
    for source in SOURCES {
        let (restored, cloned) = (format!("restored-{source}"), format!("cloned-{source}"));
        let [clone] = examples::load("clone");
        namespace.apply([
            examples::restore_of(source).named(&restored).with_class(source).with_size("500Mi"),
            clone.named(&cloned).with_class(source).with_spec(json!({"dataSource": {"name": source}})),
        ]);
        claims.extend([restored, cloned]);
    }
    namespace.start_pod(pod("copies", NODE_1, &claims))
}

fn limit_slows_writes(namespace: Namespace, pod: &Pod) {
    let use_attributes = |class: &str| {
        let claims = namespace.objects(CLAIM);
        claims.patch("thin", &json!({"spec": {"volumeAttributesClassName": class}}));
        claims.await_field("thin", "/status/currentVolumeAttributesClassName", class);
    };
    let free = seconds_to_write_5mi(pod);
    use_attributes("slow");
    let limited = seconds_to_write_5mi(pod);
    println!("5 MiB took {free}s with no limit and {limited}s with one");
    // At 512 KiB a second the write cannot take much under ten, however fast the machine is.
    assert!(limited >= 8, "the limit slows writes");
    assert_eq!(NODE_1.run(&format!("cut -d' ' -f2- {IO_MAX}")), "rbps=max wbps=524288 riops=500 wiops=max");
    use_attributes("unlimited");
    assert_eq!(NODE_1.run(&format!("cat {IO_MAX}")), "", "the limit is lifted while the pod runs");
}

fn seconds_to_write_5mi(pod: &Pod) -> u32 {
    let script = "start=$(date +%s)
        dd if=/dev/zero of=/thin/load bs=64k count=80 oflag=direct 2>/dev/null
        echo $(($(date +%s) - start))";
    pod.run(script).parse().unwrap()
}

fn group_snapshot_spans_pools(namespace: Namespace) {
    for claim in ["thin", "file"] {
        namespace.objects(CLAIM).patch(claim, &json!({"metadata": {"labels": {"app": "database"}}}));
    }
    namespace.apply(examples::load::<1>("group-snapshot"));
    namespace.objects(GROUP_SNAPSHOT).await_field("database", "/status/readyToUse", true);
    let members = api::all(LOGICAL_SNAPSHOT).labelled("cistern.dev/group").list();
    assert_eq!(sorted(members.iter().map(|member| text(&member["status"]["allocation"]["pool"]))), ["file", "thin"]);
}
