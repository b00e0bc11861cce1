//! The life of a shared volume.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{OWN_CLAIM, OWN_POD, OWN_SECRET, OWN_SERVICE, OWN_SET, await_no_share_object, labelled, run_pod, start};
use crate::{
    slow::service::Service,
    support::{
        Driver,
        api::{self, CLAIM, VOLUME},
        binary,
        cluster::Claim,
        eventually,
        pods::{await_expulsion, remove_stubborn_pod, stubborn_pod},
        sh,
    },
};

const KIND: &str = "SharedVolume";

fn declare(name: &str, more: &Value) -> String {
    let mut spec = json!({"mountPath": "/site", "storage": {"capacity": "16Mi"}, "storageClassName": "at-once"});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    format!(
        "sv-{}",
        api::create(KIND, json!({"metadata": {"name": name}, "spec": spec}))["metadata"]["uid"].as_str().unwrap()
    )
}

fn status(name: &str) -> Value {
    api::get(KIND, name).unwrap()["status"].clone()
}

async fn await_status(name: &str, field: &str, words: &str) {
    eventually(words, async || status(name)[field].as_str().is_some_and(|text| text.contains(words))).await;
}

/// A pod as the webhook leaves it.
fn consume(pods: &str, key: &str) {
    let volumes = json!([{"name": "site", "persistentVolumeClaim": {"claimName": format!("cistern-{key}")}}]);
    let metadata = json!({"name": "reader", "labels": {"cistern.dev/shared-volumes": "true"}});
    api::create(
        pods,
        json!({"metadata": metadata, "spec": {"volumes": volumes, "containers": [{"name": "main", "image": "none"}]}}),
    );
}

/// Gives one page, to the user `me` with the password `sesame`.
fn serve_page() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/page", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: String =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let code = if head.contains(&BASE64_STANDARD.encode("me:sesame")) { "200 OK" } else { "401 Unauthorized" };
            let _ = write!(stream, "HTTP/1.1 {code}\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello");
        }
    });
    url
}

/// Runs the sync pod's own command on this machine, once that pod is made for a source that holds `password`.
async fn run_sync(home: &Driver, key: &str, password: &str) -> Service {
    let (name, mut source, mut pod) = (format!("{key}-sync"), String::new(), Value::Null);
    eventually("the sync's pod", async || {
        let secret = api::get(OWN_SECRET, &name).unwrap_or_default();
        source =
            String::from_utf8(BASE64_STANDARD.decode(secret["data"]["source"].as_str().unwrap_or_default()).unwrap())
                .unwrap();
        pod = api::get(OWN_POD, &format!("{name}-0")).unwrap_or_default();
        source.contains(password)
            && pod["metadata"]["annotations"]["cistern.dev/source-version"] == secret["metadata"]["resourceVersion"]
    })
    .await;
    assert!(!pod.to_string().contains(password) && pod["spec"]["automountServiceAccountToken"] == false, "{pod}");
    std::fs::write(home.path("source"), source).unwrap();
    let here = |word: &Value| {
        word.as_str().unwrap().replace("/etc/cistern", &home.home).replace("/volume", &home.path("volume"))
    };
    let mut command = Command::new(binary("CISTERN_BIN"));
    command.args(pod["spec"]["containers"][0]["command"].as_array().unwrap()[1..].iter().map(here));
    run_pod(&format!("{name}-0")).await;
    Service::start(command, home.path("sync"))
}

fn provision_at_once(controller: &Driver) -> Service {
    api::create(
        "StorageClass",
        json!({"metadata": {"name": "at-once"}, "provisioner": "csi.cistern.dev", "allowVolumeExpansion": true}),
    );
    Service::provisioner(controller, true)
}

