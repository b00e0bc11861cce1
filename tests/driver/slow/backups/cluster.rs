//! Backups through VolumeSnapshots, with the real binder, provisioner and snapshotter.

use serde_json::{Value, json};

use crate::{
    slow::{
        service::Service,
        snapshotter::{Definitions, SOURCE_FINALIZER, create_snapshot_class, start_controller, start_sidecar},
    },
    support::{
        Driver, Volume,
        api::{self, CLAIM, VOLUME},
        bucket::{Bucket, PASSWORD, TARGET},
        cluster::{Claim, Cluster, assert_says, cistern, is_killed_after, prepare_controller, prepare_node},
        csi, eventually, examples, filesystem, http_get, sh,
    },
};

const METRICS: &str = "127.0.0.1:9821";

/// A cluster that has the snapshot CRDs, and the bucket as its target.
pub struct Site {
    _programs: [Service; 4],
    pub cluster: Cluster,
    definitions: Definitions,
}

impl Site {
    pub async fn start(bucket: &Bucket) -> Self {
        let (node, mut controller) = (prepare_node(), prepare_controller());
        bucket.give_to(&node, "");
        controller.args.extend([format!("--config={}", node.path("config")), format!("--metrics-address={METRICS}")]);
        let cluster = Cluster::of(node, controller).await;
        let (definitions, home) = (Definitions::install(), &cluster.controller);
        create_snapshot_class("backup", &json!({"deletionPolicy": "Retain", "parameters": {"backupTarget": TARGET}}));
        let programs = [
            Service::controller_manager(home),
            Service::lone_provisioner(home),
            start_controller(home),
            start_sidecar(home),
        ];
        Self { _programs: programs, cluster, definitions }
    }

    /// Creates the claim as if the scheduler had chosen the node, and waits until it is bound.
    pub async fn bind(&self, namespace: &str, mut claim: Value) -> Volume {
        claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] = self.cluster.node.name.clone().into();
        let claim = Claim::from(&api::create(&format!("{namespace}/{CLAIM}"), claim));
        eventually("the claim bound", async || claim.object().unwrap()["status"]["phase"] == "Bound").await;
        volume_of(&self.cluster.node, namespace, &claim.name).await
    }

    pub async fn filled(&self, claim: Value, seed: u8) -> Volume {
        let volume = self.bind("default", claim).await;
        volume.mount(&self.cluster.node).await;
        volume.write_canary(seed).unwrap();
        volume
    }

    pub fn end(self) {
        self.definitions.remove();
    }
}

pub async fn volume_of(node: &Driver, namespace: &str, claim: &str) -> Volume {
    let name = api::get(&format!("{namespace}/{CLAIM}"), claim).unwrap()["spec"]["volumeName"].take();
    let handle = api::get(VOLUME, name.as_str().unwrap()).unwrap()["spec"]["csi"]["volumeHandle"].take();
    let made = csi::Volume { volume_id: handle.as_str().unwrap().into(), ..Default::default() };
    let volume = Volume::new(node, made, filesystem("", &[]));
    volume.await_state("Kept").await;
    volume
}

/// Returns the VolumeSnapshotContent, once it is ready.
pub async fn snapshot(name: &str, claim: &str, class: &str) -> Value {
    let spec = json!({"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": claim}});
    api::create("VolumeSnapshot", json!({"metadata": {"name": name}, "spec": spec}));
    let status = || api::get("VolumeSnapshot", name).unwrap()["status"].take();
    eventually("a ready snapshot", async || status()["readyToUse"] == true).await;
    api::get("VolumeSnapshotContent", status()["boundVolumeSnapshotContentName"].as_str().unwrap()).unwrap()
}

/// Writes the ConfigMap and the Secret that the chart would have.
fn install_target(node: &Driver) {
    sh(&format!(
        "kubectl -n cistern-system create configmap cistern-node --from-file config.yaml={}
         kubectl -n cistern-system create secret generic backup-secret --from-literal 'password={PASSWORD}' \
           --from-literal accessKey=me --from-literal secretKey=hunter2",
        node.path("config")
    ));
}

