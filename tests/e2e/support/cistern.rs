//! The installation under test: its pods, its records and its command line.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    Namespace, Pod,
    api::{self, CLAIM, LOGICAL_VOLUME, NFS_VOLUME, Objects, POD, items, text},
    command,
    lab::{self, Node},
    sorted,
};

pub const SYSTEM: Namespace = Namespace("cistern-system");

/// Runs the `cistern` program on the host, as the cluster's administrator.
#[track_caller]
pub fn cli(args: &[&str]) -> String {
    let output = command::run(Command::new(lab::setting("CISTERN_BIN")).args(args));
    println!("{output}");
    output
}

/// What a command prints, whether or not it finds a fault.
pub fn try_cli(args: &[&str]) -> String {
    String::from_utf8_lossy(&Command::new(lab::setting("CISTERN_BIN")).args(args).output().unwrap().stdout).into()
}

/// The pods of the component `controller` or `node`.
pub fn pods(component: &str) -> Objects {
    SYSTEM.objects(POD).labelled(&format!("app.kubernetes.io/component={component}"))
}

pub fn agent_on(node: Node) -> Pod {
    let agents = pods("node").list();
    let agent = agents.iter().find(|pod| pod["spec"]["nodeName"] == node.name()).expect("the node has no agent");
    SYSTEM.pod(api::name_of(agent))
}

/// Goes through Helm, whose next upgrade would conflict with a direct change to the Deployment.
pub fn scale_controller(replicas: u32) {
    lab::install_chart(&[&format!("--set=controller.replicas={replicas}")]);
}

pub fn signal_agents(signal: &str) {
    signal_containers(signal, "node", "cistern");
}

pub fn signal_provisioners(signal: &str) {
    signal_containers(signal, "controller", "provisioner");
}

fn signal_containers(signal: &str, component: &str, container: &str) {
    let pods = pods(component).list();
    assert!(!pods.is_empty(), "there is no {component} pod");
    for pod in pods {
        let status = items(&pod["status"]["containerStatuses"]).iter().find(|status| status["name"] == container);
        let id = text(&status.expect(container)["containerID"]).trim_start_matches("containerd://");
        Node::named(text(&pod["spec"]["nodeName"])).run(&format!("ctr -n k8s.io tasks kill --signal {signal} {id}"));
    }
}

/// Checks how the node's agent says that it runs lvm, and that `cistern doctor` finds no fault there.
#[track_caller]
pub fn assert_healthy(node: Node, lvm_mode: &str) {
    let agent = agent_on(node);
    let logs = agent.logs("cistern");
    let line = logs.lines().find(|line| line.contains("on_host=")).expect("the agent logs how it runs lvm");
    assert!(line.contains(lvm_mode), "expected {lvm_mode} in: {line}");
    let flags = format!("--host-lvm --config /etc/cistern/config.yaml --kubelet-dir {}", lab::setting("KUBELET_DIR"));
    let report = agent.run(&format!("cistern doctor {flags}"));
    assert_eq!(report.lines().last(), Some("No fault was found."), "{report}");
}

pub fn volume_records() -> Vec<Value> {
    [api::all(LOGICAL_VOLUME).list(), api::all(NFS_VOLUME).list()].concat()
}

/// `CLAIM STATE` for each volume's record, sorted.
pub fn record_states() -> Vec<String> {
    let describe = |spec: &Value| format!("{} {}", text(&spec["claim"]["name"]), text(&spec["state"]));
    sorted(volume_records().iter().map(|record| describe(&record["spec"])))
}

/// What `record_states` returns if exactly these claims have records, all in one state.
pub fn all_in_state(claims: &[&str], state: &str) -> Vec<String> {
    sorted(claims.iter().map(|claim| format!("{claim} {state}")))
}

/// How many claims have the leak guard's finalizer.
pub fn guarded_claims(namespace: Namespace) -> usize {
    let finalizer = json!("csi.cistern.dev/csi-leak-protection");
    let claims = namespace.objects(CLAIM).list();
    claims.iter().filter(|claim| items(&claim["metadata"]["finalizers"]).contains(&finalizer)).count()
}
