//! One NFS volume in two namespaces.

mod guest {
    use serde_json::json;
    use tonic::Code;

    use crate::support::{
        Backend, Volume, api, assert_refused,
        cluster::{Claim, Cluster, assert_says},
        eventually, examples, sh,
    };

    const REFERENCE: &str = "kube-public/VolumeReference";
    const POD: &str = "kube-public/Pod";

    async fn await_right(volume: &Volume, right: &str) {
        eventually(right, async || volume.record().unwrap()["spec"]["grants"][0]["right"] == right).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn both_sides_must_agree_either_can_withdraw_and_the_data_stays_until_the_last_claim_goes() {
        let cluster = Cluster::on(Backend::Nfs4).await;
        let changes = [("research", "default"), ("reports", "kube-public")];
        let [mut owner, reference, guest] = examples::objects(examples::ACROSS_NAMESPACES, &changes);
        owner["metadata"]["annotations"]["cistern.dev/protocol"] = "file".into();
        owner["metadata"]["annotations"]["cistern.dev/unixPermissions"] = "0711".into();
        let (node, owner) = (&cluster.node, Claim::from(&api::create(api::CLAIM, owner)));
        let refer = || api::create(REFERENCE, reference.clone());
        let offer =
            |list: &str| owner.patch(json!({"metadata": {"annotations": {"cistern.dev/shareToNamespace": list}}}));
        let volume = cluster.used_volume(&owner).await;
        assert_eq!(sh(&format!("stat -c %a {}/{}", node.share(), owner.volume_name)), "711");

        let guest = Claim::from(&api::create("kube-public/PersistentVolumeClaim", guest));
        offer("kube-public");
        assert_refused(cluster.provision(&guest).await, Code::Unavailable, "a VolumeReference");
        offer("other");
        refer();
        assert_refused(cluster.provision(&guest).await, Code::Unavailable, "to list kube-public");
        offer("other, kube-public");
        assert_refused(cluster.provision_with(&guest, 32, &[]).await, Code::OutOfRange, "another claim's");
        let shared = cluster.bound_volume(&guest).await;
        assert_refused(shared.cut(&cluster.controller, "taken").await, Code::FailedPrecondition, "another claim's");
        shared.mount(node).await;
        shared.assert_canary(1);
        shared.write_canary(2).unwrap();

        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": guest.name}}]);
        let spec = json!({
            "nodeName": node.name, "terminationGracePeriodSeconds": 0,
            "volumes": volumes, "containers": [{"name": "main", "image": "none"}],
        });
        api::create(POD, json!({"metadata": {"name": "writer"}, "spec": spec}));
        offer("kube-public:ro");
        eventually("the writer evicted", async || api::get(POD, "writer").is_none()).await;
        let reader = shared.for_pod("reader");
        reader.publish(node, false).await.unwrap();
        assert_eq!(reader.write_canary(3).unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
        reader.unpublish(node).await.unwrap();

        api::delete(REFERENCE, "corpus");
        await_right(&volume, "Withdrawn").await;
        assert_refused(reader.publish(node, false).await, Code::FailedPrecondition, "no longer shared");
        eventually("an event", async || guest.events().contains("ShareWithdrawn")).await;
        shared.unmount(node).await;
        refer();
        volume.lose_record();
        assert_says("recover", true, &["1 recovered"]);
        await_right(&volume, "ReadOnly").await;

        volume.delete(&cluster.controller).await.unwrap();
        owner.vanish();
        shared.mount(node).await;
        shared.assert_canary(2);
        shared.unmount(node).await;
        eventually("the last deletion", async || shared.delete(&cluster.controller).await.is_ok()).await;
        cluster.await_nothing_left().await;
        api::delete(REFERENCE, "corpus");
    }
}
