//! What a claim's annotations set aside counts against its namespace's ResourceQuota.

use futures::future::join_all;
use serde_json::json;
use tonic::Code;

use crate::support::{
    api::{self, CLAIM},
    assert_refused,
    cluster::{Claim, Cluster},
};

const QUOTA: &str = "kube-public/ResourceQuota";

/// A claim of 16 MiB.
fn claim(name: &str, class: &str, reserve: Option<&str>) -> Claim {
    let mut manifest = Claim::manifest(name);
    manifest["metadata"]["annotations"] = reserve.map(|it| json!({"cistern.dev/snapshotReserve": it})).into();
    manifest["spec"]["storageClassName"] = class.into();
    manifest["spec"]["resources"] = json!({"requests": {"storage": "16Mi"}});
    Claim::from(&api::create(&format!("kube-public/{CLAIM}"), manifest))
}

/// Writes the status too, as Kubernetes' controller would.
fn set_quota(resource: &str, hard: &str, used: &str) {
    api::erase_all(&[QUOTA]);
    api::create(QUOTA, json!({"metadata": {"name": "storage"}, "spec": {"hard": {resource: hard}}}));
    api::patch_status(QUOTA, "storage", json!({"hard": {resource: hard}, "used": {resource: used}}));
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn reserves_count_against_the_quota_for_claims_that_race_for_later_ones_and_for_growth() {
    let cluster = Cluster::start().await;
    let claims = ["a", "b", "c", "d"].map(|name| claim(name, "plain", Some("50")));
    let (late, elsewhere) = (claim("late", "plain", None), Claim::annotated("default", "free", "snapshotReserve=50"));
    set_quota("requests.storage", "100Mi", "64Mi");
    let (made, refused): (Vec<_>, Vec<_>) =
        join_all(claims.iter().map(|claim| cluster.provision(claim))).await.into_iter().partition(Result::is_ok);
    assert_eq!(made.len(), 2);
    for outcome in refused {
        assert_refused(outcome, Code::ResourceExhausted, "ask for 64Mi and set aside 48Mi");
    }
    cluster.provision(&elsewhere).await.unwrap();

    let volume = made[0].as_ref().unwrap();
    set_quota("requests.storage", "100Mi", "68Mi");
    assert_refused(volume.expand(&cluster.controller, 20).await, Code::ResourceExhausted, "set aside 36Mi");
    set_quota("plain.storageclass.storage.k8s.io/requests.storage", "104Mi", "80Mi");
    assert_refused(cluster.provision(&late).await, Code::ResourceExhausted, "ResourceQuota storage allows 104Mi");
    set_quota("other.storageclass.storage.k8s.io/requests.storage", "1Mi", "1Mi");
    cluster.provision(&late).await.unwrap();
    volume.expand(&cluster.controller, 20).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn the_reserve_that_a_class_gives_is_free() {
    let cluster = Cluster::start().await;
    let class = json!({"metadata": {"name": "roomy"}, "provisioner": "csi.cistern.dev", "parameters": {"snapshotReserve": "50"}});
    api::create("StorageClass", class);
    let (modest, greedy) = (claim("modest", "roomy", Some("50")), claim("greedy", "roomy", Some("75")));
    set_quota("requests.storage", "32Mi", "32Mi");
    cluster.provision(&modest).await.unwrap();
    assert_refused(cluster.provision(&greedy).await, Code::ResourceExhausted, "set aside 32Mi");
}
