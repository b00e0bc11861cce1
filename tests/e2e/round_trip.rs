//! The main job as the matrix runs it. What a pod wrote is what the next pod reads after a fresh mount, on another
//! node if the volume can be mounted there.

use crate::support::{
    NODE_1, NODE_2, Scenario,
    api::{CLAIM, POD},
    leaks,
    objects::{claims_of, pod, share},
    shares, wait_for_output,
};

const LOCAL: [&str; 2] = ["thin", "thick"];
const REMOTE: [&str; 3] = ["nfs3", "nfs4", "share"];

#[test]
#[ignore = "needs the lab: make matrix"]
fn dense_and_sparse_files_survive_a_fresh_mount() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("round-trip");
    shares::prepare_nodes();
    let claims = [&LOCAL[..], &REMOTE].concat();
    namespace.apply(claims_of(&["thin", "thick", "nfs3", "nfs4"]));
    namespace.apply([share("share", "thin")]);
    let samples = namespace.start_pod(pod("writer", NODE_1, &claims)).write_samples(&claims);

    namespace.objects(POD).delete_and_wait("writer");
    wait_for_output(600, "the pod's volumes to be unstaged", "0", || NODE_1.try_run("findmnt -lnt nfs,nfs4 | wc -l"));
    namespace.apply([pod("here", NODE_1, &LOCAL), pod("there", NODE_2, &REMOTE)]);
    namespace.await_pod("here").assert_samples(&LOCAL, &samples);
    namespace.await_pod("there").assert_samples(&REMOTE, &samples);

    namespace.delete_all(&[POD, CLAIM]);
    leaks::assert_none();
}
