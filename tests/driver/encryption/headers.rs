//! When a header is written, and when it is left alone; and the life of a mapping.

mod guest {
    mod long {
        use std::fs;

        use tonic::Code;

        use crate::operating::doctor::with_lvm_devices;
        use crate::support::{Backend, Driver, MIB, assert_refused, block, eventually, luks::FIRST_PASSPHRASE, sh};

        async fn start(backend: Backend) -> Driver {
            let mut driver = Driver::encrypting(backend, 512);
            driver.run().await;
            driver
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn the_manuals_commands_open_a_volume_and_bring_back_a_lost_header() {
            let driver = start(Backend::Thick).await;
            let volume = driver.volume("data").await;
            volume.mount(&driver).await;
            volume.write_canary(1).unwrap();
            volume.unmount(&driver).await;
            let page = include_str!("../../../docs/encryption.md");
            let by_hand = |word: &str| {
                let block = page
                    .split("```sh\n")
                    .skip(1)
                    .filter_map(|rest| rest.split("```").next())
                    .find(|it| it.contains(word));
                let script = block.unwrap().replace("/mnt", &driver.path("mnt")).replace("rescue", &driver.name);
                let (raw, key) = (driver.raw(&volume.id), driver.key_file(&format!("{FIRST_PASSPHRASE}\n")));
                sh(&format!("cd {}; mkdir -p mnt; DEVICE={raw}; exec <{key}\n{script}", driver.home))
            };
            assert!(by_hand("cryptsetup open").contains("canary"));
            by_hand("luksHeaderBackup");

            let (raw, checksum) = (driver.raw(&volume.id), || sh(&format!("cksum <{}", driver.raw(&volume.id))));
            sh(&format!("dd if=/dev/zero of={raw} bs=1M count=16 oflag=direct status=none"));
            let wiped = checksum();
            assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "header is lost");
            assert_eq!(checksum(), wiped, "nothing may write a header over data");
            by_hand("luksHeaderRestore");
            volume.assert_intact(&driver).await;
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn only_an_untouched_new_volume_gets_a_header() {
            let driver = start(Backend::File).await;
            let (written, unmarked) = (driver.create("written", 4, block()).await, driver.volume("unmarked").await);
            sh(&format!("echo data | dd of={} conv=notrunc status=none", driver.raw(&written.id)));
            fs::remove_file(driver.path(&format!("state/marks/{}.json", unmarked.id))).unwrap();
            for volume in [written, unmarked] {
                assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "header is lost");
                assert_eq!(sh(&format!("blkid -p {} || echo none", driver.raw(&volume.id))), "none");
                volume.delete(&driver).await.unwrap();
            }
            driver.assert_clean();
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_rotation_spares_other_key_slots_and_a_wrong_secret_changes_nothing() {
            let driver = start(Backend::File).await;
            let volume = driver.volume("data").await;
            eventually("the listing", async || driver.needs(&volume) == "data=none").await;
            volume.mount(&driver).await;
            volume.write_canary(1).unwrap();
            let (raw, key) = (driver.raw(&volume.id), driver.key_file(FIRST_PASSPHRASE));
            sh(&format!(
                "cryptsetup luksAddKey --pbkdf pbkdf2 --pbkdf-force-iterations 1000 -d {key} {raw} <(printf spare)"
            ));
            let header = || sh(&format!("head -c 16M {raw} | cksum"));
            let (before, mistaken) = (header(), volume.with_passphrases("new", &["a typo"]));
            mistaken.publish(&driver, false).await.unwrap();
            eventually("the failure", async || {
                driver.needs(&mistaken) == "data=missing"
                    && sh(&format!("cat {}/*", driver.path("state/records"))).contains("no passphrase that opens it")
            })
            .await;
            volume.unmount(&driver).await;
            assert_refused(mistaken.stage(&driver).await, Code::FailedPrecondition, "previousPassphrases");
            assert_eq!(header(), before);

            // As a file that was saved on Windows, with the new passphrase listed among the old ones too.
            let saved = volume.with_passphrases("new\r\n", &["new\r", &format!("{FIRST_PASSPHRASE}\r"), ""]);
            saved.assert_intact(&driver).await;
            assert_eq!(["new", "spare", FIRST_PASSPHRASE].map(|it| driver.opens(&volume.id, it)), [true, true, false]);
            eventually("the listing", async || driver.needs(&saved) == "data=current").await;
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_block_volume_is_never_published_without_its_mapping() {
            let mut driver = start(Backend::Thin).await;
            let volume = driver.create("raw", 8, block()).await;
            volume.mount(&driver).await;
            volume.write_canary(1).unwrap();
            let reader = volume.for_pod("reader");
            reader.publish(&driver, true).await.unwrap();
            reader.write_canary(2).unwrap_err();
            // kubelet stages it again for each republish, and must get no error.
            volume.with_passphrases("wrong", &[]).stage(&driver).await.unwrap();
            volume.grow(&driver, 12).await;
            assert_eq!([volume.total(&driver).await, reader.total(&driver).await], [12 * MIB; 2]);
            reader.assert_canary(1);
            reader.unpublish(&driver).await.unwrap();
            volume.unpublish(&driver).await.unwrap();

            // What a reboot leaves: the LV, and perhaps the note of its staging.
            driver.kill().await;
            sh(&format!(
                "losetup -j /dev/mapper/cistern-{0} -nO name | xargs -r losetup -d; dmsetup remove --retry cistern-{0}",
                volume.id
            ));
            driver.run().await;
            assert_refused(volume.publish(&driver, false).await, Code::FailedPrecondition, "stage it first");
            volume.mount(&driver).await;
            volume.assert_canary(1);

            let held = fs::File::open(format!("/dev/mapper/cistern-{}", volume.id)).unwrap();
            volume.unmount(&driver).await;
            assert_refused(
                volume.with_passphrases("wrong", &[]).stage(&driver).await,
                Code::FailedPrecondition,
                "opens it",
            );
            volume.mount(&driver).await;
            drop(held);
            volume.assert_canary(1);
            let held = fs::File::open(format!("/dev/mapper/cistern-{}", volume.id)).unwrap();
            volume.unmount(&driver).await;
            drop(held);
            eventually("the key gone with its last user", async || volume.mapping().is_empty()).await;
            volume.delete(&driver).await.unwrap();
            driver.assert_clean();
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn a_tenants_volume_group_behind_the_mapping_is_not_taken_for_the_nodes() {
            let mut driver = start(Backend::Thick).await;
            let volume = driver.create("raw", 8, block()).await;
            volume.mount(&driver).await;
            let (group, mapping) = (&driver.name, format!("/dev/mapper/cistern-{}", volume.id));
            // vgcreate refuses a name that it sees in /dev, which a tenant's container would not have.
            sh(&format!(
                "mv /dev/{group}{{,.away}}; vgcreate -qq --devices {mapping} {group} {mapping}; mv /dev/{group}{{.away,}}"
            ));
            assert!(sh(&format!("vgs {group} 2>&1 || true")).contains("Multiple VGs"), "the host's own LVM sees it");
            driver.restart().await;
            driver.volume("other").await.delete(&driver).await.unwrap();
            for (filter, is_told) in [("", true), (r#", "r|^/dev/mapper/cistern-|""#, false)] {
                let settings = format!(r#"use_devicesfile = 0 global_filter = ["r|^/dev/loop|"{filter}]"#);
                let (_, said) = with_lvm_devices(&settings, "doctor --standalone");
                assert_eq!(said.contains("it scans the plaintext of encrypted volumes"), is_told, "{said}");
            }
            volume.discard(&driver).await;
            driver.assert_clean();
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn trim_limits_health_and_a_fresh_mount_reach_through_the_mapping() {
            let mut driver = Driver::encrypting(Backend::File, 512);
            driver.configure("trimInterval: 2s");
            driver.args.push(format!("--cgroup-root={}", driver.home));
            sh(&format!("cd {}; mkdir kubepods; touch kubepods/io.max", driver.home));
            driver.run().await;
            let volume = driver.volume("data").await;
            volume.mount(&driver).await;
            volume.write_canary(1).unwrap();
            volume.modify(&driver, &[("writeIops", "100")]).await.unwrap();
            let number = sh(&format!("dmsetup info -c --noheadings -o major,minor cistern-{}", volume.id));
            assert!(fs::read_to_string(driver.path("kubepods/io.max")).unwrap().starts_with(&format!("{number} ")));

            let used = || sh(&format!("du -m {} | cut -f1", driver.raw(&volume.id))).parse::<u32>().unwrap();
            sh(&format!("dd if=/dev/zero of={} bs=1M count=8 conv=fsync status=none", volume.file("big")));
            let full = used();
            sh(&format!("rm {}; sync -f {}", volume.file("big"), volume.target));
            eventually("the trim", async || used() + 6 < full).await;

            volume.unpublish(&driver).await.unwrap();
            eventually("the staging gone", async || nix::mount::umount(volume.staging.as_str()).is_ok()).await;
            crate::support::Volume { secret: [].into(), ..volume.clone() }.publish(&driver, false).await.unwrap();
            volume.assert_canary(1);
            fs::remove_file(driver.raw(&volume.id)).unwrap();
            assert!(
                volume.stats(&driver).await.unwrap().volume_condition.unwrap().message.contains("has been removed")
            );
            volume.unmount(&driver).await;
        }
    }
}
