//! The calls that Velero makes to the API server, replayed against the real binder, provisioner and snapshotter.

use serde_json::{Value, json};

use super::cluster::{Site, snapshot};
use crate::{
    slow::snapshotter::create_snapshot_class,
    support::{
        api::{self, CLAIM},
        bucket::Bucket,
        cluster::{Claim, assert_says, records_of},
        eventually, sh,
    },
};

const CONTENT: &str = "VolumeSnapshotContent";

/// Velero brings a snapshot back as a retained content that has only its handle.
fn restore_snapshot(name: &str, handle: &Value, annotations: &Value) -> Value {
    let spec = json!({
        "driver": "csi.cistern.dev", "deletionPolicy": "Retain", "source": {"snapshotHandle": handle},
        "sourceVolumeMode": "Filesystem", "volumeSnapshotRef": {"namespace": "default", "name": name},
    });
    api::create(CONTENT, json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}));
    api::create(
        "VolumeSnapshot",
        json!({"metadata": {"name": name}, "spec": {"source": {"volumeSnapshotContentName": name}}}),
    );
    json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name})
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_backup_and_its_restores_work_as_velero_does_them() {
    let site = Site::start(&Bucket::new()).await;
    let node = &site.cluster.node;
    create_snapshot_class("velero", &json!({}));
    site.filled(Claim::manifest("origin"), 1).await.unmount(node).await;
    let mut claim = Claim::manifest("db");
    claim["metadata"]["annotations"] =
        json!({"cistern.dev/cloneFromPVC": "origin", "cistern.dev/snapshotReserve": "10"});
    let source = site.bind("default", claim.clone()).await;

    // The backup keeps the snapshot, and none of the objects that lead to it.
    let content = snapshot("velero-db", "db", "velero").await;
    let (name, handle) = (api::name_of(&content), &content["status"]["snapshotHandle"]);
    let kept =
        json!({"metadata": {"labels": {"velero.io/backup-name": "nightly"}}, "spec": {"deletionPolicy": "Retain"}});
    api::patch(CONTENT, name, kept);
    eventually("the snapshot retained", async || api::list("LogicalSnapshot")[0]["status"]["tenure"]["retain"] == true)
        .await;
    sh(&format!("kubectl delete volumesnapshot/velero-db volumesnapshotcontent/{name} --timeout 1m"));
    assert_says("orphans", true, &["No orphans"]);
    for object in records_of(node).iter().chain(&api::list("NodePools")) {
        assert_eq!(object["metadata"]["labels"]["velero.io/exclude-from-backup"], "true");
    }

    // The restored claim has its old annotations, and its origin has gone.
    sh("kubectl delete pvc origin db --timeout 1m");
    claim["metadata"]["labels"] = json!({"velero.io/backup-name": "nightly", "velero.io/restore-name": "first"});
    claim["spec"]["dataSource"] = restore_snapshot("restored", handle, &json!({}));
    let restored = site.bind("default", claim).await;
    assert_ne!(restored.id, source.id);
    restored.assert_intact(node).await;
    assert_eq!(restored.record().unwrap()["spec"]["settings"]["snapshotReserve"], 10);
    assert!(Claim::from(&api::get(CLAIM, "db").unwrap()).events().contains("do not apply: cistern.dev/cloneFromPVC"));

    // The block mover reads a filesystem's snapshot as a device.
    let (mut raw, allowed) =
        (Claim::manifest("raw"), json!({"snapshot.storage.kubernetes.io/allow-volume-mode-change": "true"}));
    raw["spec"]["volumeMode"] = "Block".into();
    raw["spec"]["dataSource"] = restore_snapshot("exposed", handle, &allowed);
    let raw = site.bind("default", raw).await;
    assert_eq!(sh(&format!("blkid -po value -s TYPE {}", node.raw(&raw.id))), "ext4");

    // The data mover fills a claim of its own, whose volume is then bound to the restored claim.
    sh(r#"kubectl apply -f - <<<'{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "datadownloads.velero.io"},
            "spec": {"group": "velero.io", "scope": "Namespaced", "names": {"kind": "DataDownload", "plural": "datadownloads"},
              "versions": [{"name": "v2alpha1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}'
          kubectl wait --for condition=Established crd/datadownloads.velero.io"#);
    Claim::annotated("default", "moved", "snapshotReserve=20 importOriginalName=gone");
    let spec = json!({"targetVolume": {"namespace": "default", "pvc": "moved"}});
    let download = api::create("kube-public/DataDownload", json!({"metadata": {"name": "download"}, "spec": spec}));
    let mut own = Claim::manifest("download");
    own["metadata"]["ownerReferences"] = json!([{"apiVersion": "velero.io/v2alpha1", "kind": "DataDownload", "name": "download", "uid": download["metadata"]["uid"]}]);
    assert_eq!(site.bind("kube-public", own).await.record().unwrap()["spec"]["settings"]["snapshotReserve"], 20);

    // A backup of an earlier release has the records, which come back without their status.
    let mut record = restored.record().unwrap();
    restored.lose_record();
    record["metadata"] = json!({"name": record["metadata"]["name"], "labels": record["metadata"]["labels"]});
    record.as_object_mut().unwrap().remove("status");
    api::create("LogicalVolume", record);
    assert_says("volumes", true, &["has no status", "cistern recover"]);
    assert_says("recover --dry-run", true, &["without its status", "Nothing was changed"]);
    assert_says("recover", true, &["without its status", "1 recovered"]);
    restored.assert_intact(node).await;
    sh("kubectl delete crd datadownloads.velero.io");
    site.end();
}
