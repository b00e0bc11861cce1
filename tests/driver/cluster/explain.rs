//! `cistern explain`, and the listing commands in a cluster.

use serde_json::{Value, json};

use crate::support::{
    api::{self, CLAIM},
    cluster::{CLASS, Claim, Cluster, assert_says, cistern},
    eventually,
};

fn claim_of_class(name: &str, parameters: &Value, size: &str) -> Claim {
    api::create(
        "StorageClass",
        json!({"metadata": {"name": name}, "provisioner": "csi.cistern.dev", "parameters": parameters}),
    );
    let mut manifest = Claim::manifest(name);
    (manifest["spec"]["storageClassName"], manifest["spec"]["resources"]["requests"]["storage"]) =
        (name.into(), size.into());
    Claim::from(&api::create(CLAIM, manifest))
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn it_names_the_cause_and_the_fix() {
    let mut cluster = Cluster::start().await;
    let node = cluster.node.name.clone();
    for (name, parameters, size, phrases) in [
        ("large", json!({}), "1Gi", [&format!("no node has room for 1Gi: {node} has 256Mi"), "ask for less"]),
        ("unknown", json!({"pool": "mian"}), "16Mi", ["no node has a pool mian", "or name main in the class"]),
        (
            "misspelt",
            json!({"pol": "main"}),
            "16Mi",
            ["the nearest known key is \"pool\"", "delete it and make it again"],
        ),
    ] {
        claim_of_class(name, &parameters, size);
        assert_says(&format!("explain {name}"), false, &[phrases[0], phrases[1], "1 fault was found"]);
    }
    assert_says("explain large -n kube-public", false, &["claim kube-public/large: it does not exist"]);
    let waiting = Claim::create("waiting");
    assert_says("explain waiting", true, &[&format!("ok    class {CLASS}"), "only once a pod has the claim"]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "waiting"}}]);
    let spec = json!({"containers": [{"name": "main", "image": "none"}], "volumes": volumes});
    api::create("Pod", json!({"metadata": {"name": "early"}, "spec": spec}));
    let refusal = json!({"type": "PodScheduled", "status": "False", "message": "did not have enough free storage"});
    api::patch_status("Pod", "early", json!({"conditions": [refusal]}));
    assert_says("explain waiting", false, &["it is not scheduled", "up to a minute late"]);

    let held = Claim::create("held");
    let volume = cluster.bound_volume(&held).await;
    volume.await_state("Kept").await;
    assert_says("explain default/held", true, &[&format!("it is Ready, in pool main on node {node}"), "No fault"]);
    let listed =
        assert_says("volumes -A -o wide", true, &["NAMESPACE", "default", "held", &node, "16Mi", "Ready", &volume.id]);
    assert_eq!(listed.lines().count(), 2);
    assert_says("volumes -n kube-public", true, &["None found in namespace kube-public"]);
    assert_says("--context lab pools", true, &[&node, "main (default)", "256Mi", "240Mi"]);
    assert_says("pools --context other", false, &["other"]);

    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "held"}}]);
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}], "volumes": volumes});
    api::create("Pod", json!({"metadata": {"name": "holder"}, "spec": spec}));
    held.patch(json!({"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}}));
    held.delete();
    assert_says("explain held", false, &["its deletion waits for the pods that have it: holder", "delete pod holder"]);

    cluster.node.kill().await;
    let (mut controller, request) = (cluster.controller.controller(), Cluster::request(&cluster.node, &waiting, 16));
    tokio::spawn(async move { controller.create_volume(request).await });
    eventually("its record", async || api::list("LogicalVolume").len() == 2).await;
    assert_says(
        "explain waiting",
        false,
        &[&format!("the agent on node {node} does not answer"), "DaemonSet cistern-node"],
    );
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn it_names_what_a_claim_refers_to_and_the_cluster_lacks() {
    let _cluster = Cluster::start().await;
    let of_snapshot = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "monday"});
    for (name, field, value, phrases) in [
        (
            "classless",
            "storageClassName",
            json!("fsat"),
            ["class fsat: it does not exist", "kubectl get storageclasses"],
        ),
        (
            "clone",
            "dataSource",
            json!({"kind": CLAIM, "name": "dtaa"}),
            ["source claim dtaa: it does not exist", "correct dataSource"],
        ),
        (
            "second",
            "dataSource",
            json!({"kind": CLAIM, "name": "clone"}),
            ["source claim clone: it has no volume yet", "explain clone"],
        ),
        ("restore", "dataSource", of_snapshot, ["the cluster has no snapshot CRDs", "external-snapshotter"]),
        (
            "limited",
            "volumeAttributesClassName",
            json!("slwo"),
            ["attributes class slwo: it does not exist", "make it"],
        ),
    ] {
        let mut manifest = Claim::manifest(name);
        manifest["spec"][field] = value;
        api::create(CLAIM, manifest);
        assert_says(&format!("explain {name}"), false, &phrases);
    }
    assert_says("explain monday", false, &["nor does a snapshot", "the cluster has no snapshot CRDs"]);
    assert!(
        cistern("doctor").1.contains("note  snapshots: the cluster has no snapshot CRDs, so it lacks VolumeSnapshots")
    );

    // The provisioner's words, when it may not read the Secret that a class names.
    let message = r#"failed to provision volume with StorageClass "a": error getting secret mount-options in namespace default: forbidden"#;
    let uid = &claim_of_class("secretive", &json!({}), "16Mi").object().unwrap()["metadata"]["uid"];
    let about = json!({"kind": CLAIM, "namespace": "default", "name": "secretive", "uid": uid});
    api::create(
        "Event",
        json!({"metadata": {"generateName": "a"}, "involvedObject": about, "type": "Warning", "reason": "ProvisioningFailed", "message": message}),
    );
    assert_says("explain secretive", false, &["secret mount-options", "only an encrypted volume needs a Secret"]);

    let name = "exportpolicies.cistern.dev";
    let mut definition = api::get("CustomResourceDefinition", name).unwrap();
    api::delete("CustomResourceDefinition", name);
    eventually("the CRD's absence", async || {
        cistern("explain clone").1.contains("the cluster lacks the CRDs exportpolicies")
    })
    .await;
    eventually("the CRD to go", async || api::get("CustomResourceDefinition", name).is_none()).await;
    definition["metadata"] = json!({"name": name});
    api::create("CustomResourceDefinition", definition);
    eventually("the CRD's return", async || cistern("explain clone").1.contains("source claim")).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn it_shows_a_failing_sync() {
    let _cluster = Cluster::start().await;
    api::create(
        "SharedVolume",
        json!({"metadata": {"name": "site"}, "spec": {"mountPath": "/site", "storageClassName": CLASS, "storage": {"capacity": "16Mi"}}}),
    );
    let status = json!({"phase": "Ready", "lastSyncError": "cannot fetch it: 404", "lastSyncSuccessTime": "2026-01-02T03:04:05Z"});
    api::patch_status("SharedVolume", "site", status);
    assert_says(
        "explain site",
        false,
        &["its sync fails: cannot fetch it: 404", "pods see what was synced at 2026-01-02"],
    );
    assert_says("shares", true, &["site", "its sync fails"]);
    let condition = json!({"type": "Synced", "status": "True", "reason": "CleanUpFailed", "message": "cannot remove the old tree", "lastTransitionTime": "2026-01-02T03:04:05Z"});
    api::patch_status("SharedVolume", "site", json!({"lastSyncError": null, "conditions": [condition]}));
    assert_says("explain site", true, &["note  shared volume site: cannot remove the old tree", "syncs go on"]);
}

mod guest {
    use super::*;
    use crate::support::{Backend, Relay};

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn it_names_an_nfs_server_that_has_stopped_answering() {
        // With version 4, the kernel would use a connection that it has already, and not the relay.
        let (cluster, relay) = (Cluster::on(Backend::Nfs3).await, Relay::start(12061).await);
        let mut volume = cluster.bound_volume(&Claim::create("data")).await;
        volume.capability = cluster.node.capability(&[&relay.option, "noac"]);
        volume.mount(&cluster.node).await;
        relay.go_silent();
        volume.stats(&cluster.node).await.unwrap();
        let reported = async || api::get("NodePools", &cluster.node.name).unwrap()["spec"]["ailments"].is_object();
        eventually("the report", reported).await;
        assert_says("explain data", false, &["the NFS mount is unreachable", "check that NFS server 127.0.0.1 is up"]);
        relay.resume();
        volume.unmount(&cluster.node).await;
    }
}
