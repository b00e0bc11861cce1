//! What a controller does with claims when it stops.

use serde_json::json;

use crate::support::{
    api,
    cluster::{Claim, Cluster, prepare_controller, prepare_node, records_of},
    eventually,
};

const DEPLOYMENT: &str = "cistern-system/Deployment";
const CLONING: &str = "provisioner.storage.kubernetes.io/cloning-protection";

fn source_of_a_clone(name: &str, driver: &str) -> Claim {
    let claim = Claim::create(name);
    let reference =
        json!({"namespace": claim.namespace, "name": name, "uid": claim.object().unwrap()["metadata"]["uid"]});
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "16Mi"}, "claimRef": reference,
        "csi": {"driver": driver, "volumeHandle": "written-by-hand"},
    });
    api::create(api::VOLUME, json!({"metadata": {"name": name}, "spec": spec}));
    claim.bind(name);
    claim.patch(json!({"metadata": {"finalizers": [CLONING, "example.com/hold"]}}));
    claim
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn only_an_uninstall_releases_claims_and_their_volumes_wait_for_the_next_controller() {
    let mut controller = prepare_controller();
    controller.args.push("--deployment=cistern-controller".into());
    let mut cluster = Cluster::of(prepare_node(), controller).await;
    let labels = json!({"app": "cistern"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    api::create(DEPLOYMENT, json!({"metadata": {"name": "cistern-controller"}, "spec": spec}));
    let (ours, foreign) = (source_of_a_clone("ours", "csi.cistern.dev"), source_of_a_clone("foreign", "example.com"));
    let (victim, waiting) = (Claim::create("victim"), Claim::create("waiting"));
    let volume = cluster.provision(&waiting).await.unwrap();
    cluster.provision(&victim).await.unwrap();
    let finalizers = |claim: &Claim| claim.object().unwrap()["metadata"]["finalizers"].clone();

    cluster.controller.stop().await;
    assert!(victim.is_guarded() && waiting.is_guarded());
    assert_eq!(finalizers(&ours), json!([CLONING, "example.com/hold"]));

    cluster.controller.run().await;
    api::erase(DEPLOYMENT, "cistern-controller");
    cluster.controller.stop().await;
    assert!(!victim.is_guarded() && !waiting.is_guarded());
    assert_eq!(finalizers(&ours), json!(["example.com/hold"]));
    assert_eq!(finalizers(&foreign), json!([CLONING, "example.com/hold"]));
    victim.delete();
    victim.await_gone().await;
    assert_eq!(records_of(&cluster.node).len(), 2);

    cluster.controller.run().await;
    eventually("the deleted claim's volume gone", async || records_of(&cluster.node).len() == 1).await;
    assert_eq!(cluster.provision(&waiting).await.unwrap().id, volume.id);
    assert!(waiting.is_guarded());
}
