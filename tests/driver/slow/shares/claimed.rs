//! ReadWriteMany claims.

use serde_json::json;
use tonic::Code;

use super::{OWN_CLAIM, OWN_SERVICE, OWN_SET, await_no_share_object, labelled, start};
use crate::support::{
    Backend, Driver, Volume,
    api::{self, VOLUME},
    assert_refused, block,
    cluster::{Claim, Cluster, assert_says, prepare_node, records_of},
    csi::{self, volume_capability::access_mode::Mode},
    eventually, filesystem,
    operations::{await_end, await_saying, start_and_leave},
    sh, with_mode,
};

fn many(mut request: csi::CreateVolumeRequest, parameter: &str) -> csi::CreateVolumeRequest {
    request.volume_capabilities[0] = with_mode(request.volume_capabilities[0].clone(), Mode::MultiNodeMultiWriter);
    request.parameters.insert("readWriteMany".into(), parameter.into());
    request
}

/// The volume that kubelet would mount for the server of the node's one share.
async fn backing_on(node: &Driver) -> Volume {
    let share = records_of(node).remove(0);
    let volume_id = format!("backing-{}", share["spec"]["volumeId"].as_str().unwrap());
    let is_it = |found: &serde_json::Value| found["spec"]["csi"]["volumeHandle"] == volume_id;
    eventually("the server's volume", async || labelled(VOLUME).iter().any(is_it)).await;
    Volume::new(node, csi::Volume { volume_id, ..Default::default() }, filesystem("", &[]))
}

