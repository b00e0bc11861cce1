//! Encrypted volumes under real pods: what the disks hold, a rotation, an older snapshot, and a power cut.

use serde_json::{Value, json};

use crate::support::{
    NODE_1, Namespace, Pod, Scenario,
    api::{CLAIM, POD, SNAPSHOT, STATEFUL_SET},
    cistern, examples, lab, leaks,
    objects::{Edit, claim, pod, share, stateful_set},
    sorted, wait_for, wait_for_eq,
};

const CLAIMS: [&str; 4] = ["plain", "data", "raw", "many"];
const SEALED: [&str; 3] = ["/data/marker", "/dev/raw", "/many/marker"];

#[test]
#[ignore = "needs the lab: make encryption"]
fn the_disks_hold_only_ciphertext_and_a_passphrase_changes_under_a_running_pod() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("encryption");
    lab::start_kube_proxy();
    scenario.apply(examples::snapshot_classes());
    let [class] = examples::load("encryption");
    let in_pool = |pool: &str| class.clone().merged(json!({"parameters": {"pool": pool, "readWriteMany": "true"}}));
    scenario.apply([in_pool("thin").named("sealed-thin"), in_pool("thick").named("sealed-thick")]);
    let raw = claim("raw", "sealed-thick").with_spec(json!({"volumeMode": "Block"}));
    let claims = [claim("plain", "thick"), claim("data", "sealed-thin"), raw, share("many", "sealed-thin")];
    namespace.apply(claims.map(|claim| claim.with_size("32Mi")));
    namespace.apply([stateful_set(&pod("db", NODE_1, &CLAIMS))]);

    wait_for(600, "explain to name the Secret", || {
        cistern::try_cli(&["explain", "encryption/data"])
            .contains("see that Secret encryption/volume-passphrase exists")
    });
    namespace.apply([secret("first-passphrase", "")]);
    let db = namespace.await_pod("db-0");
    db.run(&format!(
        "echo open-marker >/plain/marker; for path in {}; do echo sealed-marker | dd of=$path conv=fsync; done; sync",
        SEALED.join(" ")
    ));
    assert_eq!(found_on_the_disks("open-marker|sealed-marker|first-passphrase"), "open-marker");
    namespace.take_snapshots(&["data"]);

    namespace.apply([secret("second-passphrase", "first-passphrase")]);
    let rotated = ["data snapshot previous", "data volume current", "many volume current", "raw volume current"];
    wait_for_eq(600, "the headers to follow the Secret", &rotated, || needs(namespace));
    assert_markers(&db);
    db.run("echo later >/data/marker; sync");
    namespace.request_size("data", "64Mi");

    namespace.apply([examples::restore_of("data").with_class("sealed-thick").with_size("32Mi")]);
    assert_eq!(namespace.start_pod(pod("reader", NODE_1, &["restored"])).run("cat /restored/marker"), "sealed-marker");
    namespace.await_size("data", "64Mi");
    let said = [cistern::agent_on(NODE_1).logs("cistern"), json!(cistern::volume_records()).to_string()].concat();
    assert!(!said.contains("first-passphrase") && !said.contains("second-passphrase"));
    assert_eq!(namespace.objects(POD).get("db-0")["status"]["containerStatuses"][0]["restartCount"], 0);

    db.run("echo sealed-marker >/data/marker; sync");
    namespace.objects(POD).delete("reader");
    namespace.apply([secret("second-passphrase", "")]);
    NODE_1.power_off();
    NODE_1.power_on();
    lab::start_kube_proxy();
    wait_for(900, "the pod to have its volumes again", || db.try_run("cat /many/marker").is_ok());
    assert_markers(&db);

    namespace.delete_all(&[STATEFUL_SET, POD, CLAIM, SNAPSHOT]);
    leaks::assert_none();
    assert_eq!(NODE_1.run("dmsetup ls --target crypt"), "No devices found");
}

fn secret(current: &str, previous: &str) -> Value {
    let entries = json!({"passphrase": current, "previousPassphrases": previous});
    json!({"apiVersion": "v1", "kind": "Secret", "stringData": entries}).named("volume-passphrase")
}

fn assert_markers(pod: &Pod) {
    let found = pod.run(&format!("for path in {}; do head -c 14 $path; done", SEALED.join(" ")));
    assert_eq!(found, ["sealed-marker"; 3].join("\n"));
}

/// Searches the files that are the guest's two disks for volumes, from outside the guest.
fn found_on_the_disks(pattern: &str) -> String {
    let script = format!("grep -haoE '{pattern}' disks/node-1/{{thick,thin}} | sort -u");
    let output =
        std::process::Command::new("bash").args(["-c", &script]).current_dir(lab::setting("LAB")).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn needs(namespace: Namespace) -> Vec<String> {
    let listed: Value = cistern::try_cli(&["passphrases", "-n", namespace.0, "-o", "json"]).parse().unwrap();
    let describe = |item: &Value| {
        let kind = if item["isSnapshot"] == true { "snapshot" } else { "volume" };
        format!("{} {kind} {}", item["claim"], item["needs"]).replace('"', "")
    };
    sorted(listed["items"].as_array().unwrap().iter().map(describe))
}
