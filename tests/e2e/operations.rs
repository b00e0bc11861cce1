//! On two nodes: a pod's claims find the node that holds them all, a share moves, and a dead node's mirrors take over.

use serde_json::json;

use crate::support::{
    NODE_1, NODE_2, Namespace, Scenario,
    api::{self, CLAIM, Kind, MIRROR, NODE, POD, STATEFUL_SET, text},
    cistern, examples,
    objects::{Edit, claim, pod, share, stateful_set},
    shares, wait_for, wait_for_output,
};

/// The second node stays off, as after `leaving_a_node`.
#[test]
#[ignore = "needs the lab: make second-year"]
fn claims_stay_together_a_share_moves_and_a_stateful_set_outlives_its_node() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("operations");
    shares::prepare_nodes();
    claims_land_where_all_fit(namespace);
    a_share_moves_under_its_pod(namespace);
    a_stateful_set_fails_over(namespace);
}

fn node_of(namespace: Namespace, pod: &str) -> String {
    text(&namespace.objects(POD).get(pod)["spec"]["nodeName"]).into()
}

/// Each file pool has 4Gi. The pod prefers the first node, where either claim fits, but not both.
fn claims_land_where_all_fit(namespace: Namespace) {
    let sized = |name: &str| claim(name, "file").with_size("1500Mi").with_spec(json!({"volumeMode": "Block"}));
    namespace.apply([sized("ballast").annotated("volume.kubernetes.io/selected-node", &NODE_1.name())]);
    namespace.objects(CLAIM).await_field("ballast", "/status/phase", "Bound");
    let first = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_1.name()]});
    let preference = json!([{"weight": 100, "preference": {"matchExpressions": [first]}}]);
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}});
    namespace.apply([sized("raw-a"), sized("raw-b")]);
    namespace.start_pod(
        pod("both", NODE_1, &["raw-a", "raw-b"]).with_spec(json!({"nodeSelector": null, "affinity": affinity})),
    );
    assert_eq!(node_of(namespace, "both"), NODE_2.name());
    let events = json!(namespace.objects(api::EVENT).list()).to_string();
    assert!(events.contains("of its pod as well"), "the first node was tried");
    wait_for(120, "the room on the first node to be given back", || NODE_1.storage() == ["file"]);
    namespace.delete_all(&[POD, CLAIM]);
}

fn a_share_moves_under_its_pod(namespace: Namespace) {
    namespace.apply([
        share("many", "thin").annotated("volume.kubernetes.io/selected-node", &NODE_1.name()),
        stateful_set(&pod("client", NODE_1, &["many"])),
    ]);
    let client = namespace.await_pod("client-0");
    let samples = client.write_samples(&["many"]);
    // The client's cache holds this until it unmounts.
    client.run("echo last >/many/unsynced");
    cistern::cli(&["move", "operations/many", "--to", &NODE_2.name(), "--yes"]);
    wait_for_output(600, "the client to start again", "last", || client.try_run("cat /many/unsynced"));
    client.assert_samples(&["many"], &samples);
    assert_eq!(shares::only(POD)["spec"]["nodeName"], NODE_2.name());
    wait_for(120, "the source to go", || NODE_1.storage().is_empty());
    namespace.delete_all(&[STATEFUL_SET, POD, CLAIM]);
}

fn a_stateful_set_fails_over(namespace: Namespace) {
    namespace.apply([
        claim("data", "thin").annotated("volume.kubernetes.io/selected-node", &NODE_2.name()),
        stateful_set(&pod("database", NODE_2, &["data"]).with_spec(json!({"nodeSelector": null}))),
    ]);
    let database = namespace.await_pod("database-0");
    let samples = database.write_samples(&["data"]);
    namespace.apply(examples::load::<2>("mirror"));
    namespace.objects(MIRROR).await_field("standby", "/status/state", "established");

    NODE_2.power_off();
    wait_for(600, "the node to count as lost", || {
        let node = api::all(NODE).get(&NODE_2.name());
        api::items(&node["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] != "True")
    });
    cistern::cli(&["failover", &NODE_2.name(), "--accept-data-loss"]);
    wait_for_output(600, "the database to run again", "up", || database.try_run("echo up"));
    assert_eq!(node_of(namespace, "database-0"), NODE_1.name());
    database.assert_samples(&["data"], &samples);
    assert_eq!(api::all(Kind("cistern.dev/v1alpha1", "Failover")).names(), [""; 0]);
}
