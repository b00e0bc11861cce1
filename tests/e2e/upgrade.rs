//! The last release is filled, and is then upgraded under running pods, as CHANGELOG.md says.
//! `tests/e2e/run upgrade` starts the cluster with that release.

use serde_json::{Value, json};

use crate::support::{
    CLASSES, NODE_1, NODE_2, Namespace, Scenario, Writer,
    api::{CLAIM, POD, SNAPSHOT, items},
    cistern,
    command::{self, kubectl},
    examples, lab, leaks,
    objects::{Edit, claim, claims_of, pod, share},
    shares::{self, Lock},
    wait_for,
};

const NEW_IMAGE: &str = concat!("localhost/cistern:", env!("CARGO_PKG_VERSION"));

#[test]
#[ignore = "needs the lab: make upgrade"]
fn the_last_releases_volumes_and_pods_survive() {
    let scenario = Scenario::start();
    assert_ne!(image_of(&cistern::pods("node").list()[0]), NEW_IMAGE, "this scenario needs the last release installed");
    let namespace = scenario.namespace("upgrade");
    shares::prepare_nodes();
    scenario.apply(examples::snapshot_classes());
    let claims = [&CLASSES[..], &["many", "small"]].concat();
    namespace.apply(claims_of(&CLASSES));
    namespace.apply([share("many", "thin"), share("small", "thick").with_size("64Mi")]);
    let one = namespace.start_pod(pod("one", NODE_1, &claims));
    let two = namespace.start_pod(pod("two", NODE_2, &["many", "small"]));
    let samples = one.write_samples(&claims);
    namespace.take_snapshots(&["thin"]);
    let writers = [&one, &two].map(shares::start_appending);
    let lock = Lock::take(namespace, "many");
    writers.iter().for_each(Writer::await_progress);
    let before = uids_and_restarts(namespace);

    upgrade();
    writers.iter().for_each(Writer::await_progress);
    lock.assert_held_and_release();
    one.run("touch /many/stop");
    let [_, by_two] = writers.map(Writer::finish);
    assert_eq!(one.run("cat /many/two"), by_two, "no line is lost of a file that was open all along");
    assert_eq!(uids_and_restarts(namespace), before, "no pod was restarted");
    assert_eq!(two.run("echo new >/small/new; cat /small/new"), "new", "an old mount of an ext4 share takes writes");

    namespace.delete_all(&[POD]);
    let (local, remote) = (["thick", "thin", "file", "restored"], ["nfs3", "nfs4", "many", "small"]);
    namespace.apply([claim("restored", "thin").restored_from("thin")]);
    namespace.apply([pod("here", NODE_1, &local), pod("there", NODE_2, &remote)]);
    namespace.await_pod("here").assert_samples(&local, &samples);
    namespace.await_pod("there").assert_samples(&remote, &samples);

    namespace.delete_all(&[POD, CLAIM, SNAPSHOT]);
    leaks::assert_none();
}

fn upgrade() {
    let crds = lab::repo_path("deploy/chart/crds");
    command::run(&kubectl(["apply", "--server-side", "--force-conflicts", "-f", &crds]));
    lab::install_chart(&[]);
    let is_upgraded =
        |pod: &Value| image_of(pod) == NEW_IMAGE && pod["status"]["containerStatuses"][0]["ready"] == true;
    wait_for(600, "both shares' servers to run the new image", || {
        let servers = shares::objects(POD).list();
        servers.len() == 2 && servers.iter().all(is_upgraded)
    });
}

fn image_of(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["image"]
}

fn uids_and_restarts(namespace: Namespace) -> Vec<Value> {
    let describe = |pod: &Value| {
        let restarts: Vec<_> =
            items(&pod["status"]["containerStatuses"]).iter().map(|it| &it["restartCount"]).collect();
        json!([pod["metadata"]["uid"], restarts])
    };
    namespace.objects(POD).list().iter().map(describe).collect()
}
