//! `cistern adopt`, whose controller is killed after each of its writes.

use serde_json::{Value, json};

use crate::support::{
    api::{self, CLAIM, VOLUME},
    cluster::{Claim, Cluster, assert_says},
    operations::{await_end, await_saying, cancel, start_and_leave, step_of},
    pods::create_pod,
};

fn adoption_of(claim: &Claim) -> String {
    format!("adopt --yes default/{}", claim.name)
}

/// A bound claim whose PersistentVolume has these fields.
fn claim_of_peer(name: &str, fields: &Value) -> Claim {
    let claim = Claim::create(name);
    let reference = json!({"namespace": "default", "name": name, "uid": claim.volume_name.trim_start_matches("pvc-")});
    let mut spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "16Mi"},
        "claimRef": reference,
        "persistentVolumeReclaimPolicy": "Delete",
    });
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    api::create(
        VOLUME,
        json!({"metadata": {"name": claim.volume_name, "finalizers": ["peer.example/hold"]}, "spec": spec}),
    );
    claim.bind(&claim.volume_name);
    claim
}

fn spec_of(claim: &Claim) -> Value {
    api::get(VOLUME, &claim.volume_name).unwrap()["spec"].clone()
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn a_killed_adoption_finishes_or_rolls_back_and_the_claim_never_changes() {
    let mut cluster = Cluster::start().await;
    let controller = &mut cluster.controller;
    let nfs = json!({"nfs": {"server": "nas", "path": "/a/b", "readOnly": true}, "mountOptions": ["vers=3"]});
    let mut rolled_back = 0;
    for write in 1.. {
        let claim = claim_of_peer(&format!("claim-{write}"), &nfs);
        let (name, before, old) = (&claim.volume_name, claim.object(), spec_of(&claim));
        if !controller.dies_during(&adoption_of(&claim), write).await {
            await_end("Adoption", name, "Succeeded").await;
            break;
        }
        let can_roll_back = ["RemoveOldVolume", "StopPods", "TakeOverStorage"].contains(&&*step_of("Adoption", name));
        if can_roll_back {
            cancel("Adoption", name);
            controller.run().await;
            await_end("Adoption", name, "Cancelled").await;
            assert_eq!(spec_of(&claim), old);
            rolled_back += 1;
        }
        if !can_roll_back || controller.dies_during(&adoption_of(&claim), write).await {
            controller.run().await;
        }
        await_end("Adoption", name, "Succeeded").await;
        let new = spec_of(&claim);
        assert_eq!(
            (&new["csi"]["volumeAttributes"], &new["csi"]["readOnly"]),
            (&json!({"server": "nas", "share": "/a/b"}), &json!(true))
        );
        assert_eq!((&new["claimRef"], &new["mountOptions"]), (&old["claimRef"], &old["mountOptions"]));
        assert_eq!((claim.object(), api::list("Adoption").len()), (before, 0));
    }
    assert!(rolled_back >= 4, "{rolled_back}");

    let deleted = claim_of_peer("deleted", &nfs);
    let old = spec_of(&deleted);
    let pod = json!({"terminationGracePeriodSeconds": 600});
    create_pod("lingering", "any", &[&deleted], pod);
    start_and_leave(&adoption_of(&deleted));
    await_saying("Adoption", &deleted.volume_name, "waiting for pod lingering").await;
    api::erase(CLAIM, "deleted");
    assert_eq!((api::get(CLAIM, "deleted"), api::get(VOLUME, &deleted.volume_name)), (None, None));
    assert_says("adopt default/deleted --roll-back", true, &["Rolled back"]);
    assert_eq!(spec_of(&deleted), old);
}

#[tokio::test]
#[ignore = "needs the lab: make check"]
async fn the_plan_comes_first_and_a_claim_cannot_name_anothers_volume() {
    let _cluster = Cluster::start().await;
    let claim = claim_of_peer("db", &json!({"nfs": {"server": "nas", "path": "/db"}}));
    let volumes = json!([{"name": "db", "persistentVolumeClaim": {"claimName": "db"}}]);
    let spec = json!({"nodeName": "any", "volumes": volumes, "containers": [{"name": "main", "image": "none"}]});
    api::create("Pod", json!({"metadata": {"name": "db-0"}, "spec": spec}));
    let before = api::get(VOLUME, &claim.volume_name);
    assert_says("adopt default/db --yes", false, &["nothing would start pod db-0 again"]);
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1"});
    api::patch("Pod", "db-0", json!({"metadata": {"ownerReferences": [owner]}}));
    let budget = json!({"metadata": {"name": "quorum"}, "spec": {"selector": {}, "minAvailable": 1}});
    api::create("PodDisruptionBudget", budget);
    assert_says("adopt default/db --yes", false, &["budget quorum"]);
    api::delete("PodDisruptionBudget", "quorum");
    assert_says("adopt default/db --dry-run", true, &["must restart: db-0", "Nothing was changed"]);
    assert_says("adopt default/db", false, &["answer y"]);

    Claim::annotated("kube-public", "thief", "").bind(&claim.volume_name);
    assert_says("adopt kube-public/thief --yes", false, &["another claim's"]);
    claim_of_peer("other", &json!({"csi": {"driver": "other.example", "volumeHandle": "1"}}));
    assert_says("adopt default/other --yes", false, &["can be adopted"]);
    assert_eq!(api::get(VOLUME, &claim.volume_name), before);
}

mod guest {
    use super::*;
    use crate::{
        cluster::import::guest::{assert_holds, make_lv, volume_of},
        support::{Backend, sh},
    };

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn an_lv_that_is_refused_goes_back_and_one_that_is_taken_survives_a_kill_after_every_write() {
            let mut cluster = Cluster::on(Backend::Thin).await;
            let node = &cluster.node;
            let of_topolvm = |name: &str| {
                let place = json!({"key": "topology.topolvm.io/node", "operator": "In", "values": [node.name]});
                let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}});
                claim_of_peer(
                    name,
                    &json!({"csi": {"driver": "topolvm.io", "volumeHandle": name}, "nodeAffinity": affinity}),
                )
            };
            let empty = of_topolvm("empty");
            let old = spec_of(&empty);
            assert_says("adopt default/empty --yes", false, &["0 pools on node"]);
            sh(&format!("lvcreate -qq -V 4M --thinpool pool -n empty {}", node.name));
            assert_says(
                "adopt default/empty --yes",
                false,
                &["putting the old PersistentVolume back", "never formats"],
            );
            assert_eq!((spec_of(&empty), node.stored()), (old, vec!["empty".into()]));

            make_lv(node, "db");
            let claim = of_topolvm("db");
            // A write that finds its work done may count again, so every other run gets two.
            let controller = &mut cluster.controller;
            let (mut has_died, mut kills) = (controller.dies_during(&adoption_of(&claim), 1).await, 0);
            while has_died {
                kills += 1;
                assert!(kills < 40, "it makes no progress");
                has_died = controller.dies_again(1 + kills % 2).await;
            }
            assert!(kills >= 6, "{kills}");
            assert_eq!(spec_of(&claim)["persistentVolumeReclaimPolicy"], "Delete");
            let volume = volume_of(node, "db");
            assert_holds(&volume, node, "db").await;
            volume.delete(&cluster.controller).await.unwrap();
            assert_eq!(node.stored(), ["empty"]);
        }
    }
}
