//! One NFS volume in two namespaces.

mod guest {
    use std::{
        os::unix::process::ExitStatusExt,
        process::{Child, Command},
    };

    use serde_json::json;
    use tonic::Code;
    use uuid::Uuid;

    use crate::support::{
        Backend, Driver, Volume, api, assert_refused,
        cluster::{Claim, Cluster, assert_says},
        eventually, examples,
        pods::{await_expulsion, remove_stubborn_pod, stubborn_pod},
        sh,
    };

    const REFERENCE: &str = "kube-public/VolumeReference";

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

        stubborn_pod("kube-public", &node.name, &guest.name, &json!({}));
        offer("kube-public:ro");
        await_expulsion("kube-public").await;
        remove_stubborn_pod("kube-public");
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

    /// A process in a pod's cgroup, and a mount where kubelet would put that pod's.
    struct RunningPod {
        process: Child,
        volume: Volume,
    }

    impl RunningPod {
        async fn start(node: &Driver, volume: &Volume, read_only: bool, systemd: bool) -> Self {
            let uid = Uuid::new_v4().to_string();
            let name =
                if systemd { format!("kubepods-pod{}.slice", uid.replace('-', "_")) } else { format!("pod{uid}") };
            let (cgroup, directory) = (
                format!("/sys/fs/cgroup/withdrawal/{name}/main"),
                node.path(&format!("pods/{uid}/volumes/kubernetes.io~csi/pv")),
            );
            let process = Command::new("sleep").arg("600").spawn().unwrap();
            sh(&format!("mkdir -p {cgroup} {directory}; echo {} >{cgroup}/cgroup.procs", process.id()));
            let volume = Volume { target: format!("{directory}/mount"), ..volume.clone() };
            volume.publish(node, read_only).await.unwrap();
            Self { process, volume }
        }

        fn is_killed(&mut self) -> bool {
            self.process.try_wait().unwrap().is_some_and(|status| status.signal() == Some(9))
        }
    }

    impl Drop for RunningPod {
        fn drop(&mut self) {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }

    /// The pods are in no API object, as after a deletion by force. The agent looks at once when it starts.
    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn the_node_kills_a_pod_that_outlasts_its_access_and_no_other() {
        let mut cluster = Cluster::on(Backend::Nfs4).await;
        let owner = Claim::annotated("default", "corpus", "shareToNamespace=kube-public");
        let changes = [("research", "default"), ("reports", "kube-public")];
        let [_, reference, guest] = examples::objects(examples::ACROSS_NAMESPACES, &changes);
        let volume = cluster.used_volume(&owner).await;
        api::create(REFERENCE, reference);
        let granted =
            cluster.bound_volume(&Claim::from(&api::create("kube-public/PersistentVolumeClaim", guest))).await;
        let consumers = ["allowed", "withdrawn"].map(|namespace| {
            let name = format!("sv-{}.in.{namespace}", Uuid::new_v4());
            let csi = json!({"driver": "csi.cistern.dev", "volumeHandle": name});
            let spec = json!({"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Mi"}, "csi": csi});
            api::create(api::VOLUME, json!({"metadata": {"name": name}, "spec": spec}));
            let made = crate::support::csi::Volume { volume_id: name, ..volume.made.clone() };
            Volume::new(&cluster.node, made, volume.capability.clone())
        });
        let staged = [&volume, &granted, &consumers[0], &consumers[1]];
        for volume in staged {
            volume.stage(&cluster.node).await.unwrap();
        }
        let mut pods = Vec::new();
        for (volume, read_only, systemd) in [
            (&volume, false, false),
            (&granted, true, false),
            (&consumers[0], false, false),
            (&granted, false, false),
            (&consumers[1], true, true),
        ] {
            pods.push(RunningPod::start(&cluster.node, volume, read_only, systemd).await);
        }

        cluster.controller.stop().await;
        let ((kind, name), mut grants) = (volume.record_key(), volume.record().unwrap()["spec"]["grants"].clone());
        (grants[0]["right"], grants[0]["evictUntil"]) = ("ReadOnly".into(), 1.into());
        api::patch(kind, name, json!({"spec": {"grants": grants}}));
        api::patch(
            api::VOLUME,
            &consumers[1].id,
            json!({"metadata": {"annotations": {"cistern.dev/withdrawn-at": "1"}}}),
        );
        cluster.node.restart().await;
        eventually("two pods killed", async || pods[3..].iter_mut().all(RunningPod::is_killed)).await;
        for pod in &pods {
            pod.volume.unpublish(&cluster.node).await.unwrap();
        }
        assert!(!pods[..3].iter_mut().any(RunningPod::is_killed));
        for volume in staged {
            volume.unstage(&cluster.node).await.unwrap();
        }
        api::delete(REFERENCE, "corpus");
    }
}
