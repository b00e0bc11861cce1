//! PostgreSQL under pgbench and a share's server lose their node's power, and come back on the other node by themselves.
//! A third volume is backed up before and after that, and restored. `tests/e2e/run replicas` starts a cluster for it alone.

use serde_json::{Value, json};

use crate::support::{
    NODE_1, NODE_2, Scenario,
    api::{self, CLAIM, NODE, POD, SNAPSHOT},
    backups::add_target,
    cistern, examples,
    lab::Node,
    leaks,
    objects::{Edit, claim, pod, share},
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
    add_target(false, "replicas.enabled=true");
    shares::prepare_nodes();
    let [class, _] = examples::load("replicas");
    let changes = json!({"parameters": {"readWriteMany": "true"}, "volumeBindingMode": "Immediate"});
    let [backup_class, example] = examples::load("backup");
    scenario.apply([class.named("two").merged(changes), backup_class]);
    let back_up = |name: &str| {
        namespace.apply([example.clone().named(name)]);
        namespace.objects(SNAPSHOT).await_field(name, "/status/readyToUse", true);
    };
    let fill_on = |node: Node| {
        let hashes = namespace.start_pod(pod("filler", node, &["data"])).write_samples(&["data"]);
        namespace.objects(POD).delete_and_wait("filler");
        hashes
    };
    namespace.apply([claim("data", "two").with_size("32Mi")]);
    fill_on(NODE_2);
    back_up("whole");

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

    let affinity = namespace.objects(POD).get("postgres-0")["spec"]["affinity"]["nodeAffinity"].to_string();
    assert!(affinity.contains("preferredDuring") && affinity.contains("node-1"), "{affinity}");
    let hashes = fill_on(NODE_1);
    back_up("degraded");

    NODE_2.power_on();
    namespace.objects(CLAIM).delete_and_wait("data");
    namespace.apply([claim("data", "two").with_size("32Mi").restored_from("degraded")]);
    namespace.start_pod(pod("reader", NODE_2, &["data"])).assert_samples(&["data"], &hashes);
    wait_for(900, "all legs to be current", || cistern::volume_records().iter().all(is_whole));
    drop((writer, scenario));
    leaks::assert_none();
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
