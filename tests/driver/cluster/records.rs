//! Records, node reports and registration.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::json;
use tonic::Code;

use crate::support::{
    Driver, MIB, api, assert_refused,
    cluster::{Claim, Cluster, prepare_node, records_of, start_node},
    csi, eventually, map, sh,
};

async fn capacity(controller: &Driver, pool: &str, node: &str) -> i64 {
    let request = csi::GetCapacityRequest {
        parameters: map(&[("pool", pool), ("csi.storage.k8s.io/fstype", "ext4")]),
        accessible_topology: Some(csi::Topology { segments: map(&[("csi.cistern.dev/node", node)]) }),
        ..Default::default()
    };
    controller.controller().get_capacity(request).await.unwrap().into_inner().available_capacity
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn deleting_a_record_by_hand_destroys_nothing() {
    let mut cluster = Cluster::start().await;
    let volume = cluster.bound_volume(&Claim::create("db")).await;
    volume.mount(&cluster.node).await;
    volume.write_canary(1).unwrap();
    volume.unmount(&cluster.node).await;

    let name = volume.record_key().1;
    sh(&format!("kubectl delete logicalvolume {name} --wait=false"));
    let reopened = sh(&format!(
        r#"kubectl patch logicalvolume {name} --type merge -p '{{"spec": {{"state": "Provisional"}}}}' 2>&1 || true"#
    ));
    assert!(reopened.contains("nothing returns to Provisional"), "{reopened}");
    cluster.node.restart().await;
    volume.mount(&cluster.node).await;
    volume.assert_canary(1);
    volume.unmount(&cluster.node).await;
    volume.delete(&cluster.controller).await.unwrap();
    cluster.await_nothing_left().await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_node_unmounts_and_measures_with_the_api_server_out_of_reach() {
    let mut cluster = Cluster::start().await;
    let volume = cluster.bound_volume(&Claim::create("db")).await;
    volume.mount(&cluster.node).await;
    let (_, account) = cluster.node.env.pop().unwrap();
    let unreachable = cluster.node.path("kubeconfig");
    sh(&format!(r#"sed 's|server: "[^"]*"|server: "https://127.0.0.1:1"|' {account} >{unreachable}"#));
    cluster.node.env.push(("KUBECONFIG".into(), unreachable));
    cluster.node.restart().await;

    volume.mount(&cluster.node).await;
    volume.stats(&cluster.node).await.unwrap();
    volume.unmount(&cluster.node).await;
    assert_refused(volume.stage(&cluster.node).await, Code::Unavailable, "cannot be reached");
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn capacity_follows_each_node_and_a_broken_pool_fails_alone() {
    let mut cluster = Cluster::start().await;
    let (node, home) = (cluster.node.name.clone(), cluster.node.home.clone());
    let pools = format!(
        "{{name: main, type: file, path: {home}/pool, capacity: 256Mi}}, {{name: bad, type: file, path: {home}/log/x}}"
    );
    fs::write(cluster.node.path("config"), format!("pools: [{pools}]")).unwrap();
    cluster.node.restart().await;
    eventually("the new report", async || {
        api::get("NodePools", &node).unwrap()["spec"]["pools"][1]["problem"].is_string()
    })
    .await;

    let controller = &cluster.controller;
    let in_pool = |pool| csi::CreateVolumeRequest {
        parameters: map(&[("pool", pool)]),
        ..controller.request(&node, 32, controller.capability(&[]))
    };
    eventually("the controller see it", async || {
        controller.try_create(in_pool("bad")).await.unwrap_err().code() != Code::InvalidArgument
    })
    .await;
    assert_refused(controller.try_create(in_pool("bad")).await, Code::ResourceExhausted, "Not a directory");
    controller.try_create(in_pool("main")).await.unwrap();
    eventually("less room", async || capacity(controller, "main", &node).await == 224 * MIB).await;
    assert_eq!((capacity(controller, "bad", &node).await, capacity(controller, "main", "unknown").await), (0, 0));
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_long_named_node_gets_a_short_topology_value_and_its_zone() {
    let _cluster = Cluster::start().await;
    let mut node = prepare_node();
    let name = format!("{}.{}example", node.name, "a-long-domain.".repeat(5));
    api::create("Node", json!({"metadata": {"name": name, "labels": {"topology.kubernetes.io/zone": "east"}}}));
    *node.args.last_mut().unwrap() = name.clone();
    node.run().await;
    let info = node.node().node_get_info(csi::NodeGetInfoRequest {}).await.unwrap().into_inner();
    let segments = info.accessible_topology.unwrap().segments;
    assert_eq!(
        (info.node_id, segments["csi.cistern.dev/node"].len(), &*segments["csi.cistern.dev/zone"]),
        (name.clone(), 63, "east")
    );
    eventually("a report that its Node owns", async || {
        api::get("NodePools", &name).is_some_and(|report| report["metadata"]["ownerReferences"][0]["name"] == name)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_refused_registration_is_offered_again_on_a_new_socket() {
    use csi::registration::{InfoRequest, RegistrationStatus, registration_client::RegistrationClient};

    let _cluster = Cluster::start().await;
    let mut node = prepare_node();
    node.args.extend(["--registration-dir".into(), node.path("registry")]);
    node.run().await;
    let socket = node.path("registry/csi.cistern.dev@reg.sock");
    // The link keeps the first socket's inode number from being used again.
    eventually("the socket", async || fs::hard_link(&socket, node.path("first")).is_ok()).await;
    let first = fs::metadata(node.path("first")).unwrap().ino();
    let connect = async || RegistrationClient::connect(format!("unix://{socket}")).await;

    eventually("a listener", async || connect().await.is_ok()).await;
    let refusal = RegistrationStatus { plugin_registered: false, error: "the API server cannot be reached".into() };
    connect().await.unwrap().notify_registration_status(refusal).await.unwrap();
    let is_new = || fs::metadata(&socket).is_ok_and(|file| file.ino() != first);
    eventually("a new socket", async || is_new() && connect().await.is_ok()).await;
    let info = connect().await.unwrap().get_info(InfoRequest {}).await.unwrap().into_inner();
    assert_eq!((&*info.name, info.endpoint), ("csi.cistern.dev", node.path("csi.sock")));
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn nfs_work_passes_to_another_agent_when_its_own_is_gone() {
    let mut cluster = Cluster::start().await;
    cluster.node.kill().await;
    let mut request = cluster.controller.request("handed-on", 1, cluster.controller.capability(&[]));
    request.parameters = map(&[("server", "127.0.0.1"), ("share", "/export")]);
    let replace = async {
        eventually("the record", async || !records_of(&cluster.node).is_empty()).await;
        let heir = start_node(prepare_node()).await;
        // This machine's kernel may have no NFS. All that matters here is which agent tries the mount.
        fs::write(heir.path("script"), "#!/bin/sh\necho the heir tried >&2; exit 32").unwrap();
        sh(&format!(
            "install {0}/script {0}/bin/mount.nfs; kubectl delete nodepools {1}",
            heir.home, cluster.node.name
        ));
        heir
    };
    let (outcome, heir) = tokio::join!(cluster.controller.try_create(request), replace);
    assert_refused(outcome, Code::FailedPrecondition, "the heir tried");
    assert!(records_of(&cluster.node).is_empty() && records_of(&heir).is_empty());
}