#[tokio::test]
async fn what_cannot_be_shared_is_refused_with_the_reason() {
    let driver = Driver::start(Backend::File).await;
    for (capability, parameter, words) in [
        (filesystem("", &[]), "", "readWriteMany: \"true\""),
        (filesystem("", &[]), "yes", "\"yes\" is not true, false or always"),
        (block(), "true", "a block device cannot be shared"),
        (filesystem("", &[]), "true", "shares need a cluster"),
    ] {
        let request = many(driver.request("many", 16, capability), parameter);
        assert_refused(driver.try_create(request).await, Code::InvalidArgument, words);
    }
    driver.assert_clean();
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_server_lives_as_long_as_its_volume_and_not_as_its_record() {
    let (cluster, _kubernetes) = start().await;
    let claim = Claim::create("many");
    let volume =
        cluster.controller.try_create(many(Cluster::request(&cluster.node, &claim, 16), "true")).await.unwrap();
    assert_eq!(volume.made.accessible_topology, []);
    claim.take(&volume).await;
    eventually("an address", async || volume.record().unwrap()["status"]["address"].is_string()).await;
    let address = volume.record().unwrap()["status"]["address"].clone();
    assert_eq!(labelled(OWN_SERVICE)[0]["spec"]["clusterIP"], address);

    let backing = backing_on(&cluster.node).await;
    backing.mount(&cluster.node).await;
    backing.write_canary(1).unwrap();

    let snapshot = volume.snapshot(&cluster.controller, "saved").await;
    assert_refused(
        cluster.provision_from(&snapshot, &Claim::create("plain")).await,
        Code::InvalidArgument,
        "only into a share",
    );
    cluster.controller.delete_snapshot(&snapshot).await.unwrap();
    // A label that differs from the share's only where the names of its objects do not show it.
    let forged = format!("share1-{}-{}", "0".repeat(32), volume.id.rsplit('-').next().unwrap());
    let mut forgery = Claim::manifest("forged");
    forgery["metadata"]["labels"] = json!({"cistern.dev/share": forged});
    api::create(OWN_CLAIM, forgery);

    let server = labelled(OWN_SET)[0]["metadata"]["uid"].clone();
    volume.lose_record();
    eventually("the loss noticed", async || cluster.controller.log().contains("to restore its record")).await;
    assert_says("recover", true, &["1 recovered"]);
    eventually("the old address", async || volume.record().unwrap()["status"]["address"] == address).await;
    assert_eq!(labelled(OWN_SET)[0]["metadata"]["uid"], server);
    api::erase(OWN_CLAIM, "forged");

    let request = csi::DeleteVolumeRequest { volume_id: volume.id.clone(), ..Default::default() };
    assert_refused(
        cluster.controller.controller().delete_volume(request).await,
        Code::Unavailable,
        "its NFS server to stop",
    );
    await_no_share_object().await;
    backing.assert_canary(1);
    backing.unmount(&cluster.node).await;
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_share_moves_with_its_server_and_takes_another_export_policy() {
    let (cluster, _kubernetes) = start().await;
    let (far, claim) = (cluster.add_node(prepare_node()).await, Claim::create("many"));
    let volume =
        cluster.controller.try_create(many(Cluster::request(&cluster.node, &claim, 16), "true")).await.unwrap();
    claim.take(&volume).await;
    let backing = backing_on(&cluster.node).await;
    backing.mount(&cluster.node).await;
    start_and_leave(&format!("move many --to {} --yes", far.name));
    await_saying("Move", &claim.volume_name, "is mounted at").await;
    assert_eq!(labelled(OWN_SET).len(), 0, "the server is stopped before the last changes are read");
    backing.write_canary(1).unwrap();
    backing.unmount(&cluster.node).await;
    await_end("Move", &claim.volume_name, "Succeeded").await;
    backing_on(&far).await.assert_intact(&far).await;
    cluster.await_nothing_left().await;
    eventually("one server", async || [OWN_SET, OWN_SERVICE, VOLUME].iter().all(|kind| labelled(kind).len() == 1))
        .await;

    api::erase_all(&["ExportPolicy"]);
    api::create("ExportPolicy", json!({"metadata": {"name": "reading"}, "spec": {"rules": [{"readOnly": true}]}}));
    let template = || labelled(OWN_SET).pop().unwrap_or_default()["spec"]["template"].take();
    let before = template();
    claim.annotate("exportPolicy", "reading");
    claim.await_event("exportPolicy is now reading").await;
    eventually("the server changed", async || ![&before, &json!(null)].contains(&&template())).await;
    api::delete("ExportPolicy", "reading");
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_node_is_admitted_until_its_node_object_goes() {
    let (mut cluster, _kubernetes) = start().await;
    let name = cluster.node.name.clone();
    let policy = || api::get("cistern-system/NetworkPolicy", "cistern-share-clients").unwrap_or_default();
    let clients =
        || api::get("cistern-system/ConfigMap", "cistern-share-clients").unwrap_or_default()["data"].to_string();
    eventually("the node listed", async || clients().contains(&name)).await;
    let lab = json!({"ipBlock": {"cidr": "10.77.0.1/32"}});
    assert!(policy()["spec"]["ingress"][0]["from"].as_array().unwrap().contains(&lab), "{}", policy());

    cluster.node.kill().await;
    api::erase("NodePools", &name);
    api::delete("cistern-system/NetworkPolicy", "cistern-share-clients");
    cluster.controller.stop().await;
    cluster.controller.run().await;
    eventually("the policy made again", async || !policy().is_null()).await;
    assert!(policy()["spec"]["ingress"][0]["from"].as_array().unwrap().contains(&lab), "{}", policy());

    api::delete("Node", &name);
    let other = cluster.add_node(prepare_node()).await;
    eventually("only the new node", async || clients().contains(&other.name) && !clients().contains(&name)).await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn cilium_is_told_to_admit_the_nodes() {
    let name = "ciliumnetworkpolicies.cilium.io";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
        "spec": {
            "group": "cilium.io", "scope": "Namespaced",
            "names": {"kind": "CiliumNetworkPolicy", "plural": "ciliumnetworkpolicies"},
            "versions": [{"name": "v2", "served": true, "storage": true, "schema": schema}],
        },
    });
    sh(&format!("kubectl apply -f - <<<'{definition}' && kubectl wait --for condition=Established crd/{name}"));
    let (_cluster, _kubernetes) = start().await;
    let policy = || sh(&format!("kubectl get -n cistern-system {name} -o jsonpath='{{.items[*].spec}}'"));
    eventually("the policy", async || !policy().is_empty()).await;
    let spec: serde_json::Value = serde_json::from_str(&policy()).unwrap();
    assert_eq!(spec["endpointSelector"]["matchLabels"], json!({"app.kubernetes.io/component": "share-server"}));
    assert_eq!(spec["ingress"][0]["fromEntities"], json!(["host", "remote-node"]));
    assert_eq!(spec["ingress"][0]["toPorts"][0]["ports"][0], json!({"port": "12049", "protocol": "TCP"}));
}

mod long {
    use super::*;
    use crate::slow::snapshotter::{Definitions, publish};

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn a_share_is_reverted_once_its_server_has_stopped_and_is_then_served_again() {
        let (cluster, _kubernetes) = start().await;
        let (definitions, node, claim) = (Definitions::install(), &cluster.node, Claim::create("many"));
        let volume = cluster.controller.try_create(many(Cluster::request(node, &claim, 16), "true")).await.unwrap();
        claim.take(&volume).await;
        let backing = backing_on(node).await;
        backing.mount(node).await;
        backing.write_canary(1).unwrap();
        publish("saved", &volume.snapshot(&cluster.controller, "saved").await, "many").await.unwrap();
        backing.write_canary(2).unwrap();
        let address = volume.record().unwrap()["status"]["address"].take();

        start_and_leave("revert many --to saved --yes");
        await_saying("Revert", &volume.id, "is mounted at").await;
        assert_eq!(labelled(OWN_SET).len(), 0);
        backing.unmount(node).await;
        await_end("Revert", &volume.id, "Succeeded").await;
        eventually("its server", async || labelled(OWN_SET).len() == 1).await;
        assert!(address.is_string() && volume.record().unwrap()["status"]["address"] == address);
        backing.assert_intact(node).await;
        definitions.remove();
    }
}
