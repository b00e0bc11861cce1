//! `growAt` and `growLimit`, and edits of them. The test plays the resizer and kubelet, and `make second-year` has both.

use serde_json::json;

use crate::support::{
    Backend, Driver, MIB, Volume,
    api::{self, CLAIM},
    cluster::{CLASS, Claim, Cluster, as_node, prepare_controller},
    eventually, sh,
};

fn requested(claim: &Claim) -> String {
    claim.object().unwrap()["spec"]["resources"]["requests"]["storage"].as_str().unwrap().into()
}

async fn grow_as_asked(cluster: &Cluster, claim: &Claim, volume: &Volume, mib: i64) {
    eventually(&format!("{mib}Mi asked for"), async || {
        [format!("{mib}Mi"), (mib * MIB).to_string()].contains(&requested(claim))
    })
    .await;
    volume.expand(&cluster.controller, mib).await.unwrap();
    volume.expand_on_node(&cluster.node, mib).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_claim_grows_before_it_is_full_and_says_what_stops_it() {
    let mut node = as_node(Driver::prepare(Backend::File, 400));
    node.args.push("--sample-interval=1s".into());
    let cluster = Cluster::of(node, prepare_controller()).await;
    api::patch("StorageClass", CLASS, json!({"allowVolumeExpansion": true}));
    let claim = Claim::annotated("default", "db", "fileSystem=xfs growAt=20% growLimit=320Mi");
    let volume = cluster.bound_volume(&claim).await;
    api::patch_status(CLAIM, "db", json!({"phase": "Bound", "capacity": {"storage": "300Mi"}}));
    volume.mount(&cluster.node).await;
    let before = volume.total(&cluster.node).await;
    assert_eq!(requested(&claim), "16Mi");

    sh(&format!("fallocate -l 150M {}", volume.file("big")));
    grow_as_asked(&cluster, &claim, &volume, 320).await;
    claim.await_event("grows from 300Mi to 320Mi").await;
    claim.await_event("its growLimit allows no more").await;

    api::create(
        "default/ResourceQuota",
        json!({"metadata": {"name": "all"}, "spec": {"hard": {"cistern.dev/storage": "360Mi"}}}),
    );
    claim.annotate("growLimit", "1Gi");
    grow_as_asked(&cluster, &claim, &volume, 360).await;
    claim.await_event("has an allowance of 360Mi").await;

    api::delete("default/ResourceQuota", "all");
    claim.annotate("growLimit", "none");
    grow_as_asked(&cluster, &claim, &volume, 400).await;
    claim.await_event("its pool has no room").await;
    assert_eq!(volume.total(&cluster.node).await, before + 100 * MIB);
    volume.unmount(&cluster.node).await;
}
