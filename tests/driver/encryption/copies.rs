//! Clones, group snapshots and changed blocks of encrypted volumes.

use tonic::Code;

use crate::support::{Backend, Driver, assert_refused};

#[tokio::test]
async fn a_plain_volume_is_not_copied_into_an_encrypted_class() {
    let mut driver = Driver::start(Backend::File).await;
    let plain = driver.volume("plain").await;
    let snapshot = plain.snapshot(&driver, "snapshot").await;
    let room = driver.available().await;
    driver.encrypts = true;
    assert_eq!(driver.available().await, room - (16 << 20), "the room for a header is not on offer");
    assert_refused(driver.clone_of(&plain, "clone", 32).await, Code::InvalidArgument, "the source is not encrypted");
    assert_refused(driver.restore(&snapshot, "restored", 32, &plain).await, Code::InvalidArgument, "is not encrypted");
    let again = driver.try_create(driver.request("plain", 32, driver.capability(&[]))).await;
    assert_refused(again, Code::AlreadyExists, "no encryption");
}

mod guest {
    mod long {
        use std::fs;

        use tonic::Code;

        use crate::support::{
            Backend, Driver, Volume, assert_refused, block,
            csi::{
                self,
                volume_content_source::{Type, VolumeSource},
            },
            eventually, filesystem,
            luks::FIRST_PASSPHRASE,
            sh,
        };

        async fn split_clone(driver: &Driver, source: &Volume, mib: i64) -> Volume {
            let mut request = driver.request("split", mib, source.capability.clone());
            request.parameters.insert("splitOnClone".into(), "true".into());
            let from = Type::Volume(VolumeSource { volume_id: source.id.clone() });
            request.volume_content_source = Some(csi::VolumeContentSource { r#type: Some(from) });
            let mut clone = None;
            eventually("the clone", async || {
                clone = driver.try_create(request.clone()).await.ok();
                clone.is_some()
            })
            .await;
            clone.unwrap()
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_split_clone_gets_a_data_key_of_its_own_even_if_the_rewrite_is_killed() {
            let mut driver = Driver::encrypting(Backend::Thin, 512);
            driver.run().await;
            let source = driver.create("source", 32, block()).await;
            source.mount(&driver).await;
            source.scribble(0..32 << 10, 1);
            let expected = source.bytes();
            let shared = driver.clone_of(&source, "shared", 32).await.unwrap();
            shared.mount(&driver).await;
            assert_eq!(shared.data_key(), source.data_key());

            let split = split_clone(&driver, &source, 32).await.with_passphrases("new", &[FIRST_PASSPHRASE]);
            let dump = format!("cryptsetup luksDump --disable-locks --dump-json-metadata {}", driver.raw(&split.id));
            tokio::select! {
                outcome = split.stage(&driver) => panic!("it ended before the kill: {outcome:?}"),
                () = eventually("a step under way", async || sh(&format!("{dump} || true")).contains("in-reencryption")) => {}
            }
            driver.restart().await;
            assert!(sh(&dump).contains("online-reencrypt"), "the kill came too late");
            split.mount(&driver).await;
            let key = split.data_key();
            assert!(split.bytes() == expected && key != source.data_key());
            assert!(!driver.opens(&split.id, FIRST_PASSPHRASE));
            assert_eq!(driver.log().matches("rewriting the split clone").count(), 1, "it goes on where it was killed");
            split.unmount(&driver).await;
            split.mount(&driver).await;
            assert_eq!(split.data_key(), key, "it is rewritten only once");

            driver.encrypts = false;
            assert_refused(
                driver.clone_of(&source, "plain", 32).await,
                Code::InvalidArgument,
                "the source is encrypted",
            );
            for volume in [source, shared, split] {
                volume.discard(&driver).await;
            }
            driver.assert_clean();
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_btrfs_clone_mounts_beside_its_source_and_a_group_is_restored() {
            let mut driver = Driver::encrypting(Backend::Thin, 1024);
            driver.add_disk(256);
            driver.run().await;
            let btrfs = driver.create("btrfs", 128, filesystem("btrfs", &[])).await;
            let (ext4, raw) = (driver.volume("ext4").await, driver.create("raw", 4, block()).await);
            for volume in [&btrfs, &ext4, &raw] {
                volume.mount(&driver).await;
                volume.write_canary(1).unwrap();
            }
            let clone = driver.clone_of(&btrfs, "clone", 128).await.unwrap();
            clone.mount(&driver).await;
            clone.assert_canary(1);
            let id_of = |volume: &Volume| sh(&format!("blkid -p -o value -s UUID /dev/mapper/cistern-{}", volume.id));
            assert_ne!(id_of(&clone), id_of(&btrfs));

            fs::write(ext4.file("unsynced"), "kept").unwrap();
            let mut members = Vec::new();
            eventually("the group", async || {
                let group = driver.group_snapshot("group", &[&ext4, &raw]).await.unwrap();
                members = group.snapshots;
                group.ready_to_use
            })
            .await;
            for source in [&ext4, &raw] {
                source.write_canary(2).unwrap();
                let member = members.iter().find(|member| member.source_volume_id == source.id).unwrap();
                assert_eq!(member.size_bytes, source.made.capacity_bytes);
                let restored = driver.restore(member, &format!("of {}", source.id), 32, source).await.unwrap();
                restored.mount(&driver).await;
                restored.assert_canary(1);
                assert!(source.is_block() || fs::read_to_string(restored.file("unsynced")).unwrap() == "kept");
                restored.discard(&driver).await;
            }
            for volume in [btrfs, ext4, raw, clone] {
                volume.discard(&driver).await;
            }
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn changed_blocks_are_those_of_the_plaintext_and_an_unused_source_gives_a_new_volume() {
            let mut driver = Driver::encrypting(Backend::Thin, 512);
            driver.run().await;
            let volume = driver.create("raw", 8, block()).await;
            let blank = driver.clone_of(&volume, "blank", 8).await.unwrap().with_passphrases("another", &[]);
            blank.mount(&driver).await;
            blank.discard(&driver).await;

            volume.mount(&driver).await;
            volume.scribble(0..64, 1);
            let base = volume.snapshot(&driver, "base").await.snapshot_id;
            volume.scribble(4096..4224, 2);
            volume.with_passphrases("new", &[FIRST_PASSPHRASE]).publish(&driver, false).await.unwrap();
            let later = volume.snapshot(&driver, "later").await.snapshot_id;
            let written = [0..64 << 10, 4096 << 10..4224 << 10];
            assert_eq!(driver.ranges(None, &later, 0, 0).await.unwrap().concat(), written);
            assert_eq!(driver.ranges(None, &later, 1 << 20, 0).await.unwrap().concat(), written[1..]);
            assert_eq!(driver.ranges(Some(&base), &later, 0, 0).await.unwrap().concat(), written[1..]);
            volume.discard(&driver).await;
        }
    }
}
