//! Steps for scenarios with ReadWriteMany claims that Cistern serves itself.

use serde_json::Value;

use super::{
    NODE_1, NODE_2, Namespace, Pod, Writer,
    api::{self, CLAIM, CONFIG_MAP, Kind, Objects, POD, SERVICE, text},
    cistern::SYSTEM,
    lab::{self, Node},
    objects::{Edit, share},
    wait_for, wait_for_ok,
};

/// Marks the objects that Cistern creates for a share.
pub const LABEL: &str = "cistern.dev/share";
pub const MOUNT_OPTIONS: &str = "vers=4.2,port=12049";

/// The objects that serve shares, in Cistern's namespace.
pub fn objects(kind: Kind) -> Objects {
    SYSTEM.objects(kind).labelled(LABEL)
}

/// The one object of this kind, while there is a single share.
#[track_caller]
pub fn only(kind: Kind) -> Value {
    let [object] = objects(kind).list().try_into().expect("there must be exactly one share");
    object
}

#[track_caller]
pub fn address() -> String {
    text(&only(SERVICE)["spec"]["clusterIP"]).into()
}

/// Makes both nodes able to mount shares.
pub fn prepare_nodes() {
    lab::start_kube_proxy();
    lab::add_second_node();
    await_second_node_admitted();
}

pub fn await_second_node_admitted() {
    wait_for(600, "the second node to be admitted", || {
        SYSTEM.objects(CONFIG_MAP).find("cistern-share-clients")["data"].to_string().contains(&NODE_2.name())
    });
}

/// Returns once the old pods are gone, which may be before their successors run.
pub fn restart_servers() {
    api::delete_all_and_wait(&[objects(POD)]);
}

/// Runs a script as root on a node, in a pod's mount of the claim.
#[track_caller]
pub fn run_in_mount(node: Node, namespace: Namespace, claim: &str, script: &str) -> String {
    let claim = namespace.objects(CLAIM).get(claim);
    let volume = text(&claim["spec"]["volumeName"]);
    node.run(&format!("mount=$(findmnt -lnt nfs4 -o target | grep -m1 {volume}/mount) && cd $mount || exit\n{script}"))
}

/// Opens /many/POD once, and appends numbers to it until /many/stop exists.
pub fn start_appending(pod: &Pod) -> Writer {
    pod.start_writer(&format!(
        "exec 3>/many/{}; round=1
        until [ -e /many/stop ]; do
          echo $round | dd conv=fsync 2>/dev/null >&3
          echo $round; round=$((round + 1)); sleep 1
        done",
        pod.name
    ))
}

/// A lock that the second node holds on the file `lock` of a share.
pub struct Lock {
    namespace: Namespace,
    claim: &'static str,
}

impl Lock {
    pub fn take(namespace: Namespace, claim: &'static str) -> Self {
        let script = "rm -f /run/lock-holder
            setsid flock lock sh -c 'echo $$ >/run/lock-holder; exec sleep 10000' &>/dev/null &";
        run_in_mount(NODE_2, namespace, claim, script);
        wait_for_ok(120, "the second node to take a lock", || NODE_2.try_run("test -s /run/lock-holder"));
        Self { namespace, claim }
    }

    #[track_caller]
    pub fn assert_held_and_release(self) {
        let script = "flock --nonblock --conflict-exit-code 9 lock true; echo $?";
        assert_eq!(run_in_mount(NODE_1, self.namespace, self.claim, script), "9", "the second node's lock survives");
        NODE_2.run("kill $(cat /run/lock-holder)");
    }
}

/// The claim `small`, for `assert_shows_ext4_snapshot`.
pub fn small_ext4_share() -> Value {
    share("small", "thin")
        .with_size("32Mi")
        .annotated("cistern.dev/snapshotDirectory", "true")
        .annotated("cistern.dev/fileSystem", "ext4")
}

/// A copy of an ext4 filesystem has the same id as the original, and Ganesha must still tell them apart.
pub fn assert_shows_ext4_snapshot(pod: &Pod) {
    // The `ls` puts the empty listing in the client's cache.
    pod.run("echo before >/small/file; ls /small/.snapshot");
    pod.namespace.take_snapshots(&["small"]);
    pod.run("echo after >/small/file");
    wait_for_ok(120, "the ext4 snapshot to show", || pod.try_run("cat /small/.snapshot/*/file"));
    assert_eq!(pod.run("cat /small/.snapshot/*/file /small/file"), "before\nafter");
}
