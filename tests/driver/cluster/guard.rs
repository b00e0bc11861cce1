//! The leak guard.

use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Code;

use crate::support::{
    Backend, Driver, Volume,
    api::{self, CLAIM, VOLUME},
    assert_refused,
    cluster::{Claim, Cluster, FINALIZER, as_node, prepare_controller, prepare_node, records_of, start_controller},
    eventually, filesystem,
};

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_is_guarded_until_a_pv_takes_over_and_only_then_can_be_mounted() {
    let cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.provision(&claim).await.unwrap();
    let guarded = claim.object().unwrap();
    assert!(claim.is_guarded());
    assert_eq!(guarded["metadata"]["annotations"]["csi.cistern.dev/csi-volume-name"], claim.volume_name);
    assert_refused(volume.stage(&cluster.node).await, Code::Unavailable, "Provisional");
    assert_eq!(cluster.provision(&claim).await.unwrap().id, volume.id);
    assert_eq!(claim.object().unwrap(), guarded, "a retry must not write to the claim");

    claim.save_pv(&volume);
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
    let old = Claim::create("db");
    old.delete();
    assert_refused(cluster.provision(&old).await, Code::FailedPrecondition, "does not exist");
    let new = Claim::create("db");
    assert_refused(cluster.provision(&old).await, Code::FailedPrecondition, "made again");
    new.bind("another");
    assert_refused(cluster.provision(&new).await, Code::FailedPrecondition, "already bound");
    new.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    new.delete();
    assert_refused(cluster.provision(&new).await, Code::FailedPrecondition, "being deleted");
    assert!(!new.is_guarded() && records_of(&cluster.node).is_empty());
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_deleted_while_no_controller_runs_loses_its_volume_and_no_other() {
    let mut cluster = Cluster::start().await;
    let (victim, claim) = (Claim::create("victim"), Claim::create("db"));
    let kept = cluster.bound_volume(&victim).await;
    cluster.provision(&claim).await.unwrap();
    cluster.controller.kill().await;
    claim.patch(json!({"metadata": {"annotations": {"csi.cistern.dev/csi-volume-name": victim.volume_name}}}));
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
    let claim = Claim::create("db");
    cluster.provision(&claim).await.unwrap();
    cluster.node.signal(Signal::SIGSTOP);
    claim.patch(json!({"metadata": {"annotations": null}}));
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
    let (_second_replica, claim) = (start_controller().await, Claim::create("db"));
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
    let claim = Claim::create("db");
    cluster.provision(&claim).await.unwrap();
    claim.bind("some-other-volume");
    cluster.await_nothing_left().await;
    eventually("the claim released", async || !claim.is_guarded()).await;
    claim.delete();

    let claim = Claim::create("db");
    cluster.provision(&claim).await.unwrap();
    claim.patch(json!({"metadata": {"finalizers": null}}));
    claim.delete();
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_saved_pv_keeps_the_volume_even_if_claim_and_pv_are_then_deleted() {
    let mut cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.provision(&claim).await.unwrap();
    cluster.controller.kill().await;
    claim.save_pv(&volume);
    claim.delete();
    cluster.controller.run().await;
    claim.await_gone().await;

    api::delete(VOLUME, &claim.volume_name);
    cluster.controller.restart().await;
    assert_eq!(records_of(&cluster.node)[0]["spec"]["state"], "Kept");
    volume.mount(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_rescheduled_claim_keeps_only_the_volume_that_its_pv_names() {
    let cluster = Cluster::start().await;
    let (second, claim) = (cluster.add_node(prepare_node()).await, Claim::create("db"));
    assert_refused(cluster.provision_on(&cluster.node, &claim, 512).await, Code::ResourceExhausted, "256Mi available");
    assert!(records_of(&cluster.node).is_empty() && claim.is_guarded());

    let loser = cluster.provision(&claim).await.unwrap();
    let winner = cluster.provision_on(&second, &claim, 32).await.unwrap();
    assert_ne!(loser.id, winner.id);
    claim.save_pv(&winner);
    cluster.await_nothing_left().await;
    eventually("the winner staged", async || winner.stage(&second).await.is_ok()).await;
    assert_refused(
        Volume { staging: loser.staging, ..winner }.stage(&cluster.node).await,
        Code::NotFound,
        "is on node",
    );
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_made_again_under_its_old_name_is_guarded_and_the_old_volume_goes() {
    let mut cluster = Cluster::start().await;
    let old = Claim::create("db");
    cluster.provision(&old).await.unwrap();
    cluster.controller.kill().await;
    api::erase(CLAIM, "db");
    let new = Claim::create("db");
    cluster.controller.run().await;
    cluster.await_nothing_left().await;
    assert_refused(cluster.provision(&old).await, Code::FailedPrecondition, "made again");
    cluster.provision(&new).await.unwrap();
    assert!(new.is_guarded());
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_record_that_lands_after_its_claim_was_cleaned_up_goes_too() {
    let mut cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let record = cluster.provision(&claim).await.unwrap().record().unwrap();
    claim.delete();
    claim.await_gone().await;
    cluster.await_nothing_left().await;

    // As from a replica that read the claim and then stalled.
    cluster.controller.kill().await;
    let metadata = &record["metadata"];
    let metadata =
        json!({"name": metadata["name"], "labels": metadata["labels"], "finalizers": metadata["finalizers"]});
    api::create("LogicalVolume", json!({"metadata": metadata, "spec": record["spec"], "status": {}}));
    eventually("the late storage", async || cluster.node.stored().len() == 2).await;
    cluster.controller.run().await;
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_pv_that_is_saved_too_late_can_be_deleted_and_a_replayed_create_is_refused() {
    let cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.provision(&claim).await.unwrap();
    claim.delete();
    cluster.await_nothing_left().await;
    claim.save_pv(&volume);
    volume.delete(&cluster.controller).await.unwrap();

    let claim = Claim::create("other");
    let volume = cluster.bound_volume(&claim).await;
    claim.vanish();
    volume.delete(&cluster.controller).await.unwrap();
    assert_refused(cluster.provision(&claim).await, Code::FailedPrecondition, "does not exist");
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_that_was_bound_lost_and_deleted_unseen_keeps_its_volume() {
    let mut cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.provision(&claim).await.unwrap();
    cluster.controller.kill().await;
    claim.save_pv(&volume);
    claim.bind(&claim.volume_name);
    api::erase(VOLUME, &claim.volume_name);
    claim.delete();
    cluster.controller.run().await;
    claim.await_gone().await;
    volume.await_state("Kept").await;
    volume.mount(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_second_replica_leaves_a_running_create_alone() {
    let cluster = Cluster::start().await;
    let claim = Claim::create("db");
    cluster.node.signal(Signal::SIGSTOP);
    let second_replica = async {
        eventually("the record", async || !records_of(&cluster.node).is_empty()).await;
        let replica = start_controller().await;
        // Once it has dealt with a later claim, it has judged the first.
        cluster.controller.signal(Signal::SIGSTOP);
        let mut later = Claim::manifest("later");
        later["metadata"]["finalizers"] = json!([FINALIZER]);
        let later = Claim::from(&api::create(CLAIM, later));
        later.delete();
        later.await_gone().await;
        cluster.controller.signal(Signal::SIGCONT);
        cluster.node.signal(Signal::SIGCONT);
        replica.try_create(Cluster::request(&cluster.node, &claim, 16)).await.unwrap()
    };
    let (first, second) = tokio::join!(cluster.provision(&claim), second_replica);
    assert_eq!((first.unwrap().id, records_of(&cluster.node).len()), (second.id, 1));
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_slow_restore_whose_claim_and_snapshot_are_deleted_leaves_neither() {
    let cluster = Cluster::of(as_node(Driver::prepare(Backend::File, 1024)), prepare_controller()).await;
    let Cluster { controller, node, .. } = &cluster;
    let made = controller.create("source", 256, filesystem("btrfs", &[])).await;
    let source = Volume::new(node, made.made, made.capability);
    source.mount(node).await;
    let snapshot = source.snapshot(controller, "snapshot").await;
    source.unmount(node).await;
    source.delete(controller).await.unwrap();

    node.hold("btrfstune");
    let claim = Claim::create("db");
    tokio::select! {
        outcome = cluster.provision_from(&snapshot, &claim) => panic!("{outcome:?}"),
        () = node.await_file("started") => {}
    }
    claim.delete();
    claim.await_gone().await;
    assert_refused(controller.delete_snapshot(&snapshot).await, Code::Unavailable, "to be finished");
    std::fs::write(node.path("go"), "").unwrap();
    cluster.await_nothing_left().await;
}

/// Takes the right to read PersistentVolumes from the controller, until it is dropped.
struct Blindfold([(&'static str, serde_json::Value); 2]);

impl Blindfold {
    fn put_on() -> Self {
        Self(["cistern-controller", "cistern-uninstall"].map(|role| {
            let rules = api::get("ClusterRole", role).unwrap()["rules"].take();
            let fewer: serde_json::Value =
                rules.to_string().replace("\"persistentvolumes\"", "\"nothing\"").parse().unwrap();
            api::patch("ClusterRole", role, json!({"rules": fewer}));
            (role, rules)
        }))
    }
}

impl Drop for Blindfold {
    fn drop(&mut self) {
        for (role, rules) in &self.0 {
            api::patch("ClusterRole", role, json!({"rules": rules}));
        }
    }
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_controller_whose_reads_fail_removes_nothing() {
    let mut cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.provision(&claim).await.unwrap();
    cluster.controller.kill().await;
    claim.save_pv(&volume);
    api::erase(CLAIM, "db");
    let blindfold = Blindfold::put_on();
    cluster.controller.run().await;
    eventually("the failed read", async || cluster.controller.log().contains("cannot read PersistentVolume")).await;
    volume.await_state("Provisional").await;
    drop(blindfold);
    volume.await_state("Kept").await;
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_claim_deleted_while_the_node_is_in_lvcreate_leaves_no_volume() {
        let cluster = Cluster::on(Backend::Thick).await;
        let (node, claim) = (&cluster.node, Claim::create("db"));
        node.around_lvcreate("touch $HOME/started; until [[ -e $HOME/go ]]; do sleep 0.2; done", ":");
        tokio::select! {
            outcome = cluster.provision(&claim) => panic!("{outcome:?}"),
            () = node.await_file("started") => {}
        }
        claim.delete();
        claim.await_gone().await;
        assert_eq!(records_of(node).len(), 1, "the record must outlast the lvcreate");
        std::fs::write(node.path("go"), "").unwrap();
        cluster.await_nothing_left().await;
    }
}
