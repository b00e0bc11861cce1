//! What the API server and the webhook let in.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{OWN_SECRET, OWN_SERVICE};
use crate::{
    slow::service::Service,
    support::{
        api::{self, Request},
        binary,
        cluster::{account, take_turn},
        eventually, sh,
    },
};

const WEBHOOK: &str = "cistern-webhook";
const CONFIGURATION: &str = "MutatingWebhookConfiguration";

fn volume(name: &str, more: Value) -> Value {
    let mut spec = json!({"mountPath": format!("/{name}"), "storage": {"capacity": "1Gi"}, "storageClassName": "any"});
    let Value::Object(more) = more else { panic!() };
    spec.as_object_mut().unwrap().extend(more);
    json!({"metadata": {"name": name}, "spec": spec})
}

async fn assert_denied(kind: &str, request: Request, words: &str) {
    let refusal = api::request(kind, request).await.expect_err(words).to_string();
    assert!(refusal.contains(words), "{refusal} does not say {words:?}");
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn the_definitions_refuse_what_cannot_work() {
    let _turn = take_turn().await;
    let (http, secret) = (json!({"http": {"url": "https://a/b"}}), json!({"name": "a", "key": "b"}));
    let foreign = json!({"git": {"url": "u", "privateKeyFromSecret": {"name": "a", "key": "b", "namespace": "other"}}});
    for (more, words) in [
        (json!({"storageClassName": null}), "give storageClassName, or nfsServer"),
        (json!({"mountPath": "site"}), "spec.mountPath"),
        (json!({"mountPath": "/a/.."}), "cannot hold .."),
        (json!({"storage": {"capacity": "lots"}}), "spec.storage.capacity"),
        (json!({"syncInterval": "1m"}), "need a source"),
        (json!({"source": http, "syncInterval": "1d"}), "spec.syncInterval"),
        (json!({"source": http, "syncInterval": "60s", "syncTimeout": "2m"}), "must be below"),
        (json!({"source": {"http": {"url": "u"}, "git": {"url": "u"}}}), "exactly one of git"),
        (json!({"source": {"git": {"url": "u", "password": "p"}}}), "needs a user"),
        (json!({"source": {"git": {"url": "u", "privateKey": "k", "privateKeyFromSecret": secret}}}), "at most one"),
        (json!({"source": {"ssh": {"host": "h", "path": "/", "user": "u"}}}), "exactly one of password"),
        (
            json!({"source": {"s3": {"endpointUrl": "u", "bucketName": "b", "region": "r", "accessKey": "k"}}}),
            "both keys",
        ),
        (json!({"source": foreign}), "own namespace"),
    ] {
        assert_denied("SharedVolume", Request::Create(volume("bad", more)), words).await;
    }
    let unplaced = json!({"source": {"git": {"url": "u", "privateKeyFromSecret": secret}}});
    assert_denied("ClusterSharedVolume", Request::Create(volume("bad", unplaced)), "give the Secret's namespace").await;

    let good =
        json!({"storage": {"capacity": "1Gi", "accessMode": "ReadWrite"}, "source": foreign, "referenceValue": "sv-1"});
    api::create("ClusterSharedVolume", volume("good", good));
    for (spec, words) in [
        (json!({"mountPath": "/other"}), "mountPath cannot change"),
        (json!({"storage": {"capacity": "500Mi"}}), "cannot shrink"),
        (json!({"storage": {"accessMode": "ReadOnly"}}), "accessMode cannot change"),
        (json!({"storageClassName": "other"}), "storageClassName cannot change"),
        (json!({"nfsServer": {"url": "nas"}}), "nfsServer cannot change"),
        (json!({"source": null}), "cannot gain or lose a source"),
    ] {
        assert_denied("ClusterSharedVolume", Request::Patch("good".into(), json!({"spec": spec})), words).await;
    }
}

fn pod(annotations: &Value) -> Request {
    let own = json!([{"name": "own", "mountPath": "/taken/"}]);
    let spec = json!({
        "initContainers": [{"name": "init", "image": "none"}],
        "containers": [{"name": "main", "image": "none", "volumeMounts": own}],
        "volumes": [{"name": "own", "emptyDir": {}}],
    });
    Request::Create(json!({"metadata": {"generateName": "reader-", "annotations": annotations}, "spec": spec}))
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn the_webhook_changes_annotated_pods_and_holds_up_no_others() {
    let (_turn, home) = (take_turn().await, tempfile::tempdir().unwrap());
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
    sh(&format!(
        "helm template {chart} --namespace cistern-system --show-only templates/webhook.yaml | kubectl apply -f -"
    ));
    let loopback = json!({"type": "ExternalName", "externalName": "localhost", "clusterIP": null, "clusterIPs": null});
    api::patch(OWN_SERVICE, WEBHOOK, json!({"spec": loopback}));
    api::create("SharedVolume", volume("a", json!({"storage": {"capacity": "1Gi", "accessMode": "ReadWrite"}})));
    api::create("SharedVolume", volume("taken", json!({})));
    api::create("ClusterSharedVolume", volume("c", json!({"allowedNamespaces": ["default"]})));
    let both = json!({"sharedvolume.sv": " a ,a,", "sharedvolume.csv": "c"});
    eventually("the webhook missed", async || api::request("Pod", pod(&both)).await.is_err()).await;
    for others in [Value::Null, json!({"other": "a"})] {
        api::request("Pod", pod(&others)).await.unwrap();
    }

    let mut command = Command::new(binary("CISTERN_BIN"));
    command
        .args(["webhook", "--namespace", "cistern-system", "--address", "127.0.0.1:9443"])
        .env("KUBECONFIG", account("webhook"));
    let _webhook = Service::start(command, format!("{}/log", home.path().display()));
    eventually("the webhook trusted", async || api::request("Pod", pod(&both)).await.is_ok()).await;
    let made = api::request("Pod", pod(&both)).await.unwrap().unwrap();
    let mounts = |container: &Value| -> Vec<String> {
        let mounts = container["volumeMounts"].as_array().unwrap().iter();
        mounts.map(|mount| format!("{} {}", mount["mountPath"].as_str().unwrap(), mount["readOnly"] == true)).collect()
    };
    assert_eq!(mounts(&made["spec"]["initContainers"][0]), ["/a false", "/c true"]);
    assert_eq!(mounts(&made["spec"]["containers"][0]), ["/taken/ false", "/a false", "/c true"]);
    assert_eq!(api::list(api::CLAIM), [] as [Value; 0]);
    let again = json!({"metadata": {"name": "again", "annotations": both}, "spec": made["spec"]});
    assert_eq!(api::create("Pod", again)["spec"], made["spec"]);
    let uid = api::get("SharedVolume", "a").unwrap()["metadata"]["uid"].clone();
    let backed_up = made["spec"].to_string().replace(uid.as_str().unwrap(), "00000000-0000-4000-8000-000000000000");
    let spec: Value = serde_json::from_str(&backed_up).unwrap();
    let restored = json!({"metadata": {"name": "restored", "annotations": both}, "spec": spec});
    assert_eq!(api::create("Pod", restored)["spec"], made["spec"]);

    for (pods, annotations, words) in [
        ("Pod", json!({"sharedvolume.sv": "missing"}), "default/missing: it does not exist"),
        ("Pod", json!({"sharedvolume.sv": "../a"}), "commas between them"),
        ("Pod", json!({"sharedvolume.sv": "taken"}), "has another volume at /taken"),
        ("kube-public/Pod", json!({"sharedvolume.sv": "a"}), "it does not exist"),
        ("kube-public/Pod", json!({"sharedvolume.csv": "c"}), "do not include kube-public"),
    ] {
        assert_denied(pods, pod(&annotations), words).await;
    }

    let certificates = || -> Value {
        let stored = api::get(OWN_SECRET, WEBHOOK).unwrap()["data"]["certificates1.json"].clone();
        serde_json::from_slice(&BASE64_STANDARD.decode(stored.as_str().unwrap()).unwrap()).unwrap()
    };
    let mut aged = certificates();
    aged["next"]["madeAt"] = (aged["next"]["madeAt"].as_i64().unwrap() - 91 * 86_400).into();
    api::patch(OWN_SECRET, WEBHOOK, json!({"stringData": {"certificates1.json": aged.to_string()}}));
    api::patch(CONFIGURATION, WEBHOOK, json!({"metadata": {"labels": {"look": "again"}}}));
    eventually("the next certificate served", async || {
        sh("openssl s_client -connect 127.0.0.1:9443 </dev/null 2>/dev/null | openssl x509")
            == aged["next"]["certificate"].as_str().unwrap().trim()
    })
    .await;
    api::request("Pod", pod(&both)).await.unwrap();
}
