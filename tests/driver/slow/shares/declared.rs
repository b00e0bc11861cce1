//! The life of a shared volume.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{OWN_CLAIM, OWN_POD, OWN_SECRET, OWN_SERVICE, OWN_SET, await_no_share_object, labelled, run_pod, start};
use crate::{
    slow::service::Service,
    support::{
        Driver,
        api::{self, CLAIM, VOLUME},
        binary, eventually, sh,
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