async fn serve(provisioner: &mut Service, name: &str, key: &str) {
    run_pod(&format!("{key}-0")).await;
    eventually("it served", async || {
        provisioner.revive();
        ["Preparing", "Ready"].contains(&status(name)["phase"].as_str().unwrap_or_default())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn pods_get_their_claim_only_once_the_data_is_there_and_deletion_waits_for_them() {
    let (mut cluster, _kubernetes) = start().await;
    let mut provisioner = provision_at_once(&cluster.controller);
    let http = json!({"url": serve_page(), "user": "me", "passwordFromSecret": {"name": "login", "key": "word"}});
    let key = declare("site", &json!({"source": {"http": http}, "syncInterval": "2s"}));
    consume("Pod", &key);
    consume("kube-public/Pod", &key);
    serve(&mut provisioner, "site", &key).await;
    await_status("site", "lastSyncError", "Secret default/login does not exist").await;

    api::create("Secret", json!({"metadata": {"name": "login"}, "stringData": {"word": "barley"}}));
    let sync = run_sync(&cluster.controller, &key, "barley").await;
    await_status("site", "lastSyncError", "401").await;
    assert_eq!((status("site")["phase"].as_str(), labelled(CLAIM).len()), (Some("Preparing"), 0));

    api::patch("Secret", "login", json!({"stringData": {"word": "sesame\n"}}));
    eventually("the new password", async || {
        let source = BASE64_STANDARD.decode(labelled(OWN_SECRET)[0]["data"]["source"].as_str().unwrap()).unwrap();
        String::from_utf8(source).unwrap().contains("sesame")
    })
    .await;
    drop(sync);
    let sync = run_sync(&cluster.controller, &key, "sesame").await;
    await_status("site", "phase", "Ready").await;
    assert_eq!(status("site")["lastSyncRevision"], format!("sha256:{}", sh("printf hello | sha256sum | cut -c-64")));
    eventually("the claim bound", async || labelled(CLAIM).iter().any(|claim| claim["status"]["phase"] == "Bound"))
        .await;
    assert_eq!(api::get(VOLUME, &format!("{key}.in.default")).unwrap()["spec"]["mountOptions"][2], "ro");
    assert_eq!(api::get(VOLUME, &format!("{key}.in.kube-public")), None);

    cluster.controller.stop().await;
    let before = status("site")["lastSyncTime"].clone();
    cluster.controller.run().await;
    eventually("a sync under the next leader", async || status("site")["lastSyncTime"] != before).await;
    drop(sync);

    api::delete(KIND, "site");
    await_status("site", "message", "these pods to be deleted: default/reader").await;
    assert_eq!(labelled(OWN_SET).iter().map(api::name_of).collect::<Vec<_>>(), [&key]);
    api::patch(KIND, "site", json!({"metadata": {"annotations": {"cistern.dev/force-delete": "true"}}}));
    eventually("it gone", async || {
        provisioner.revive();
        api::get(KIND, "site").is_none()
    })
    .await;
    assert!(api::get("Pod", "reader").is_none() && api::get("kube-public/Pod", "reader").is_some());
    assert_eq!(api::list(VOLUME), [] as [Value; 0]);
    await_no_share_object().await;
    cluster.node.assert_clean();
    api::erase("kube-public/Pod", "reader");
    api::erase("Secret", "login");
}

/// Creates an object as a backup tool does: with its labels, annotations and finalizers, a new UID and no status.
fn restore(kind: &str, saved: &Value) -> Value {
    let mut object = json!({"spec": saved["spec"]});
    for field in ["name", "labels", "annotations", "finalizers"] {
        object["metadata"][field] = saved["metadata"][field].clone();
    }
    api::create(kind, object)
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_restored_volume_finds_its_data_or_waits_and_no_other_can_take_it() {
    let (mut cluster, _kubernetes) = start().await;
    let mut provisioner = provision_at_once(&cluster.controller);
    let key = declare("site", &json!({}));
    serve(&mut provisioner, "site", &key).await;
    let data = status("site")["persistentVolumeName"].clone();
    let (saved, claim) = (api::get(KIND, "site").unwrap(), api::get(OWN_CLAIM, &key).unwrap());
    let is_claim_intact = || {
        let now = api::get(OWN_CLAIM, &key).unwrap_or_default();
        now["metadata"]["uid"] == claim["metadata"]["uid"] && now["metadata"]["deletionTimestamp"].is_null()
    };

    // A restore brings the claim before the volume.
    cluster.controller.stop().await;
    api::erase(KIND, "site");
    cluster.controller.run().await;
    eventually("the claim reported", async || {
        assert!(is_claim_intact());
        Claim::from(&claim).events().contains("SharedVolumeMissing")
    })
    .await;
    restore("kube-public/SharedVolume", &saved);
    eventually("the other namespace's copy to wait", async || {
        let status = &api::get("kube-public/SharedVolume", "site").unwrap()["status"];
        status["phase"] == "Pending" && status["message"].to_string().contains(&format!("claim cistern-system/{key}"))
    })
    .await;
    let uid = format!("sv-{}", restore(KIND, &saved)["metadata"]["uid"].as_str().unwrap());
    await_status("site", "phase", "Ready").await;
    assert_eq!(status("site")["persistentVolumeName"], data);
    consume("Pod", &uid);
    eventually("the pod's claim", async || api::get(CLAIM, &format!("cistern-{uid}")).is_some()).await;
    assert!(labelled(CLAIM)[0]["spec"]["volumeName"].as_str().unwrap().starts_with(&format!("{key}.")));
    api::erase("Pod", "reader");
    api::delete("kube-public/SharedVolume", "site");
    eventually("the copy gone", async || api::get("kube-public/SharedVolume", "site").is_none()).await;

    // Paused, the controller sees only that the volume has gone, and never that it was being deleted.
    cluster.controller.signal(Signal::SIGSTOP);
    api::erase(KIND, "site");
    cluster.controller.signal(Signal::SIGCONT);
    eventually("the server stopped", async || labelled(OWN_SERVICE).is_empty()).await;

    // In a backup of an earlier release, neither side names the other.
    let owner = |name: Value| json!({"metadata": {"annotations": {"csi.cistern.dev/shared-volume": name}}});
    api::patch(OWN_CLAIM, &key, owner(Value::Null));
    api::patch(VOLUME, data.as_str().unwrap(), owner(Value::Null));
    let mut unmarked = saved.clone();
    unmarked["metadata"]["annotations"] = Value::Null;
    restore(KIND, &unmarked);
    await_status("site", "message", "csi.cistern.dev/shared-volume=default/site").await;
    api::patch(OWN_CLAIM, &key, owner("default/site".into()));
    serve(&mut provisioner, "site", &key).await;
    assert!(is_claim_intact() && status("site")["persistentVolumeName"] == data && labelled(OWN_CLAIM).len() == 1);

    api::delete(KIND, "site");
    eventually("it gone", async || {
        provisioner.revive();
        api::get(KIND, "site").is_none()
    })
    .await;
    await_no_share_object().await;
    cluster.node.assert_clean();
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_namespace_that_is_no_longer_allowed_loses_its_pods_whatever_they_ask_for() {
    const CLUSTER_KIND: &str = "ClusterSharedVolume";
    let (cluster, _kubernetes) = start().await;
    let mut provisioner = provision_at_once(&cluster.controller);
    let spec = json!({"mountPath": "/site", "storage": {"capacity": "16Mi"}, "storageClassName": "at-once"});
    let made = api::create(CLUSTER_KIND, json!({"metadata": {"name": "site"}, "spec": spec}));
    let key = format!("sv-{}", made["metadata"]["uid"].as_str().unwrap());
    let claim = format!("cistern-{key}");
    for namespace in ["default", "kube-public"] {
        let labels = json!({"cistern.dev/shared-volumes": "true"});
        stubborn_pod(namespace, &cluster.node.name, &claim, &labels);
    }
    run_pod(&format!("{key}-0")).await;
    eventually("both claims bound", async || {
        provisioner.revive();
        labelled(VOLUME).iter().filter(|volume| volume["status"]["phase"] == "Bound").count() == 3
    })
    .await;

    let allow = |list: Value| api::patch(CLUSTER_KIND, "site", json!({"spec": {"allowedNamespaces": list}}));
    let withdrawn_at = |namespace: &str| {
        api::get(VOLUME, &format!("{key}.in.{namespace}")).unwrap()["metadata"]["annotations"]["cistern.dev/withdrawn-at"].clone()
    };
    allow(json!(["default"]));
    await_expulsion("kube-public").await;
    eventually("the nodes told", async || withdrawn_at("kube-public").is_string()).await;
    assert!(
        api::get("kube-public/PersistentVolumeClaim", &claim).unwrap()["metadata"]["deletionTimestamp"].is_string()
    );
    assert!(api::get("Pod", "stubborn").unwrap()["metadata"]["deletionTimestamp"].is_null());
    assert!(withdrawn_at("default").is_null());
    allow(Value::Null);
    eventually("the right given back", async || withdrawn_at("kube-public").is_null()).await;

    api::patch(CLUSTER_KIND, "site", json!({"metadata": {"annotations": {"cistern.dev/force-delete": "true"}}}));
    api::delete(CLUSTER_KIND, "site");
    await_expulsion("default").await;
    ["default", "kube-public"].into_iter().for_each(remove_stubborn_pod);
    eventually("it gone", async || {
        provisioner.revive();
        api::get(CLUSTER_KIND, "site").is_none()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn the_data_outlives_cisterns_namespace_and_the_definition() {
    let (mut cluster, _kubernetes) = start().await;
    let mut provisioner = provision_at_once(&cluster.controller);
    let key = declare("kept", &json!({"storage": {"capacity": "16Mi", "accessMode": "ReadWrite"}}));
    serve(&mut provisioner, "kept", &key).await;
    let (before, stored) = (status("kept"), cluster.node.stored());

    eventually("the guard to let go", async || {
        !api::get(OWN_CLAIM, &key).unwrap()["metadata"]["finalizers"].to_string().contains("cistern")
    })
    .await;
    cluster.controller.stop().await;
    for kind in [OWN_SET, OWN_SERVICE, OWN_CLAIM] {
        api::delete(kind, &key);
    }
    let data = || api::get(VOLUME, before["persistentVolumeName"].as_str().unwrap()).unwrap();
    eventually("its PV released", async || data()["status"]["phase"] == "Released" && labelled(OWN_POD).is_empty())
        .await;
    cluster.controller.run().await;
    eventually("its PV bound again", async || data()["status"]["phase"] == "Bound").await;
    assert_eq!(api::get(OWN_SERVICE, &key).unwrap()["spec"]["clusterIP"], before["nfsServerAddress"]);
    serve(&mut provisioner, "kept", &key).await;
    api::patch(KIND, "kept", json!({"spec": {"storage": {"capacity": "32Mi"}}}));
    eventually("more asked for", async || {
        labelled(OWN_CLAIM)[0]["spec"]["resources"]["requests"]["storage"] == "33554432"
    })
    .await;

    for (name, server, words) in [
        ("image", json!({"image": "theirs"}), "sharedVolumes.serverImages"),
        ("server", json!({"url": "127.0.0.1", "path": "/other"}), "sharedVolumes.externalServers"),
    ] {
        declare(name, &json!({"nfsServer": server}));
        await_status(name, "message", words).await;
        assert_eq!((status(name)["phase"].as_str(), labelled(OWN_SET).len()), (Some("Error"), 1));
    }

    sh("kubectl delete crd sharedvolumes.cistern.dev --timeout 2m");
    sh(&format!(
        "{} crds | kubectl apply -f - && kubectl wait --for condition=Established crd --all",
        binary("CISTERN_BIN")
    ));
    assert_eq!((labelled(OWN_SET).len(), labelled(OWN_SERVICE).len(), labelled(OWN_CLAIM).len()), (0, 0, 0));
    assert_eq!(data()["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(cluster.node.stored(), stored);
}

mod long {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn its_data_counts_against_the_allowance_of_its_own_namespace() {
        let (cluster, _kubernetes) = start().await;
        let quota = json!({"metadata": {"name": "all"}, "spec": {"hard": {"cistern.dev/storage": "20Mi"}}});
        api::create("default/ResourceQuota", quota);
        let mut provisioner = provision_at_once(&cluster.controller);
        serve(&mut provisioner, "first", &declare("first", &json!({}))).await;
        declare("second", &json!({}));
        eventually("the refusal", async || {
            provisioner.revive();
            json!(api::list("cistern-system/Event")).to_string().contains("namespace default has an allowance of 20Mi")
        })
        .await;
        assert_eq!(api::list("LogicalVolume").len(), 1);
    }
}
