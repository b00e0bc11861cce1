//! Encrypted volumes with claims: their Secrets, events, transfers, import and recovery.

use serde_json::{Value, json};
use tonic::Code;

use crate::support::{
    Driver,
    api::{self, VOLUME},
    assert_refused,
    cluster::{CLASS, Claim, Cluster, prepare_controller, prepare_node, records_of},
    eventually, examples, filesystem,
};

/// Replaces the class by the manual's, and has the node's volumes carry a passphrase.
fn use_encrypted_class(node: &mut Driver) {
    let [class] =
        examples::objects(include_str!("../../../deploy/examples/encryption.yaml"), &[("cistern-encrypted", CLASS)]);
    api::erase("StorageClass", CLASS);
    api::create("StorageClass", class);
    node.encrypts = true;
}

fn secret_of(volume: &str) -> Value {
    let source = api::get(VOLUME, volume).unwrap()["spec"]["csi"].take();
    assert_eq!(source["nodeStageSecretRef"], source["nodePublishSecretRef"]);
    json!([source["nodeStageSecretRef"]["namespace"], source["nodeStageSecretRef"]["name"]])
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_class_without_a_secret_or_outdated_definitions_give_no_volume() {
    const RECORDS: &str = "logicalvolumes.cistern.dev";
    let mut cluster = Cluster::start().await;
    let claim = Claim::annotated("default", "db", "encrypted=true");
    assert_refused(cluster.provision(&claim).await, Code::InvalidArgument, "names no Secret");

    use_encrypted_class(&mut cluster.node);
    let current = api::get("CustomResourceDefinition", RECORDS).unwrap()["spec"]["versions"].take();
    let mut outdated = current.clone();
    let settings = outdated.pointer_mut("/0/schema/openAPIV3Schema/properties/spec/properties/settings/properties");
    settings.unwrap().as_object_mut().unwrap().remove("encryption").unwrap();
    let define = |versions| api::patch("CustomResourceDefinition", RECORDS, json!({"spec": {"versions": versions}}));
    define(outdated);
    // The API server takes a moment to follow a definition.
    let keeps_encryption = || {
        let mut probe: Value = include_str!("../../formats/v1/cluster/LogicalVolume-0.json").parse().unwrap();
        (probe["metadata"], probe["spec"]["settings"]) =
            (json!({"name": "probe"}), json!({"encryption": {"headerSize": 1}}));
        let kept = api::create("LogicalVolume", probe)["spec"]["settings"]["encryption"].is_object();
        api::erase("LogicalVolume", "probe");
        kept
    };
    eventually("the old definition", async || !keeps_encryption()).await;
    let refused = cluster.provision(&claim).await;
    define(current);
    eventually("the new definition", async || keeps_encryption()).await;
    assert!(refused.unwrap_err().message().contains("cistern crds"));
    assert!(records_of(&cluster.node).is_empty());
}

#[tokio::test]
#[ignore = "needs an API server: make check"]
async fn a_republish_gets_ok_whatever_has_changed() {
    let mut node = prepare_node();
    node.args.push("--requires-republish".into());
    let cluster = Cluster::of(node, prepare_controller()).await;
    let (volume, node) = (cluster.bound_volume(&Claim::create("db")).await, &cluster.node);
    volume.mount(node).await;
    volume.lose_record();
    for options in [&["noatime"][..], &["ro"], &["bind"]] {
        let edited = crate::support::Volume { capability: filesystem("", options), ..volume.clone() };
        edited.publish(node, false).await.unwrap();
    }
    volume.write_canary(1).unwrap();
    let other = crate::support::Volume { capability: filesystem("", &["bind"]), ..volume.for_pod("other") };
    assert_refused(other.publish(node, false).await, Code::InvalidArgument, "bind");
    volume.unmount(node).await;
}

mod guest {
    mod long {
        use serde_json::json;
        use tonic::Code;

        use super::super::{secret_of, use_encrypted_class};
        use crate::{
            cluster::{
                import::guest::{assert_holds, make_lv, volume_of},
                mirrors::{await_status, await_transfer, establish, promote},
            },
            support::{
                Backend, api, assert_refused,
                cluster::{Claim, Cluster, assert_says, cistern, lose_etcd},
                eventually,
                luks::FIRST_PASSPHRASE,
                pair::Pair,
                sh,
            },
        };

        fn set_secret(current: &str, previous: &str) {
            api::erase("Secret", "volume-passphrase");
            let entries = json!({"passphrase": current, "previousPassphrases": previous});
            api::create("Secret", json!({"metadata": {"name": "volume-passphrase"}, "stringData": entries}));
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_rotation_is_told_by_events_and_recovery_keeps_the_secret() {
            let mut cluster = Cluster::on(Backend::Thin).await;
            use_encrypted_class(&mut cluster.node);
            let (claim, node) = (Claim::create("db"), &cluster.node);
            let volume = cluster.used_volume(&claim).await;
            volume.snapshot(&cluster.controller, "snapshot").await;
            volume.mount(node).await;
            volume.with_passphrases("new", &[]).publish(node, false).await.unwrap();
            eventually("a warning", async || claim.events().contains("PassphraseNotRotated")).await;
            assert_says("explain db", false, &["was not rotated", "see that Secret default/volume-passphrase exists"]);
            let rotated = volume.with_passphrases("new", &[FIRST_PASSPHRASE]);
            rotated.publish(node, false).await.unwrap();
            eventually("an event", async || claim.events().contains("\"PassphraseRotated")).await;
            rotated.unmount(node).await;

            lose_etcd();
            cluster.node.restart().await;
            assert_says("recover", true, &["2 recovered"]);
            assert_eq!(secret_of(&claim.volume_name), json!(["default", "volume-passphrase"]));
            assert_eq!(api::get(api::VOLUME, &claim.volume_name).unwrap()["spec"]["capacity"]["storage"], "16777216");
            set_secret("new", &format!("older\n{FIRST_PASSPHRASE}"));
            let says = |words: [&str; 2]| words.iter().all(|word| cistern("passphrases -A").1.contains(word));
            eventually("the listing", async || says(["current", "previous 2"])).await;
            set_secret("new", "");
            assert!(says(["current", "not in the Secret"]));
            volume.with_passphrases("new", &[]).assert_intact(&cluster.node).await;
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn mirrors_restores_and_moves_between_nodes_need_no_passphrase() {
            let mut pair = Pair::start(Backend::Thin, Backend::Thick).await;
            use_encrypted_class(&mut pair.cluster.node);
            pair.far.encrypts = true;
            let (claim, near) = (Claim::create("db"), &pair.cluster.node);
            let (source, mirror) = establish(&pair, &claim).await;
            let first = await_status("copy", "established", "").await;
            let snapshot = source.snapshot(&pair.cluster.controller, "snapshot").await;
            let earlier = source.bytes_on(near).await;
            let rotated = source.with_passphrases("new", &[FIRST_PASSPHRASE]);
            rotated.mount(near).await;
            rotated.expand(&pair.cluster.controller, 20).await.unwrap();
            rotated.scribble(17 << 10..18 << 10, 2);
            let expected = rotated.bytes();
            rotated.unmount(near).await;
            await_transfer("copy", &first).await;

            let restoring = Claim::create("restored");
            let mut request = Pair::request(&pair.far, &restoring, 16);
            request.volume_content_source = Some(snapshot.as_source());
            let restored = pair.provision(&pair.far, request).await.unwrap();
            restoring.take(&restored).await;
            assert_says(&format!("move restored --to {} --yes", near.name), true, &["Moved"]);
            assert!(restoring.volume_on(near).bytes_on(near).await == earlier);

            promote("copy").await;
            assert_refused(mirror.stage(&pair.far).await, Code::FailedPrecondition, "no passphrase that opens it");
            assert!(mirror.with_passphrases("new", &[]).bytes_on(&pair.far).await == expected);
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn an_lv_that_is_luks_already_is_imported_with_its_own_header() {
            let mut cluster = Cluster::on(Backend::Thick).await;
            let group = cluster.node.name.clone();
            let import = |lv: &str| format!("import {lv} --claim default/{lv} --class cistern --node {group}");
            cluster.node.add_disk(128);
            make_lv(&cluster.node, "plain");
            let (key, seed) = (cluster.node.key_file(FIRST_PASSPHRASE), cluster.node.path("seed"));
            for (name, mib, mkfs) in [("ours", 260, "mkfs.btrfs -q --rootdir"), ("theirs", 20, "mkfs.ext4 -q -d")] {
                sh(&format!(
                    "lvcreate -qq -y -L {mib}M -n {name} {group}; lv=/dev/{group}/{name}
                     cryptsetup luksFormat -q --offset 8192 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 -d {key} $lv
                     cryptsetup open -d {key} $lv {group}; {mkfs} {seed} /dev/mapper/{group}; cryptsetup close {group}"
                ));
            }
            assert_says(&import("ours"), false, &["with an encrypted class"]);
            use_encrypted_class(&mut cluster.node);
            let node = &cluster.node;
            assert_says(&import("plain"), false, &["no LUKS2 header"]);

            assert_says(&import("ours"), true, &["of 256Mi"]);
            let managed = volume_of(node, "ours").with_passphrases("new", &[FIRST_PASSPHRASE]);
            assert_eq!(
                secret_of(managed.record().unwrap()["spec"]["volumeName"].as_str().unwrap())[1],
                "volume-passphrase"
            );
            assert_holds(&managed, node, "plain").await;
            assert!(!node.opens(&managed.id, FIRST_PASSPHRASE));
            assert_eq!(managed.expand(&cluster.controller, 272).await.unwrap().capacity_bytes, 272 << 20);
            assert_holds(&managed, node, "plain").await;

            let header = || sh(&format!("head -c 4M /dev/{group}/theirs | cksum"));
            let before = header();
            assert_says(&format!("{} --not-managed", import("theirs")), true, &["of 16Mi"]);
            assert_holds(&volume_of(node, "theirs").with_passphrases("new", &[FIRST_PASSPHRASE]), node, "plain").await;
            assert_eq!(header(), before);
        }
    }
}
