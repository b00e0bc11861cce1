//! A scenario's setup and teardown.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::{
    Namespace,
    api::{self, Kind, NAMESPACE, SERVICE_ACCOUNT},
    command::kubectl,
    lab, leaks, wait_for,
};

/// Marks the namespaces that scenarios create.
const LABEL: &str = "e2e.cistern.dev/scenario";

/// Owns a scenario's namespaces and other cluster-scoped objects, and deletes them when dropped.
/// After a failure the objects stay for inspection, and the cluster's state is printed.
pub struct Scenario {
    owned: RefCell<Vec<Value>>,
}

impl Scenario {
    /// Returns once every node has power and the cluster has no volume, whichever scenario ran before.
    pub fn start() -> Self {
        api::all(NAMESPACE).labelled(LABEL).delete_all();
        let scenario = Self { owned: RefCell::default() };
        for node in lab::nodes() {
            node.power_on();
        }
        leaks::await_no_volume_objects();
        scenario
    }

    pub fn namespace(&self, name: &'static str) -> Namespace {
        wait_for(600, "the namespace's name to be free", || api::all(NAMESPACE).find(name).is_null());
        let metadata = json!({"name": name, "labels": {LABEL: "true"}});
        self.apply([json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]);
        let namespace = Namespace(name);
        // The API server rejects pods until then.
        wait_for(60, "the default service account", || !namespace.objects(SERVICE_ACCOUNT).find("default").is_null());
        namespace
    }

    /// Applies cluster-scoped objects.
    #[track_caller]
    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            api::all(Kind::of(&object)).apply(&object);
            self.owned.borrow_mut().push(object);
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return describe_cluster();
        }
        for object in self.owned.take() {
            api::all(Kind::of(&object)).delete_if_exists(api::name_of(&object));
        }
    }
}

fn describe_cluster() {
    for (args, last_lines) in [
        ("get pods,pvc,pv,volumesnapshots,cistern -A -o wide", usize::MAX),
        ("get events -A --field-selector reason!=MissingClusterDNS --sort-by .lastTimestamp", 40),
        ("-n cistern-system logs -l app.kubernetes.io/name=cistern --all-containers --prefix --tail 15", usize::MAX),
        ("-n cistern-system logs -l cistern.dev/share --prefix --tail 30", usize::MAX),
    ] {
        // A second panic would abort the program.
        let Ok(output) = kubectl(args.split(' ')).output() else { continue };
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let lines: Vec<_> = text.lines().collect();
        eprintln!("$ kubectl {args}\n{}", lines[lines.len().saturating_sub(last_lines)..].join("\n"));
    }
}
