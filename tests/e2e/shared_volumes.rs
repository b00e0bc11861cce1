//! Annotated pods in two namespaces, on two nodes, follow a git repository.

use std::{fs, process::Command};

use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    NODE_1, NODE_2, Namespace, Scenario,
    api::{self, CLAIM, CLUSTER_SHARED_VOLUME, NAMESPACE, POD, RUNTIME, SHARED_VOLUME},
    command, examples,
    lab::{self, Node},
    leaks,
    objects::{Edit, container},
    shares, wait_for_eq, wait_for_output,
};

#[test]
#[ignore = "needs the lab: make e2e"]
fn pods_in_two_namespaces_follow_a_repository() {
    let scenario = Scenario::start();
    // The example allows these two names.
    let [red, blue] = ["red", "blue"].map(|name| scenario.namespace(name));
    shares::prepare_nodes();
    let repository = Repository::serve();
    let first = repository.commit("first");
    scenario.apply([site(&repository.url)]);
    red.apply([scratch()]);
    // The pods come before the data, and must wait for it.
    red.apply([reader(NODE_1).annotated("sharedvolume.sv", "scratch")]);
    blue.apply([reader(NODE_2)]);
    let [red_pod, blue_pod] = [red, blue].map(|namespace| namespace.await_pod("reader"));
    for pod in [&red_pod, &blue_pod] {
        assert_eq!(pod.logs("init"), "first", "the init container read the first commit");
    }
    assert_eq!(phase_and_revision(), ["Ready", &first]);
    let refusal = blue_pod.run("touch /site/new 2>&1 | grep -o 'Read-only.*'");
    assert_eq!(refusal, "Read-only file system", "a volume with a source is read-only");
    red_pod.run("echo mine >/scratch/note");
    assert_eq!(NODE_1.run("cat /srv/nfs/scratch-red/note"), "mine", "scratch is a directory on the external server");

    let second = repository.commit("second");
    for pod in [&red_pod, &blue_pod] {
        wait_for_output(600, "a pod to read the next commit", "second", || pod.try_run("cat /site/page"));
    }
    wait_for_eq(120, "the status to name the next commit", &["Ready", &second], phase_and_revision);

    // A namespace's claim goes with its last pod.
    blue.objects(POD).delete_and_wait("reader");
    blue.objects(CLAIM).await_none(600);
    deletion_waits_for_the_pod_until_forced(red);

    for namespace in [red, blue] {
        api::all(NAMESPACE).delete(namespace.0);
    }
    for kind in [SHARED_VOLUME, CLUSTER_SHARED_VOLUME] {
        api::all(kind).await_none(600);
    }
    leaks::assert_none();
}

fn deletion_waits_for_the_pod_until_forced(red: Namespace) {
    let volumes = api::all(CLUSTER_SHARED_VOLUME);
    volumes.delete("site");
    volumes.await_field("site", "/status/message", "still waiting for these pods to be deleted: red/reader");
    assert_eq!(red.pod("reader").run("cat /site/page"), "second", "the pod still has the volume meanwhile");
    volumes.annotate("site", "cistern.dev/force-delete", "true");
    red.objects(POD).await_none(600);
}

fn phase_and_revision() -> [Value; 2] {
    let site = api::all(CLUSTER_SHARED_VOLUME).get("site");
    ["phase", "lastSyncRevision"].map(|field| site["status"][field].clone())
}

fn site(url: &str) -> Value {
    let [volume] = examples::load("synced-volume");
    volume.with_class("thick").with_spec(json!({
        // The source must override this access mode.
        "storage": {"capacity": "64Mi", "accessMode": "ReadWrite"},
        "syncInterval": "70s",
        "syncTimeout": "69s",
        "source": {"git": {"url": url, "user": null, "passwordFromSecret": null}},
    }))
}

fn scratch() -> Value {
    let [volume, _pod] = examples::load("shared-volume");
    volume.with_spec(json!({
        "storage": {"capacity": "64Mi"},
        "storageClassName": null,
        "nfsServer": {"url": NODE_1.ip(), "path": "/srv/nfs"},
    }))
}

fn reader(node: Node) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod"})
        .named("reader")
        .annotated("sharedvolume.csv", "site")
        .annotated("kubectl.kubernetes.io/default-container", "main")
        .on_node(node)
        .with_spec(json!({
            "initContainers": [container("init", "cat /site/page")],
            "containers": [container("main", "sleep 100000")],
        }))
}

/// A git repository on the host, served as static files until the program ends.
struct Repository {
    directory: TempDir,
    url: String,
}

impl Repository {
    fn serve() -> Self {
        let directory = TempDir::new().unwrap();
        let root = directory.path().join(".git");
        let files = axum::Router::new().fallback(async move |uri: Uri| {
            let path = uri.path().strip_prefix("/site.git/").ok_or(StatusCode::NOT_FOUND)?;
            fs::read(root.join(path)).map_err(|_| StatusCode::NOT_FOUND)
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((lab::setting("HOST_IP"), 0))).unwrap();
        let url = format!("http://{}/site.git", listener.local_addr().unwrap());
        RUNTIME.spawn(axum::serve(listener, files).into_future());
        let repository = Self { directory, url };
        repository.git(&["init"]);
        repository
    }

    fn git(&self, args: &[&str]) -> String {
        let identity = ["-c", "user.name=lab", "-c", "user.email=lab@lab.invalid"];
        command::run(Command::new("git").arg("-C").arg(self.directory.path()).args(identity).args(args))
    }

    /// Commits `text` as the file `page`, and returns the commit's id.
    fn commit(&self, text: &str) -> String {
        fs::write(self.directory.path().join("page"), format!("{text}\n")).unwrap();
        self.git(&["add", "page"]);
        self.git(&["commit", "--message", text]);
        self.git(&["update-server-info"]);
        self.git(&["rev-parse", "HEAD"])
    }
}
