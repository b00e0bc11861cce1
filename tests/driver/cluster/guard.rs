//! The leak guard.

use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Code;

use super::{Claim, Cluster, patch, records_of, start_controller, start_node};
use crate::support::{assert_refused, eventually, sh};

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_is_guarded_until_a_pv_takes_over_and_only_then_can_be_mounted() {
    let cluster = Cluster::start().await;
    let claim = cluster.claim();
    let volume = cluster.provision(&claim).await.unwrap();
    let guarded = claim.object().unwrap();
    assert!(claim.is_guarded());
    assert_eq!(guarded["metadata"]["annotations"]["csi.cistern.dev/csi-volume-name"], claim.volume_name);
    assert_refused(volume.stage(&cluster.node).await, Code::Unavailable, "Provisional");
    assert_eq!(cluster.provision(&claim).await.unwrap().id, volume.id);
    assert_eq!(claim.object().unwrap(), guarded, "a retry must not write to the claim");

    claim.save_pv(&volume.id);
    claim.bind(&claim.volume_name);
    eventually("the claim released", async || !claim.is_guarded()).await;
    assert_eq!(cluster.provision(&claim).await.unwrap().id, volume.id);
    volume.mount(&cluster.node).await;
    assert_refused(volume.delete(&cluster.controller).await, Code::FailedPrecondition, "is mounted at");
    volume.unmount(&cluster.node).await;
    volume.delete(&cluster.controller).await.unwrap();
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn missing_terminating_bound_and_recreated_claims_get_nothing() {
    let cluster = Cluster::start().await;
    let old = cluster.claim();
    old.delete();
    assert_refused(cluster.provision(&old).await, Code::FailedPrecondition, "does not exist");
    let new = cluster.claim();
    assert_refused(cluster.provision(&old).await, Code::FailedPrecondition, "made again");
    new.bind("another");
    assert_refused(cluster.provision(&new).await, Code::FailedPrecondition, "already bound");
    patch("pvc", &new.name, &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    new.delete();
    assert_refused(cluster.provision(&new).await, Code::FailedPrecondition, "being deleted");
    assert!(!new.is_guarded() && records_of(&cluster.node).is_empty());
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_deleted_while_no_controller_runs_loses_its_volume_and_no_other() {
    let mut cluster = Cluster::start().await;
    let (victim, claim) = (Claim::create(&format!("{}-victim", cluster.node.name)), cluster.claim());
    let kept = cluster.bound_volume(&victim).await;
    cluster.provision(&claim).await.unwrap();
    cluster.controller.kill().await;
    patch(
        "pvc",
        &claim.name,
        &json!({"metadata": {"annotations": {"csi.cistern.dev/csi-volume-name": victim.volume_name}}}),
    );
    claim.delete();

    cluster.controller = start_controller().await;
    claim.await_gone().await;
    eventually("one record", async || records_of(&cluster.node).len() == 1).await;
    assert_eq!(cluster.node.stored(), ["img", "json"].map(|extension| format!("{}.{extension}", kept.id)));
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_does_not_wait_for_a_stopped_node_and_its_storage_goes_when_the_node_returns() {
    let cluster = Cluster::start().await;
    let claim = cluster.claim();
    cluster.provision(&claim).await.unwrap();
    cluster.node.signal(Signal::SIGSTOP);
    claim.delete();
    claim.await_gone().await;
    assert_eq!(records_of(&cluster.node)[0]["spec"]["state"], "Doomed");
    cluster.node.signal(Signal::SIGCONT);
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_deleted_during_the_call_ends_the_call_and_leaves_nothing() {
    let cluster = Cluster::start().await;
    let (_second_replica, claim) = (start_controller().await, cluster.claim());
    cluster.node.signal(Signal::SIGSTOP);
    let interfere = async {
        eventually("the record", async || !records_of(&cluster.node).is_empty()).await;
        assert!(claim.is_guarded(), "the finalizer must come before the record");
        claim.delete();
    };
    assert_refused(tokio::join!(cluster.provision(&claim), interfere).0, Code::Aborted, "being deleted");
    claim.await_gone().await;
    cluster.node.signal(Signal::SIGCONT);
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_that_binds_elsewhere_or_is_stripped_of_its_finalizer_does_not_leak() {
    let cluster = Cluster::start().await;
    let claim = cluster.claim();
    cluster.provision(&claim).await.unwrap();
    claim.bind("some-other-volume");
    cluster.await_nothing_left().await;
    eventually("the claim released", async || !claim.is_guarded()).await;
    claim.delete();

    let claim = cluster.claim();
    cluster.provision(&claim).await.unwrap();
    patch("pvc", &claim.name, &json!({"metadata": {"finalizers": null}}));
    claim.delete();
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_saved_pv_keeps_the_volume_even_if_claim_and_pv_are_then_deleted() {
    let mut cluster = Cluster::start().await;
    let claim = cluster.claim();
    let volume = cluster.provision(&claim).await.unwrap();
    cluster.controller.kill().await;
    claim.save_pv(&volume.id);
    claim.delete();
    cluster.controller.run().await;
    claim.await_gone().await;

    sh(&format!("kubectl delete pv {}", claim.volume_name));
    cluster.controller.restart().await;
    assert_eq!(records_of(&cluster.node)[0]["spec"]["state"], "Kept");
    volume.mount(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_rescheduled_claim_keeps_only_the_volume_that_its_pv_names() {
    let cluster = Cluster::start().await;
    let (second, claim) = (start_node().await, cluster.claim());
    assert_refused(cluster.provision_on(&cluster.node, &claim, 512).await, Code::ResourceExhausted, "256Mi available");
    assert!(records_of(&cluster.node).is_empty() && claim.is_guarded());

    let loser = cluster.provision(&claim).await.unwrap();
    let winner = cluster.provision_on(&second, &claim, 32).await.unwrap();
    assert_ne!(loser.id, winner.id);
    claim.save_pv(&winner.id);
    cluster.await_nothing_left().await;
    eventually("the winner staged", async || winner.stage(&second).await.is_ok()).await;
    assert_refused(
        crate::support::Volume { staging: loser.staging, ..winner }.stage(&cluster.node).await,
        Code::NotFound,
        "is on node",
    );
}