fn listed(more: &str) -> Vec<Value> {
    serde_json::from_value(cistern(&format!("backups -o json{more}")).1.parse::<Value>().unwrap()["items"].take())
        .unwrap()
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_namespace_comes_back_on_another_node_from_nothing_but_the_bucket() {
    let bucket = Bucket::new();
    let mut site = Site::start(&bucket).await;
    assert_says("backups", false, &["not installed", "--config"]);
    install_target(&site.cluster.node);
    let mut labelled = Claim::manifest("db");
    labelled["metadata"]["labels"] = json!({"app": "shop"});
    let (db, log) = (site.filled(labelled, 7).await, site.filled(Claim::manifest("log"), 1).await);
    snapshot("old", "db", "backup").await;
    db.write_canary(1).unwrap();
    tokio::join!(snapshot("new", "db", "backup"), snapshot("log", "log", "backup"));
    assert_says("explain new", true, &["backup"]);
    assert!(http_get(METRICS, "/metrics").contains(r#"cistern_backup_age_seconds{namespace="default",name="db"}"#));
    assert_says("restore db", false, &["claim default/db exists", "--as"]);

    db.unmount(&site.cluster.node).await;
    log.unmount(&site.cluster.node).await;
    sh("kubectl delete volumesnapshots,volumesnapshotcontents,pvc --all --timeout 1m");
    site.cluster.await_nothing_left().await;
    assert_says("orphans --delete --yes", true, &["No orphans"]);
    let heir = prepare_node();
    bucket.give_to(&heir, "readOnly: true");
    let heir = site.cluster.add_node(heir).await;
    site.cluster.node.kill().await;
    api::delete("Node", &site.cluster.node.name);

    assert_says("backups", true, &["NAMESPACE   CLAIM   TIME", "default     db ", "16Mi"]);
    assert_eq!((listed("").len(), listed(" -n other").len()), (3, 0));
    assert_says("restore gone", false, &["no backup of claim default/gone"]);
    assert_says("restore db --class absent", false, &["StorageClass absent"]);
    assert_says("restore --all --dry-run", true, &[&heir.name, "Nothing was changed"]);
    assert!(api::list(CLAIM).is_empty());
    assert!(is_killed_after(4, "restore --all"));
    eventually("the first claim bound", async || api::get(CLAIM, "db").unwrap()["status"]["phase"] == "Bound").await;
    let source = api::get(CLAIM, "db").unwrap()["spec"]["dataSource"]["name"].take();
    let finalizers = [SOURCE_FINALIZER, "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection"];
    api::patch("VolumeSnapshot", source.as_str().unwrap(), json!({"metadata": {"finalizers": finalizers}}));
    assert_says("restore --all", true, &["default/db: restored", "default/log: restored"]);
    for claim in ["db", "log"] {
        volume_of(&heir, "default", claim).await.assert_intact(&heir).await;
    }
    assert_eq!(api::get(CLAIM, "db").unwrap()["metadata"]["labels"], json!({"app": "shop"}));

    let oldest = listed("")[0]["id"].take();
    assert_says(
        &format!("restore --backup {} --to-namespace kube-public --as drill", oldest.as_str().unwrap()),
        true,
        &[],
    );
    let drill = volume_of(&heir, "kube-public", "drill").await;
    drill.mount(&heir).await;
    drill.assert_canary(7);
    drill.unmount(&heir).await;
    assert!(api::list("VolumeSnapshot").is_empty() && api::list("VolumeSnapshotContent").is_empty());
    sh("kubectl delete pvc --all --all-namespaces --timeout 1m");
    assert_eq!(listed("").len(), 3, "deleting a restore keeps its backup");
    sh("kubectl -n cistern-system delete configmap/cistern-node secret/backup-secret");
    site.end();
}

mod long {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn a_schedule_forgets_its_old_backups_although_their_class_retains() {
        let bucket = Bucket::new();
        let site = Site::start(&bucket).await;
        let changes = [("0 3 * * *", "*/4 * * * * *"), ("keep: 7", "keep: 2")];
        let [mut policy, claim] = examples::objects(examples::SNAPSHOT_POLICY, &changes);
        policy["spec"]["volumeSnapshotClassName"] = "backup".into();
        api::create("SnapshotPolicy", policy);
        site.filled(claim, 1).await;
        let ids = || {
            listed(&format!(" --config {}", site.cluster.node.path("config")))
                .into_iter()
                .map(|mut it| it["id"].take())
                .collect::<Vec<_>>()
        };
        eventually("a backup", async || !ids().is_empty()).await;
        let first = ids().remove(0);
        eventually("the first forgotten", async || !ids().contains(&first)).await;
        api::delete("SnapshotPolicy", "nightly");
        let is_settled =
            |found: &Value| found["status"]["readyToUse"] == true && found["metadata"]["deletionTimestamp"].is_null();
        eventually("the schedule at rest", async || api::list("VolumeSnapshot").iter().all(is_settled)).await;
        let kept = ids();
        sh("kubectl delete volumesnapshots --all --timeout 1m");
        assert!(kept.len() >= 2 && ids() == kept, "only the schedule itself forgets them");
        site.end();
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn restore_and_explain_say_what_is_wrong() {
        let bucket = Bucket::new();
        let site = Site::start(&bucket).await;
        let config = format!("--config {}", site.cluster.node.path("config"));
        site.filled(Claim::manifest("db"), 1).await;
        snapshot("first", "db", "backup").await;
        let pack = bucket.largest_pack();
        bucket.flip_a_bit(&pack);
        assert_says(
            &format!("restore db --as copy {config}"),
            false,
            &["default/copy cannot be restored", "is damaged"],
        );
        assert_says(
            &format!("restore db --as other --node absent {config}"),
            false,
            &["no agent has reported from node absent"],
        );
        assert_says(&format!("restore db --before 2020-01-01T00:00Z {config}"), false, &["no such backup"]);
        assert_says(&format!("restore db --before yesterday {config}"), false, &["with its zone"]);
        bucket.flip_a_bit(&pack);
        assert_says(&format!("restore db --as copy {config}"), true, &["default/copy: restored"]);

        create_snapshot_class("astray", &json!({"parameters": {"backupTarget": "misspelt"}}));
        let spec = json!({"volumeSnapshotClassName": "astray", "source": {"persistentVolumeClaimName": "db"}});
        api::create("VolumeSnapshot", json!({"metadata": {"name": "astray"}, "spec": spec}));
        eventually("explain name the target", async || {
            cistern("explain astray").1.contains("no backup target \"misspelt\"")
        })
        .await;
        site.end();
    }
}
