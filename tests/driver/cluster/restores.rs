//! etcd, a node's state directory, or both are restored from a backup. The storage itself must protect its data.

use serde_json::{Value, json};

use crate::support::{
    Backend, Driver, Volume, api,
    cluster::{Claim, Cluster, assert_says, lose_etcd},
    eventually, sh,
};

/// Puts a volume's mark back to a state that it had before its first use.
fn restore_mark(node: &Driver, id: &str, state: &str) {
    let path = node.path(&format!("state/marks/{id}.json"));
    let mark: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::write(path, json!({"version": 1, "state": state, "nonce": mark["nonce"], "staged": false}).to_string())
        .unwrap();
}

/// Leaves only this record in etcd, and starts both roles on it.
async fn restore_etcd(cluster: &mut Cluster, volume: &Volume, mut backup: Value) {
    cluster.controller.kill().await;
    cluster.node.kill().await;
    lose_etcd();
    backup["metadata"]["resourceVersion"].take();
    api::create(volume.record_key().0, backup);
    cluster.node.run().await;
    cluster.controller.run().await;
}

async fn assert_survives(cluster: &Cluster, volume: &Volume) {
    eventually("the record kept", async || {
        let record = volume.record().expect("the volume has been removed");
        record["spec"]["state"] == "Kept" && record["status"]["phase"] == "Ready"
    })
    .await;
    volume.assert_intact(&cluster.node).await;
}

async fn both_go_back_to_before_the_first_use(backend: Backend) {
    let mut cluster = Cluster::on(backend).await;
    let claim = Claim::create("db");
    let mut backup = cluster.provision(&claim).await.unwrap().record().unwrap();
    let volume = cluster.used_volume(&claim).await;
    restore_mark(&cluster.node, &volume.id, "formatting");
    volume.assert_intact(&cluster.node).await;

    restore_mark(&cluster.node, &volume.id, "filling");
    backup["status"]["phase"] = "Creating".into();
    restore_etcd(&mut cluster, &volume, backup).await;
    assert_survives(&cluster, &volume).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_used_volume_is_neither_formatted_nor_zeroed_nor_removed() {
    both_go_back_to_before_the_first_use(Backend::File).await;
}

/// The backup is from while the clone was being made, and its source has gone since.
async fn a_used_clone(backend: Backend) {
    let mut cluster = Cluster::on(backend).await;
    cluster.used_volume(&Claim::create("source")).await;
    let unused = Claim::annotated("default", "unused", "cloneFromPVC=source");
    let leak = cluster.provision(&unused).await.unwrap();
    unused.delete();
    eventually("the unused clone removed", async || leak.record().is_none()).await;

    let claim = Claim::annotated("default", "clone", "cloneFromPVC=source");
    let mut backup = cluster.provision(&claim).await.unwrap().record().unwrap();
    let clone = cluster.used_volume(&claim).await;
    backup["status"]["phase"] = "Creating".into();
    for state in ["Provisional", "Kept"] {
        backup["spec"]["state"] = state.into();
        if !backend.is_nfs() {
            backup["status"]["cutAt"].take();
            restore_mark(&cluster.node, &clone.id, "filling");
        }
        restore_etcd(&mut cluster, &clone, backup.clone()).await;
        assert_survives(&cluster, &clone).await;
    }
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_used_clone_is_not_thrown_away_as_unfinished() {
    a_used_clone(Backend::File).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn the_sweep_takes_no_finished_storage_for_unfinished() {
    let cluster = Cluster::start().await;
    let volume = cluster.used_volume(&Claim::create("db")).await;
    let snapshot = volume.snapshot(&cluster.controller, "snapshot").await;
    restore_mark(&cluster.node, &volume.id, "filling");
    restore_mark(&cluster.node, &snapshot.snapshot_id, "filling");
    lose_etcd();
    let said = assert_says("orphans", true, &["may hold data", "a snapshot; deleted only"]);
    assert!(!said.contains("never finished"), "{said}");
    assert_says("recover", true, &["2 recovered"]);
    volume.assert_intact(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_spent_leave_to_overwrite_does_not_serve_again() {
    let cluster = Cluster::start().await;
    let volume = cluster.used_volume(&Claim::create("db")).await;
    // It was made a mirror by the leave of time 5, was promoted, and has been staged since.
    let mark = cluster.node.path(&format!("state/marks/{}.json", volume.id));
    sh(&format!("cp {mark} {mark}.old; jq '.reopened_at = 5 | .stamped = false' {mark}.old >{mark}"));
    volume.assert_intact(&cluster.node).await;

    sh(&format!("mv {mark}.old {mark}"));
    let (kind, name) = volume.record_key();
    api::patch(kind, name, json!({"spec": {"intake": {"reopenedAt": 5, "pass": {"token": "old"}}}}));
    let is_done = |record: Value| record["status"]["progress"]["done"] == true;
    eventually("the pass ended", async || is_done(volume.record().unwrap())).await;
    assert_eq!(sh(&format!("jq -r .state {mark}")), "closed");
    volume.assert_intact(&cluster.node).await;
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_used_thick_volume_is_neither_formatted_nor_zeroed_nor_removed() {
        both_go_back_to_before_the_first_use(Backend::Thick).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_used_nfs_clone_is_not_removed_as_unused() {
        a_used_clone(Backend::Nfs4).await;
    }
}
