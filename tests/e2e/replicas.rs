//! PostgreSQL under pgbench and a share's server lose their node's power, and come back on the other node by themselves.
//! `tests/e2e/run replicas` starts a cluster for it alone.

use serde_json::{Value, json};

use crate::support::{
    NODE_1, NODE_2, Scenario,
    api::{self, NODE},
    cistern,
    command::{self, kubectl},
    lab::Node,
    leaks,
    objects::{Edit, pod, share},
    postgres::{self, sql},
    shares, wait_for, wait_for_eq, wait_for_ok,
};

const PGBENCH: &str = "/usr/lib/postgresql/17/bin/pgbench";
const SUMS_AGREE: &str =
    "select (select sum(abalance) from pgbench_accounts) = sum(delta), count(*) > 0 from pgbench_history";

#[test]
#[ignore = "needs the lab: make replicas"]
fn a_database_and_a_share_outlive_their_node() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("replicas");
    serve_replicas();
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "csi.cistern.dev"});
    let parameters = json!({"pool": "thin", "replicas": "2", "readWriteMany": "true", "fsType": "ext4"});
    scenario.apply([class.named("two").merged(json!({"parameters": parameters}))]);

    set_cordoned(NODE_1, true);
    namespace.apply([share("many", "two").with_size("32Mi")]);
    let database = postgres::start(namespace, "two");
    wait_for_eq(600, "both volumes to be on the second node", &[NODE_2; 2], primaries);
    set_cordoned(NODE_1, false);
    let client = namespace.start_pod(pod("client", NODE_1, &["many"]));
    database.run(&format!("{PGBENCH} --initialize --quiet"));
    sql(&database, "create table acknowledged (n serial)");
    let appender = shares::start_appending(&client);
    let writer = database.start_writer(&format!(
        "{PGBENCH} --client 2 --time 3600 >/dev/null &
        while :; do psql -Atqc 'insert into acknowledged default values returning n'; done"
    ));
    wait_for(600, "pgbench to commit", || sql(&database, "select count(*) > 200 from pgbench_history") == "t");
    writer.await_progress();
    appender.await_progress();

    NODE_2.power_off();
    wait_for_eq(900, "both volumes to be on the first node", &[NODE_1; 2], primaries);
    wait_for_ok(600, "PostgreSQL to answer again", || database.try_run("pg_isready"));
    let committed = writer.acknowledged().join("\n");
    assert!(sql(&database, "select n from acknowledged order by n").starts_with(&committed));
    assert_eq!(sql(&database, SUMS_AGREE), "t|t");
    appender.await_progress();
    client.run("touch /many/stop");
    assert_eq!(appender.finish(), client.run("cat /many/client"));

    NODE_2.power_on();
    wait_for(900, "all legs to be current", || cistern::volume_records().iter().all(is_whole));
    drop((writer, scenario));
    leaks::assert_none();
}

/// The chart has no value for that yet.
fn serve_replicas() {
    let patch =
        json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--replica-port=9811"}]);
    let in_system = |args: &[&str]| command::run(&kubectl([&["-n", cistern::SYSTEM.0], args].concat()));
    in_system(&["patch", "daemonset/cistern-node", "--type=json", "--patch", &patch.to_string()]);
    in_system(&["rollout", "status", "daemonset/cistern-node"]);
    shares::prepare_nodes();
}

fn set_cordoned(node: Node, is_cordoned: bool) {
    api::all(NODE).patch(&node.name(), &json!({"spec": {"unschedulable": is_cordoned}}));
}

fn primaries() -> Vec<Node> {
    let primary = |record: &Value| record["spec"]["replication"]["primary"]["node"].as_str().map(Node::named);
    cistern::volume_records().iter().filter_map(primary).collect()
}

fn is_whole(record: &Value) -> bool {
    api::items(&record["spec"]["replication"]["legs"]).iter().filter(|leg| leg["state"] == "Current").count() == 2
}
