//! Storage that was there before Cistern.

pub mod guest {
    use std::fs;

    use serde_json::json;
    use tonic::Code;

    use crate::support::{
        Backend, Driver, Volume,
        api::{self, CLAIM, VOLUME},
        assert_refused,
        cluster::{Claim, Cluster, assert_says},
        csi, eventually, examples, sh,
    };

    /// An LV with ext4 on it, and a file `old`.
    pub fn make_lv(node: &Driver, name: &str) {
        let (group, seed) = (&node.name, node.path("seed"));
        let size = if node.backend == Backend::Thin { "-V 16M --thinpool pool" } else { "-L 16M" };
        sh(&format!(
            "mkdir -p {seed}; echo {name} >{seed}/old
             lvcreate -qq -y {size} -n {name} {group}; mkfs.ext4 -q -d {seed} /dev/{group}/{name}"
        ));
    }

    /// As kubelet would have it.
    pub fn volume_of(node: &Driver, claim: &str) -> Volume {
        let name = api::get(CLAIM, claim).unwrap()["spec"]["volumeName"].clone();
        let source = &api::get(VOLUME, name.as_str().unwrap()).unwrap()["spec"]["csi"];
        let volume_context = serde_json::from_value(source["volumeAttributes"].clone()).unwrap();
        let made = csi::Volume {
            volume_id: source["volumeHandle"].as_str().unwrap().into(),
            volume_context,
            ..Default::default()
        };
        Volume::new(node, made, node.capability(&[]))
    }

    pub async fn assert_holds(volume: &Volume, node: &Driver, text: &str) {
        volume.mount(node).await;
        assert_eq!(fs::read_to_string(volume.file("old")).unwrap().trim(), text);
        volume.unmount(node).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn an_lv_is_never_formatted_and_is_renamed_and_deleted_only_if_it_is_managed() {
        let cluster = Cluster::on(Backend::Thick).await;
        let (node, group) = (&cluster.node, &cluster.node.name);
        let import =
            |lv: &str, claim: &str| format!("import {lv} --claim default/{claim} --class cistern --node {group}");
        for name in ["ours", "theirs"] {
            make_lv(node, name);
        }
        sh(&format!("lvcreate -qq -y -L 4M -n empty {group}"));
        let listing = || sh(&format!("lvs --noheadings -o lv_name,lv_size,lv_tags {group}/empty {group}/theirs"));
        let before = listing();

        let open = fs::File::open(format!("/dev/{group}/ours")).unwrap();
        assert_says(&import("ours", "a"), false, &["open or mounted"]);
        drop(open);
        assert_says(&import("empty", "a"), false, &["never formats"]);
        assert_says(&import("missing", "a"), false, &["does not exist"]);
        let [lv, _] = examples::objects(examples::IMPORT, &[("old-db", "ours"), ("node-1", group.as_str())]);
        let tenant = Claim::from(&api::create(CLAIM, lv));
        assert_refused(cluster.provision(&tenant).await, Code::InvalidArgument, "allowImport");
        let allowed = [("allowImport", "true")];
        assert_refused(cluster.provision_with(&tenant, 32, &allowed).await, Code::InvalidArgument, "has only 16Mi");
        assert_eq!(node.stored(), ["empty", "ours", "theirs"]);

        let managed = cluster.provision_with(&tenant, 16, &allowed).await.unwrap();
        tenant.take(&managed).await;
        assert_says(&import(&managed.id, "a"), false, &["has it"]);
        managed.expand(&cluster.controller, 32).await.unwrap();
        assert_holds(&managed, node, "ours").await;
        managed.delete(&cluster.controller).await.unwrap();

        assert_says(&format!("{} --not-managed", import("theirs", "a")), true, &["16Mi"]);
        assert_says(&format!("{} --not-managed --block", import("theirs", "a")), false, &["other storage"]);
        assert_says(&import("theirs", "b"), false, &["has it already"]);
        let unmanaged = volume_of(node, "a");
        assert_holds(&unmanaged, node, "theirs").await;
        assert_refused(unmanaged.expand(&cluster.controller, 32).await, Code::FailedPrecondition, "not managed");
        assert_refused(unmanaged.cut(&cluster.controller, "copy").await, Code::FailedPrecondition, "not managed");
        unmanaged.delete(&cluster.controller).await.unwrap();
        assert_eq!((listing(), node.belongings()), (before, vec!["empty".into(), "theirs".into()]));
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_directory_is_imported_unless_it_is_or_holds_another_volumes() {
        let cluster = Cluster::on(Backend::Nfs4).await;
        let (node, share) = (&cluster.node, cluster.node.share());
        sh(&format!(
            "cd {share}; for name in team/ours theirs; do mkdir -p $name/inner; echo $name >$name/old; done
             ln -s theirs link"
        ));
        let import = |path: &str, claim: &str| format!("import {path} --claim default/{claim} --class cistern");
        let export = format!("127.0.0.1:{share}");
        let changes = [("projects/site", "theirs"), ("nas.example:/export", export.as_str())];
        let [_, directory] = examples::objects(examples::IMPORT, &changes);
        let tenant = Claim::from(&api::create(CLAIM, directory));
        let unmanaged = cluster.provision_with(&tenant, 16, &[("allowImport", "true")]).await.unwrap();
        assert_eq!(sh(&format!("ls -A {share} | xargs")), "link team theirs");

        // A retry that no longer sees the annotations must not end in a PersistentVolume.
        tenant.patch(json!({"metadata": {"annotations": null}}));
        eventually("the retry refused", async || {
            cluster.provision(&tenant).await.is_err_and(|status| status.message().contains("imported"))
        })
        .await;

        assert_says(&import("team/ours", "a"), true, &["Claim default/a"]);
        let unbound = Claim::create("unbound");
        let labelled = cluster.provision(&unbound).await.unwrap();
        sh(&format!("mkdir {share}/{}/inner", unbound.volume_name));
        for (path, words) in [
            ("team", "has it"),
            ("team/ours/inner", "has it"),
            (&format!("{}/inner", unbound.volume_name), "owns it"),
            ("theirs", "has it already"),
            ("link", "no such directory"),
        ] {
            assert_says(&import(path, "b"), false, &[words]);
        }
        let managed = volume_of(node, "a");
        assert_holds(&managed, node, "team/ours").await;
        assert_holds(&unmanaged, node, "theirs").await;
        for volume in [managed, unmanaged, labelled] {
            eventually("it deleted", async || volume.delete(&cluster.controller).await.is_ok()).await;
        }
        assert_eq!(node.stored(), ["link", "team", "theirs", "theirs/inner", "theirs/old"]);
    }
}
