//! Losing the cluster's objects, and `cistern recover`.

use serde_json::json;
use tonic::Code;

use crate::support::{
    Backend, Volume,
    api::{self, CLAIM, RECORDS, VOLUME},
    assert_refused,
    cluster::{CLASS, Claim, Cluster, FINALIZER, assert_says, lose_etcd, prepare_node, records_of},
    eventually, sh,
};

async fn after_etcd_is_lost(backend: Backend) {
    let mut cluster = Cluster::on(backend).await;
    let claim = Claim::create("db");
    let volume = cluster.used_volume(&claim).await;
    let snapshot = volume.snapshot(&cluster.controller, "snapshot").await;
    let size =
        if backend.is_nfs() { volume.expand(&cluster.controller, 32).await.unwrap().capacity_bytes } else { 16 << 20 };
    lose_etcd();
    sh(&format!("rm -rf {}", cluster.node.path("state/exports")));
    cluster.node.restart().await;
    assert_refused(volume.stage(&cluster.node).await, Code::NotFound, "does not exist");

    assert_says("recover --dry-run", true, &["for claim default/db", "2 would be recovered"]);
    assert!(records_of(&cluster.node).is_empty() && api::list(VOLUME).is_empty());
    assert_says("recover", true, &["2 recovered"]);
    let spec = &api::get(VOLUME, &claim.volume_name).unwrap()["spec"];
    assert_eq!(
        json!([
            spec["csi"]["volumeHandle"],
            spec["storageClassName"],
            spec["accessModes"],
            spec["capacity"]["storage"]
        ]),
        json!([volume.id, CLASS, ["ReadWriteOnce"], size.to_string()])
    );
    assert_eq!(
        json!([spec["claimRef"]["name"], spec["claimRef"]["uid"], spec["persistentVolumeReclaimPolicy"]]),
        json!(["db", null, "Retain"])
    );
    assert_eq!(spec["nodeAffinity"].to_string().contains(&cluster.node.name), !backend.is_nfs());
    assert_says("recover", true, &["0 recovered"]);

    volume.assert_intact(&cluster.node).await;
    let second = Claim::create("restored");
    let restored = cluster.provision_from(&snapshot, &second).await.unwrap();
    second.take(&restored).await;
    restored.assert_intact(&cluster.node).await;
    restored.delete(&cluster.controller).await.unwrap();
    cluster.controller.delete_snapshot(&snapshot).await.unwrap();
    eventually("the deletion", async || volume.delete(&cluster.controller).await.is_ok()).await;
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn records_and_pvs_are_rebuilt_after_etcd_is_lost() {
    after_etcd_is_lost(Backend::File).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_volume_goes_only_to_a_claim_that_names_it_or_to_the_newest_of_its_name() {
    let cluster = Cluster::start().await;
    let older = Claim::create("db");
    cluster.used_volume(&older).await;
    older.vanish();
    // Labels tell the time in whole seconds.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let claims = ["db", "restored", "replaced"].map(Claim::create);
    for claim in &claims {
        cluster.used_volume(claim).await;
    }
    lose_etcd();
    let [restored, replaced] = ["restored", "replaced"].map(Claim::create);
    restored.bind(&claims[1].volume_name);
    replaced.bind("a-new-volume");

    assert_says("recover", true, &["4 recovered"]);
    let awaits = |claim: &Claim| {
        api::get(VOLUME, &claim.volume_name).unwrap()["spec"]["claimRef"]["uid"]
            .as_str()
            .map(|uid| format!("pvc-{uid}"))
    };
    assert_eq!(
        [&older, &claims[0], &claims[1], &claims[2]].map(awaits),
        [Some(older.volume_name.clone()), None, Some(restored.volume_name), Some(claims[2].volume_name.clone())]
    );
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn volumes_follow_their_disks_to_a_new_node() {
    let mut cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.used_volume(&claim).await;
    let heir = prepare_node();
    sh(&format!("cp -a --sparse=always {}/pool {}/", cluster.node.home, heir.home));
    let heir = cluster.add_node(heir).await;
    assert_says("recover", true, &["may still have it too", "0 recovered"]);
    assert_says("orphans --delete --yes", true, &["Moved"]);

    // As if the disks had been on this node once before, and it had died in mkfs.
    let mark = format!("state/marks/{}.json", volume.id);
    sh(&format!("jq '.state = \"formatting\" | .staged = false' {} >{}", cluster.node.path(&mark), heir.path(&mark)));
    cluster.node.kill().await;
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    sh(&format!("kubectl patch node {} --subresource status -p '{not_ready}'", cluster.node.name));
    assert_says("recover", true, &["delete that Node", "0 recovered"]);
    api::delete("Node", &cluster.node.name);
    assert_says("recover", true, &[&format!("moved from node {} to {}", cluster.node.name, heir.name), "is not ready"]);
    let spec = &api::get(VOLUME, &claim.volume_name).unwrap()["spec"];
    assert!(spec["nodeAffinity"].to_string().contains(&heir.name) && spec["persistentVolumeReclaimPolicy"] == "Delete");
    let volume = Volume::new(&heir, volume.made, volume.capability);
    volume.assert_intact(&heir).await;
    volume.delete(&cluster.controller).await.unwrap();
    heir.assert_clean();
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_from_a_backup_provisions_normally_and_its_old_marks_authorise_nothing() {
    let cluster = Cluster::start().await;
    let original = Claim::create("db");
    let kept = cluster.used_volume(&original).await;
    let from_backup = |name| {
        let mut claim = Claim::manifest(name);
        claim["metadata"]["finalizers"] = json!([FINALIZER]);
        claim["metadata"]["annotations"] = json!({"csi.cistern.dev/csi-volume-name": original.volume_name});
        Claim::from(&api::create(CLAIM, claim))
    };
    let (provisioned, deleted) = (from_backup("provisioned"), from_backup("deleted"));
    assert_ne!(cluster.bound_volume(&provisioned).await.id, kept.id);
    assert_eq!(provisioned.object().unwrap()["metadata"]["annotations"], json!(null));
    deleted.delete();
    deleted.await_gone().await;
    assert_eq!(records_of(&cluster.node).len(), 2);
    kept.assert_intact(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_volume_that_was_given_to_another_claim_is_not_offered_to_its_first_again() {
    let cluster = Cluster::start().await;
    let claim = Claim::create("db");
    let volume = cluster.used_volume(&claim).await;
    api::patch(VOLUME, &claim.volume_name, json!({"spec": {"claimRef": {"namespace": "other"}}}));
    eventually("the label", async || volume.record().unwrap()["status"]["tenure"]["rebound"] == true).await;
    lose_etcd();
    Claim::create("db").bind(&claim.volume_name);
    assert_says("recover", true, &["released"]);
    assert_eq!(api::get(VOLUME, &claim.volume_name).unwrap()["spec"]["claimRef"]["uid"], "unknown");
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_retirement_that_was_cut_short_is_undone_once_the_node_is_back() {
    let cluster = Cluster::start().await;
    let volume = cluster.used_volume(&Claim::create("db")).await;
    let (kind, name) = volume.record_key();
    api::patch(kind, name, json!({"spec": {"state": "Retired"}}));
    assert_refused(volume.stage(&cluster.node).await, Code::Unavailable, "Retired");
    assert_says("recover", true, &["no longer retired"]);
    volume.assert_intact(&cluster.node).await;
}

async fn after_etcd_is_taken_back(backend: Backend) {
    let mut cluster = Cluster::on(backend).await;
    let claim = Claim::create("db");
    let mut backup = cluster.provision(&claim).await.unwrap().record().unwrap();
    let volume = cluster.used_volume(&claim).await;
    cluster.controller.kill().await;
    lose_etcd();
    backup["metadata"]["resourceVersion"] = json!(null);
    api::create(volume.record_key().0, backup);
    cluster.controller.run().await;
    volume.await_state("Kept").await;
    volume.assert_intact(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_used_volume_that_reads_as_provisional_again_is_kept() {
    after_etcd_is_taken_back(Backend::File).await;
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the lab: make reliability"]
    async fn deleting_the_definitions_destroys_nothing_whether_or_not_the_records_are_forced_out() {
        let cluster = Cluster::start().await;
        let claim = Claim::create("db");
        let volume = cluster.used_volume(&claim).await;
        let saved = api::get(VOLUME, &claim.volume_name);
        volume.mount(&cluster.node).await;
        let kinds = RECORDS.into_iter().chain(["NodePool"]);
        let definitions: Vec<_> = kinds.map(|kind| format!("{}s.cistern.dev", kind.to_lowercase())).collect();
        for (forced, outcome) in [(false, "0 recovered"), (true, "1 recovered")] {
            for name in &definitions {
                api::delete("CustomResourceDefinition", name);
            }
            eventually("the record held", async || {
                volume.record().unwrap()["metadata"]["deletionTimestamp"].is_string()
            })
            .await;
            if forced {
                volume.lose_record();
                eventually("no definition", async || {
                    definitions.iter().all(|name| api::get("CustomResourceDefinition", name).is_none())
                })
                .await;
                assert_says("orphans", false, &["cistern recover"]);
            }
            volume.assert_canary(1);
            assert_says("recover", true, &["logicalvolumes.cistern.dev: new definition", outcome]);
            assert_eq!(volume.record().unwrap()["metadata"]["deletionTimestamp"], json!(null));
        }
        assert_eq!(api::get(VOLUME, &claim.volume_name), saved);
        volume.unmount(&cluster.node).await;
        volume.assert_intact(&cluster.node).await;
    }
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_half_zeroed_volume_is_not_recovered_even_without_its_mark() {
        let mut cluster = Cluster::on(Backend::Thick).await;
        // The next agent has to wait for this one's lvm, which has yet to make the volume.
        cluster.node.around_lvcreate("kill -KILL $PPID; sleep 1", "break");
        let request = cluster.node.request("raw", 4, crate::support::block());
        tokio::select! {
            outcome = cluster.controller.try_create(request) => panic!("{outcome:?}"),
            _ = cluster.node.exit_status() => {}
        }
        lose_etcd();
        sh(&format!("cd {}; rm bin/lvm state/marks/*", cluster.node.home));
        cluster.node.run().await;
        assert_says("recover", true, &["was never finished", "0 recovered"]);
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn thin_volumes_are_rebuilt_from_their_tags() {
        after_etcd_is_lost(Backend::Thin).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn directories_are_rebuilt_from_their_labels() {
        after_etcd_is_lost(Backend::Nfs4).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_used_directory_that_reads_as_provisional_again_is_kept() {
        after_etcd_is_taken_back(Backend::Nfs4).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_directory_that_a_pod_on_another_node_has_is_not_deleted() {
        let cluster = Cluster::on(Backend::Nfs4).await;
        let volume = cluster.used_volume(&Claim::create("db")).await;
        let other = cluster.add_node(prepare_node()).await;
        let volume = Volume::new(&other, volume.made, volume.capability);
        volume.mount(&other).await;
        eventually("the report", async || {
            api::get("NodePools", &other.name).unwrap()["spec"]["published"][0] == volume.id
        })
        .await;
        // Once the controller has seen a later report, it has seen that one.
        cluster.add_node(prepare_node()).await;
        assert_refused(volume.delete(&cluster.controller).await, Code::FailedPrecondition, &other.name);
        volume.assert_canary(1);
        volume.unmount(&other).await;
        eventually("the deletion", async || volume.delete(&cluster.controller).await.is_ok()).await;
    }
}
