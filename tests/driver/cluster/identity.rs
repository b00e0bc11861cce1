//! Whose storage is whose: clusters that share storage, and claims that are applied again after etcd is lost.

use serde_json::json;
use tonic::Code;

use crate::support::{
    Backend, Driver, Volume,
    api::{self, VOLUME},
    assert_refused,
    cluster::{Claim, Cluster, assert_says, lose_etcd, prepare_node, records_of, register, start_node},
    eventually, sh,
};

fn own_uid() -> String {
    api::get("Namespace", "kube-system").unwrap()["metadata"]["uid"].as_str().unwrap().into()
}

fn label_file(node: &Driver, volume: &Volume) -> String {
    let directory = if node.backend.is_nfs() { format!("{}/.cistern", node.share()) } else { node.path("pool") };
    sh(&format!(r#"grep -l '"volumeId":"{}"' {directory}/*.json"#, volume.id))
}

fn label(node: &Driver, volume: &Volume) -> String {
    sh(&match node.backend {
        Backend::Thick | Backend::Thin => format!("lvs --noheadings -o lv_tags {}/{}", node.name, volume.id),
        _ => format!("cat {}", label_file(node, volume)),
    })
}

/// The namespace `kube-system` cannot be made anew, so the storage is given to a cluster from before this one instead.
/// With no `uid` it gets the label that 0.1.0 wrote.
fn give_to(uid: Option<&str>, node: &Driver, volume: &Volume) {
    if matches!(node.backend, Backend::Thick | Backend::Thin) {
        let tags = label(node, volume);
        let is_replaced = |tag: &&str| ["/cluster=", "/made=", "/used="].iter().any(|key| tag.contains(key));
        let old = tags.split(',').filter(is_replaced).map(|tag| format!("--deltag {tag}"));
        let changes: Vec<_> = old.chain(uid.map(|uid| format!("--addtag cistern1/cluster={uid}"))).collect();
        sh(&format!("lvchange -qq {} {}/{}", changes.join(" "), node.name, volume.id));
        return;
    }
    let mut label: serde_json::Value = serde_json::from_str(&label(node, volume)).unwrap();
    let fields = label.as_object_mut().unwrap();
    fields.retain(|key, _| key != "cluster" && key != "used");
    fields.extend(uid.map(|uid| ("cluster".into(), json!(uid))));
    fields["madeAt"] = json!(1);
    std::fs::write(label_file(node, volume), label.to_string()).unwrap();
}

/// A `standalone` is a cluster of its own, and has the same default installation name.
async fn a_neighbours_storage(backend: Backend) {
    let cluster = Cluster::on(backend).await;
    let mut neighbour = Driver::prepare(Backend::File, 0);
    sh(&format!("cp {} {}", cluster.node.path("config"), neighbour.path("config")));
    neighbour.run().await;
    let theirs = neighbour.try_create(cluster.node.request("theirs", 16, cluster.node.capability(&[]))).await.unwrap();
    theirs.mount(&neighbour).await;
    theirs.write_canary(1).unwrap();
    theirs.unmount(&neighbour).await;
    let claim = Claim::create("ours");
    let ours = cluster.used_volume(&claim).await;
    claim.vanish();
    ours.lose_record();

    let said = assert_says("orphans --delete --yes", true, &[&format!("deleted {}", ours.id)]);
    theirs.assert_intact(&neighbour).await;
    assert!(said.contains("OtherCluster"), "{said}");
    assert_says("recover", true, &["--from-cluster standalone-", "0 recovered"]);

    // The command of 0.1.0 asks for whatever is listed.
    let errand = json!({"token": "old", "expiresAt": i64::MAX, "remove": [theirs.id]}).to_string();
    api::patch("NodePools", &cluster.node.name, json!({"metadata": {"annotations": {"cistern.dev/errand1": errand}}}));
    eventually("the answer", async || {
        api::get("NodePools", &cluster.node.name).unwrap()["spec"]["sweep"]["errand"] == "old"
    })
    .await;
    theirs.assert_intact(&neighbour).await;

    assert_says(&format!("orphans --delete --yes {}", theirs.id), true, &["deleted"]);
    cluster.node.assert_clean();
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_neighbours_storage_is_neither_recovered_nor_deleted_unless_it_is_named() {
    a_neighbours_storage(Backend::File).await;
}

async fn storage_of_the_last_release(backend: Backend) {
    let cluster = Cluster::on(backend).await;
    let (node, claims) = (&cluster.node, ["kept", "lost"].map(Claim::create));
    let (kept, lost) = (cluster.used_volume(&claims[0]).await, cluster.used_volume(&claims[1]).await);
    claims[1].vanish();
    lost.lose_record();
    give_to(None, node, &kept);
    give_to(None, node, &lost);
    assert_says("orphans --delete --yes", true, &["its cluster is unknown"]);
    eventually("the label brought up to date", async || label(node, &kept).contains(&own_uid())).await;
    assert!(backend.is_nfs() || label(node, &kept).replace("\":", "=").contains("used=true"));
    assert_says("recover", true, &["1 recovered"]);
    lost.assert_intact(node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn storage_that_names_no_cluster_is_spared_recovered_and_labelled() {
    storage_of_the_last_release(Backend::File).await;
}

/// What the provisioner is told once the controller has caught up with the agents.
async fn await_refusal(cluster: &Cluster, node: &Driver, claim: &Claim, words: &str) {
    eventually(words, async || {
        let refusal = cluster.provision_on(node, claim, 16).await.expect_err("it got a new volume");
        refusal.code() == Code::Unavailable && refusal.message().contains(words)
    })
    .await;
}

async fn a_claim_is_applied_before_recover(backend: Backend) {
    let mut cluster = Cluster::on(backend).await;
    let old = Claim::create("db");
    let volume = cluster.used_volume(&old).await;
    cluster.node.kill().await;
    lose_etcd();
    api::erase_all(&["NodePools"]);
    give_to(Some("lost"), &cluster.node, &volume);
    sh(&format!("cd {}; rm -rf exports cluster.json", cluster.node.path("state")));
    cluster.node.run().await;

    let claim = Claim::create("db");
    eventually("the report", async || api::get("NodePools", &cluster.node.name).is_some()).await;
    await_refusal(&cluster, &cluster.node, &claim, &volume.id).await;
    assert_says("orphans --delete --yes", true, &["its id"]);
    if backend.is_nfs() {
        // No node remembers that cluster, so it could be a neighbour.
        assert_says("recover", true, &["1 of cluster lost", "0 recovered"]);
        assert_says("recover --from-cluster lost", true, &["for claim default/db"]);
    } else {
        assert_says("recover", true, &["for claim default/db"]);
    }
    await_refusal(&cluster, &cluster.node, &claim, "Kubernetes to bind").await;
    assert_eq!(api::list(VOLUME)[0]["spec"]["csi"]["volumeHandle"], volume.id);
    eventually("the new owner", async || label(&cluster.node, &volume).contains(&own_uid())).await;
    assert!(!label(&cluster.node, &volume).contains("lost"));
    volume.assert_intact(&cluster.node).await;
    assert_eq!(records_of(&cluster.node).len(), 1);
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_that_is_applied_before_recover_waits_and_then_gets_its_data() {
    a_claim_is_applied_before_recover(Backend::File).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_claim_waits_for_its_data_on_any_node_unless_it_opts_out_and_that_data_is_still_spared() {
    let cluster = Cluster::start().await;
    let other = cluster.add_node(prepare_node()).await;
    let volume = cluster.used_volume(&Claim::create("db")).await;
    lose_etcd();
    let claim = Claim::create("db");
    assert_refused(cluster.provision(&claim).await, Code::Unavailable, "cistern recover");
    eventually("the report", async || {
        api::get("NodePools", &cluster.node.name).unwrap()["spec"]["sweep"]["strays"].is_array()
    })
    .await;
    // Once the controller has seen a later report, it has seen that one.
    let _third = cluster.add_node(prepare_node()).await;
    assert_refused(cluster.provision_on(&other, &claim, 16).await, Code::Unavailable, &volume.id);

    claim.patch(json!({"metadata": {"annotations": {"cistern.dev/ignoreOrphans": "true"}}}));
    eventually("a new volume", async || cluster.provision(&claim).await.is_ok()).await;
    cluster.bound_volume(&claim).await;
    assert_says("orphans --delete --yes", true, &["a claim has its name"]);
    assert_says("recover", true, &["released"]);
    volume.assert_intact(&cluster.node).await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_new_controller_waits_for_agents_that_are_still_starting() {
    let mut cluster = Cluster::start().await;
    let late = prepare_node();
    register(&late.name);
    let labels = json!({"app.kubernetes.io/name": "cistern", "app.kubernetes.io/component": "node"});
    let spec = json!({"nodeName": late.name, "containers": [{"name": "cistern", "image": "cistern"}]});
    api::create("cistern-system/Pod", json!({"metadata": {"name": "agent", "labels": labels}, "spec": spec}));
    cluster.controller.restart().await;
    let claim = Claim::create("db");
    assert_refused(cluster.provision(&claim).await, Code::Unavailable, &late.name);
    let _late = start_node(late).await;
    eventually("a volume", async || cluster.provision(&claim).await.is_ok()).await;
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_neighbours_directories_on_one_export() {
        a_neighbours_storage(Backend::Nfs4).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn tags_that_name_no_cluster() {
        storage_of_the_last_release(Backend::Thin).await;
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_claim_waits_for_its_directory_on_an_export_that_no_node_remembers() {
            a_claim_is_applied_before_recover(Backend::Nfs4).await;
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_claim_waits_for_its_thin_volume() {
            a_claim_is_applied_before_recover(Backend::Thin).await;
        }
    }
}
