//! A share that has no room for even a directory still takes a new client, and keeps its locks through a restart.

use crate::support::{
    NODE_1, NODE_2, Scenario,
    api::{CLAIM, POD},
    leaks,
    objects::{Edit, pod, share},
    shares::{self, Lock},
    wait_for_ok,
};

#[test]
#[ignore = "needs the lab: make matrix"]
fn a_full_share_takes_a_new_client_and_keeps_its_locks() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("full-share");
    shares::prepare_nodes();
    namespace.apply([share("many", "thick").with_size("32Mi")]);
    let one = namespace.start_pod(pod("one", NODE_1, &["many"]));
    let refusal = one.run(
        "cd /many; touch lock
        for size in 1M 4k; do dd if=/dev/zero of=filler-$size bs=$size oflag=direct 2>/dev/null || true; done
        index=0; while mkdir $index 2>/dev/null; do index=$((index + 1)); done
        mkdir last 2>&1 | grep -o 'No space.*'",
    );
    assert_eq!(refusal, "No space left on device", "the share is full");

    namespace.start_pod(pod("two", NODE_2, &["many"]));
    let lock = Lock::take(namespace, "many");
    shares::restart_servers();
    wait_for_ok(600, "the next server", || one.try_run("ls /many && rm /many/filler-4k"));
    lock.assert_held_and_release();

    namespace.delete_all(&[POD, CLAIM]);
    leaks::assert_none();
}
