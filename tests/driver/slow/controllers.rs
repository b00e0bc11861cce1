//! Cistern among Kubernetes' real binder, scheduler, StatefulSet controller, garbage collector and provisioner.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::service::Service;
use crate::support::{
    Backend, Driver,
    api::{self, CLAIM, VOLUME},
    cluster::{
        Claim, Cluster, as_node, assert_says, create_class, lose_etcd, prepare_controller, prepare_node, records_of,
    },
    eventually,
};

/// A claim for which the scheduler has chosen `node`.
fn claim_on(node: &Driver, name: &str, class: &str) -> Claim {
    let mut claim = Claim::manifest(name);
    claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/selected-node": node.name});
    claim["spec"]["storageClassName"] = json!(class);
    Claim::from(&api::create(CLAIM, claim))
}

/// Starts the provisioner again whenever a slow moment has cost it its lease.
async fn with(provisioner: &mut Service, what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, async || {
        provisioner.revive();
        holds()
    })
    .await;
}

fn is_bound(claim: &Claim) -> bool {
    claim.object().is_some_and(|claim| claim["status"]["phase"] == "Bound")
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn with_node_finalize_a_stateful_set_starts_again_on_another_node() {
    let mut controller = prepare_controller();
    controller.args.push("--node-finalize".into());
    let mut cluster = Cluster::of(prepare_node(), controller).await;
    let _kubernetes = (Service::controller_manager(&cluster.controller), Service::scheduler(&cluster.controller));
    let mut provisioner = Service::provisioner(&cluster.controller, true);
    let labels = json!({"app": "db"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pod, "volumeClaimTemplates": [Claim::manifest("data")]});
    api::create("StatefulSet", json!({"metadata": {"name": "db"}, "spec": spec}));
    let runs_on = |node: &Driver| api::get("Pod", "db-0").is_some_and(|pod| pod["spec"]["nodeName"] == node.name);
    with(&mut provisioner, "the pod scheduled", || runs_on(&cluster.node)).await;

    // The controller was on that node too, and misses the deletion.
    let heir = cluster.add_node(prepare_node()).await;
    cluster.node.kill().await;
    cluster.controller.kill().await;
    api::delete("Node", &cluster.node.name);
    let report = || api::get("NodePools", &cluster.node.name);
    eventually("the report held", async || report().unwrap()["metadata"]["deletionTimestamp"].is_string()).await;
    cluster.controller.run().await;

    with(&mut provisioner, "the pod on the other node", || runs_on(&heir)).await;
    with(&mut provisioner, "only the new PV", || api::list(VOLUME).len() == 1 && report().is_none()).await;
    assert_eq!((records_of(&cluster.node).len(), records_of(&heir).len()), (0, 1));
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_pod_with_several_new_claims_lands_on_a_node_that_has_room_for_all() {
    let cluster = Cluster::of(as_node(Driver::prepare(Backend::File, 24)), prepare_controller()).await;
    let (small, roomy) = (&cluster.node, cluster.add_node(prepare_node()).await);
    let set_cordon = |is_on: bool| api::patch("Node", &roomy.name, json!({"spec": {"unschedulable": is_on}}));
    set_cordon(true);
    let _kubernetes = (Service::controller_manager(&cluster.controller), Service::scheduler(&cluster.controller));
    let _provisioner = Service::lone_provisioner(&cluster.controller);
    let claims = ["data", "log"].map(Claim::create);
    let volumes = claims.each_ref().map(|it| json!({"name": it.name, "persistentVolumeClaim": {"claimName": it.name}}));
    let spec = json!({"volumes": volumes, "containers": [{"name": "main", "image": "none"}]});
    api::create("Pod", json!({"metadata": {"name": "db"}, "spec": spec}));
    eventually("the small node given up", async || {
        claims.iter().any(|claim| claim.events().contains("of its pod as well"))
    })
    .await;
    assert_eq!((api::list(VOLUME).len(), small.stored().iter().filter(|name| name.contains(".img")).count()), (0, 1));

    // Without published capacities, the scheduler could choose the full node again and again.
    api::patch("Node", &small.name, json!({"spec": {"unschedulable": true}}));
    set_cordon(false);
    eventually("the pod on the other node", async || api::get("Pod", "db").unwrap()["spec"]["nodeName"] == roomy.name)
        .await;
    assert_eq!(records_of(&roomy).len(), 2);
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn whichever_of_claim_class_and_pv_goes_first_the_reclaim_policy_is_honoured() {
    let cluster = Cluster::start().await;
    let node = &cluster.node;
    let _kubernetes = Service::controller_manager(node);
    let mut provisioner = Service::provisioner(&cluster.controller, true);
    for (class, policy) in [("deleting", "Delete"), ("retaining", "Retain"), ("short-lived", "Delete")] {
        create_class(class, node, policy);
    }
    let (deleted, retained) = (claim_on(node, "deleted", "deleting"), claim_on(node, "retained", "retaining"));
    with(&mut provisioner, "both bound", || is_bound(&deleted) && is_bound(&retained)).await;
    let is_retained = |record: &Value| record["status"]["tenure"]["retain"] == true;
    eventually("the policy noted", async || records_of(node).iter().any(is_retained)).await;

    // With its class gone, as when its namespace is deleted, the provisioner never calls again.
    node.signal(Signal::SIGSTOP);
    let abandoned = claim_on(node, "abandoned", "short-lived");
    with(&mut provisioner, "a third record", || records_of(node).len() == 3).await;
    api::delete("StorageClass", "short-lived");
    abandoned.delete();
    node.signal(Signal::SIGCONT);

    for claim in [&deleted, &retained] {
        api::delete(VOLUME, &claim.volume_name);
        claim.delete();
    }
    with(&mut provisioner, "only the retained volume", || {
        api::list(CLAIM).is_empty() && api::list(VOLUME).is_empty() && records_of(node).len() == 1
    })
    .await;
    assert_says("orphans --delete --yes", true, &["default/retained", "retained;"]);
    assert_eq!(node.stored().len(), 2);
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn after_etcd_is_lost_a_claim_that_is_applied_again_gets_its_old_volume() {
    let cluster = Cluster::start().await;
    let old = Claim::create("db");
    let volume = cluster.used_volume(&old).await;
    lose_etcd();
    assert_says("recover", true, &["1 recovered"]);
    let _kubernetes = Service::controller_manager(&cluster.node);
    let mut provisioner = Service::provisioner(&cluster.controller, true);
    let new = Claim::create("db");
    with(&mut provisioner, "the claim bound", || is_bound(&new)).await;
    assert_eq!(new.object().unwrap()["spec"]["volumeName"], old.volume_name);
    volume.assert_intact(&cluster.node).await;

    api::patch(VOLUME, &old.volume_name, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    new.delete();
    with(&mut provisioner, "the PV gone", || api::list(VOLUME).is_empty()).await;
    cluster.await_nothing_left().await;
}
