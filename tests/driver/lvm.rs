//! What is particular to LVM.

mod thin;

mod guest {
    use std::fs;

    use tonic::Code;

    use crate::{
        process::assert_exits_saying,
        support::{Backend, Driver, MIB, assert_refused, block, eventually, sh},
    };

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_missing_group_or_thin_pool_stops_standalone_with_the_fix() {
        let driver = Driver::prepare(Backend::File, 64);
        for (pool, words) in [
            ("type: lvm, volumeGroup: absent", "vgcreate absent"),
            ("type: lvm-thin, volumeGroup: thick, thinPool: absent", "lvcreate --type thin-pool"),
        ] {
            fs::write(driver.path("config"), format!("pools: [{{name: a, {pool}}}]")).unwrap();
            assert_exits_saying(&driver, words);
        }
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn inactive_and_suspended_volumes_are_brought_back_or_really_deleted() {
        let mut driver = Driver::start(Backend::Thin).await;
        let (used, unused) = (driver.volume("used").await, driver.volume("unused").await);
        used.mount(&driver).await;
        used.write_canary(1).unwrap();
        let snapshot = used.snapshot(&driver, "snapshot").await;
        used.unmount(&driver).await;
        sh(&format!("lvchange -qq --setactivationskip y {0}/{1}; vgchange -qq -an {0}", driver.name, used.id));
        driver.restart().await;
        used.mount(&driver).await;
        used.assert_canary(1);

        // As an lvm killed at the worst moment would leave it.
        let device = format!("/dev/{}/{}", driver.name, used.id);
        sh(&format!("dmsetup suspend {device}"));
        driver.restart().await;
        assert_eq!(sh(&format!("dmsetup info --columns --noheadings -o suspended {device}")), "Active");
        let restored = driver.restore(&snapshot, "restored", 32, &used).await.unwrap();
        restored.mount(&driver).await;
        restored.assert_canary(1);
        restored.discard(&driver).await;
        driver.delete_snapshot(&snapshot).await.unwrap();
        unused.delete(&driver).await.unwrap();
        assert_eq!(driver.stored(), [used.id]);
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_driver_killed_after_lvcreate_finishes_the_same_volume_over_old_signatures() {
        let mut driver = Driver::prepare(Backend::Thick, 32);
        let group = driver.name.clone();
        sh(&format!("lvcreate -qq -L 32M -n old {group}; mkfs.ext4 -q /dev/{group}/old; lvremove -qqy {group}/old"));
        driver.around_lvcreate("kill -KILL $PPID", "break");
        driver.run().await;
        driver.try_create(driver.request("data", 32, driver.capability(&[]))).await.unwrap_err();
        driver.exit_status().await;
        eventually("the volume", async || driver.stored().len() == 1).await;
        fs::remove_file(driver.path("bin/lvm")).unwrap();
        driver.run().await;

        let volume = driver.volume("data").await;
        assert_eq!(driver.stored(), std::slice::from_ref(&volume.id));
        volume.mount(&driver).await;
        assert!(driver.log().contains("formatted as ext4"));
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_volume_group_inside_a_block_volume_is_never_taken_for_the_nodes_own() {
        let mut driver = Driver::with_capacity(Backend::Thick, 64).await;
        let (group, image) = (driver.name.clone(), driver.path("image"));
        sh(&format!(
            "truncate -s 16M {image}; disk=$(losetup --find --show {image})
             vgcreate -qq --devices $disk {group} $disk; losetup --detach $disk"
        ));
        let volume = driver.create("raw", 16, block()).await;
        volume.mount(&driver).await;
        sh(&format!("dd if={image} of={} bs=1M conv=fsync status=none", volume.target));
        // A reader gets a loop device, which LVM would scan.
        let reader = volume.for_pod("reader");
        reader.publish(&driver, true).await.unwrap();

        driver.restart().await;
        assert_eq!(driver.available().await, 48 * MIB);
        driver.volume("other").await.delete(&driver).await.unwrap();
        sh(&format!("cmp {image} {}", volume.target));
        reader.unpublish(&driver).await.unwrap();
        volume.discard(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn failing_lvm_is_never_taken_for_an_empty_pool() {
        let mut driver = Driver::start(Backend::Thick).await;
        let volume = driver.volume("data").await;
        sh(&format!("vgchange -qq --logicalvolume 1 {}", driver.name));
        let request = driver.request("new", 32, driver.capability(&[]));
        assert_refused(driver.try_create(request).await, Code::ResourceExhausted, "Maximum number of logical volumes");

        // This lvm has no shell either.
        driver.wrap(
            "lvm",
            r#"[[ ${1:-lvcreate} == lvcreate ]] && { echo "disk on fire" >&2; exit 5; }; exec $REAL "$@""#,
        );
        assert_refused(
            driver.try_create(driver.request("new", 32, driver.capability(&[]))).await,
            Code::ResourceExhausted,
            "disk on fire",
        );

        driver.wrap("lvm", "echo nonsense");
        assert_refused(volume.delete(&driver).await, Code::Unavailable, "unreadable");
        assert_eq!(driver.stored(), std::slice::from_ref(&volume.id));
        // The agent may finish the deletion by itself from here on.
        fs::remove_file(driver.path("bin/lvm")).unwrap();
        driver.restart().await;
        eventually("the deletion", async || volume.delete(&driver).await.is_ok()).await;
        driver.assert_clean();
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn other_peoples_volumes_count_against_a_thin_pool_and_are_never_removed() {
        let driver = Driver::with_capacity(Backend::Thin, 64).await;
        let (volume, group) = (driver.volume("data").await, &driver.name);
        let id = &volume.id;
        sh(&format!("lvremove -qqy {group}/{id}; lvcreate -qq -V 48M --thinpool pool -n {id} {group}"));
        assert_refused(
            driver.try_create(driver.request("new", 32, driver.capability(&[]))).await,
            Code::ResourceExhausted,
            "16Mi",
        );
        eventually("the smaller figure", async || driver.available().await == 16 * MIB).await;
        assert_refused(volume.delete(&driver).await, Code::Unavailable, "no label");
        assert_eq!(driver.stored(), std::slice::from_ref(id));
    }
}
