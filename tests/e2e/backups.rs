//! A running PostgreSQL is backed up twice, once through a power cut, and comes back in a new cluster after the old one has been destroyed.
//! `tests/e2e/run backups` starts the first cluster.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    NODE_1, Scenario,
    api::{self, CLAIM, LOGICAL_SNAPSHOT, SNAPSHOT},
    backups::{add_target, repository},
    cistern, examples, lab,
    objects::{Edit, claim, pod, share},
    postgres::{self, sql},
    wait_for, wait_for_eq, wait_for_ok,
};

const DATA: &str = "data-postgres-0";
const NO_WEBHOOK: &str = "webhook.enabled=false";
const OTHERS: [&str; 2] = ["many", "files"];
const ROWS: &str = "select count(*), sum(n), md5(string_agg(text, '' order by n)) from kept";

#[test]
#[ignore = "needs the lab: make backups"]
fn a_database_outlives_its_cluster() {
    let scenario = Scenario::start();
    let shop = scenario.namespace("shop");
    add_target(false, NO_WEBHOOK);
    let [class, example] = examples::load("backup");
    scenario.apply([class]);
    let database = postgres::start(shop, "thin");
    sql(
        &database,
        "create table kept as select n, md5(n::text) as text from generate_series(1, 20000) n; create table busy (n serial)",
    );
    let begin = |name: &str, claim: &str| {
        shop.apply([example.clone().named(name).with_spec(json!({"source": {"persistentVolumeClaimName": claim}}))]);
    };
    let back_up = |name: &str, claim: &str| {
        begin(name, claim);
        shop.objects(SNAPSHOT).await_field(name, "/status/readyToUse", true);
    };
    // The lab's own files must survive the power cut.
    NODE_1.run("sync");
    begin("first", DATA);
    let upload = || api::all(LOGICAL_SNAPSHOT).list().pop().unwrap_or_default()["status"]["upload"].take();
    wait_for(600, "the upload to begin", || upload()["read"].as_u64() > Some(0));
    NODE_1.power_off();
    assert_eq!(upload()["done"], false, "the power is cut during the upload");
    NODE_1.power_on();
    wait_for_ok(720, "PostgreSQL to answer again", || database.try_run("pg_isready"));
    back_up("first", DATA);

    lab::start_kube_proxy();
    shop.apply([share("many", "thick").with_size("32Mi"), claim("files", "nfs4"), pod("web", NODE_1, &OTHERS)]);
    let hashes = shop.await_pod("web").write_samples(&OTHERS);
    let busy = database.start_writer("while :; do psql -Atqc 'insert into busy default values returning n'; done");
    busy.await_progress();
    sql(&database, "insert into kept select n, 'later' from generate_series(20001, 21000) n");
    let (rows, committed) = (sql(&database, ROWS), busy.acknowledged().len());
    back_up("second", DATA);
    for claim in OTHERS {
        back_up(claim, claim);
    }
    busy.await_progress();
    wait_for_eq(600, "only the thin volume's base to stay", &1, || api::all(LOGICAL_SNAPSHOT).list().len());
    drop(busy);
    std::mem::forget(scenario);

    lab::replace_cluster();
    let _scenario = Scenario::start();
    assert_eq!(NODE_1.storage(), [""; 0], "the new cluster has nothing of the old");
    add_target(true, NO_WEBHOOK);
    lab::start_kube_proxy();
    cistern::cli(&["backups"]);
    let listed: Value = cistern::try_cli(&["backups", "-o", "json"]).parse().unwrap();
    let listed = api::items(&listed["items"]);
    assert_eq!(
        listed.iter().map(|backup| api::text(&backup["claim"])).collect::<Vec<_>>(),
        [DATA, DATA, "files", "many"]
    );
    assert!(listed[1]["added"].as_u64() < listed[0]["added"].as_u64().map(|full| full / 2), "{listed:?}");
    cistern::cli(&["restore", "--all", "-n", "shop"]);
    assert_eq!(shop.objects(CLAIM).names(), [DATA, "files", "many"]);
    shop.objects(SNAPSHOT).await_none(600);

    let database = postgres::start(shop, "thin");
    assert_eq!(sql(&database, ROWS), rows);
    assert!(rows.starts_with("21000|"));
    assert!(sql(&database, "select count(*) from busy").parse::<usize>().unwrap() >= committed);
    shop.start_pod(pod("web", NODE_1, &OTHERS)).assert_samples(&OTHERS, &hashes);
    for backup in &listed[1..] {
        let mut restic = Command::new("restic");
        restic.args([
            "check",
            "--read-data",
            "--no-cache",
            "--no-lock",
            "-r",
            &format!("{}/{}", repository(), api::text(&backup["repository"])),
        ]);
        restic.envs([("AWS_ACCESS_KEY_ID", "me"), ("AWS_SECRET_ACCESS_KEY", "hunter2"), ("RESTIC_PASSWORD", "sesame")]);
        assert!(restic.status().unwrap().success());
    }
}
