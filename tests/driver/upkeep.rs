//! Health, trimming, limits, and pools that are made or grown.

mod file_pools;

use std::{fs, os::unix::fs::MetadataExt};

use tonic::Code;

use crate::support::{Backend, Driver, assert_refused, eventually, filesystem, map, sh};

#[tokio::test]
async fn a_filesystem_that_has_stopped_is_reported_and_mounts_again_with_its_data() {
    let driver = Driver::start(Backend::File).await;
    let ext4 = driver.create("ext4", 32, filesystem("ext4", &["errors=remount-ro"])).await;
    let xfs = driver.create("xfs", 300, filesystem("xfs", &[])).await;
    for (volume, fault, words) in [
        (ext4, "echo test >/sys/fs/ext4/$(basename $(findmnt -no source $point))/trigger_fs_error", "turned read-only"),
        (xfs, "xfs_io -x -c shutdown $point", "is broken"),
    ] {
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        volume.await_health(&driver, None).await;
        sh(&format!("point={}; {fault}", volume.target));
        volume.await_health(&driver, Some(words)).await;
        volume.unmount(&driver).await;
        volume.mount(&driver).await;
        volume.assert_canary(1);
        volume.await_health(&driver, None).await;
    }
}

/// `used` gives the MiB that the volume takes from its pool.
async fn deleted_files_give_their_space_back(backend: Backend, used: impl Fn(&Driver, &str) -> u64) {
    let mut driver = Driver::prepare(backend, 128);
    driver.configure("trimInterval: 2s");
    driver.run().await;
    let volume = driver.create("data", 100, driver.capability(&[])).await;
    volume.mount(&driver).await;
    sh(&format!("dd if=/dev/zero of={} bs=1M count=50 conv=fsync status=none", volume.file("big")));
    assert!(used(&driver, &volume.id) >= 50);
    sh(&format!("rm {}; sync -f {}", volume.file("big"), volume.target));
    eventually("the space back", async || used(&driver, &volume.id) < 25).await;
}

#[tokio::test]
async fn a_file_volume_is_trimmed() {
    let used = |driver: &Driver, id: &str| fs::metadata(driver.path(&format!("pool/{id}.img"))).unwrap().blocks() >> 11;
    deleted_files_give_their_space_back(Backend::File, used).await;
}

#[tokio::test]
async fn limits_that_cannot_be_enforced_are_refused() {
    let mut driver = Driver::prepare(Backend::File, 128);
    driver.args.push(format!("--cgroup-root={}", driver.home));
    driver.run().await;
    let mut limited = driver.request("data", 32, driver.capability(&[]));
    limited.mutable_parameters = map(&[("writeIops", "100")]);
    assert_refused(driver.try_create(limited).await, Code::InvalidArgument, "cgroup v2");
    let volume = driver.volume("data").await;
    assert_refused(volume.modify(&driver, &[("writeIops", "100")]).await, Code::InvalidArgument, "cgroup v2");
    volume.mount(&driver).await;
}

mod guest {
    use super::*;
    use crate::{
        process::assert_exits_saying,
        support::{MIB, block},
    };

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_pool_is_made_only_from_disks_without_a_signature_and_a_lost_disk_is_reported() {
        let (mut driver, disks) = Driver::on_disks("type: lvm-thin, thinPool: pool", &[41, 41]);
        sh(&format!("mkfs.ext4 -q {}", disks[1]));
        assert_exits_saying(&driver, "carries a signature (ext4)");
        assert_eq!(sh(&format!("wipefs -iO TYPE {}", disks.join(" "))), "ext4");

        sh(&format!("wipefs -qa {}", disks[1]));
        driver.run().await;
        assert_eq!(
            sh(&format!("vgs --noheadings -o pv_name {} | sort | xargs", driver.name)),
            sh(&format!("printf '%s\\n' {} | sort | xargs", disks.join(" ")))
        );
        let volume = driver.create("data", 4, block()).await;
        volume.mount(&driver).await;
        volume.await_health(&driver, None).await;
        sh(&format!("dd if=/dev/zero of={} bs=1M count=1 oflag=direct status=none", disks[1]));
        assert_refused(
            driver.try_create(driver.request("more", 4, block())).await,
            Code::ResourceExhausted,
            "missing a disk",
        );
        volume.await_health(&driver, Some("missing a disk")).await;
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn each_layout_gives_what_it_advertises_and_grows_with_zeros() {
        for (layout, sizes, kind, mib) in [
            ("stripes: 2", &[17, 25][..], "striped", 32),
            ("raid: 1", &[21, 25], "raid1", 16),
            ("raid: 10", &[21, 21, 21, 25], "raid10", 32),
        ] {
            let (mut driver, _) = Driver::on_disks(&format!("type: lvm, {layout}"), sizes);
            driver.run().await;
            assert_eq!(driver.available().await, mib * MIB, "{layout}");
            let volume = driver.create("half", mib / 4, block()).await;
            assert_eq!(sh(&format!("lvs --noheadings -o segtype {}", driver.name)), kind);
            volume.mount(&driver).await;
            // LVM will not extend a mirror during its first sync.
            eventually("the growth", async || volume.expand(&driver, mib / 2).await.is_ok()).await;
            assert!(fs::read(&volume.target).unwrap() == vec![0; usize::try_from(mib / 2 * MIB).unwrap()], "{layout}");
            volume.discard(&driver).await;
            driver.create("whole", mib, block()).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_deleted_thick_volume_is_zeroed_but_never_while_it_is_open() {
        let driver = Driver::with_capacity(Backend::Thick, 16).await;
        let volume = driver.create("data", 16, block()).await;
        let device = format!("/dev/{}/{}", driver.name, volume.id);
        sh(&format!("head -c 16M <(yes secret) >{device}; sync"));
        let open = fs::File::open(&device).unwrap();
        assert_refused(volume.delete(&driver).await, Code::Unavailable, "has its device open");
        let secrets = || sh(&format!("grep -aq secret {} && echo some || echo none", driver.path("disk")));
        assert_eq!(secrets(), "some");
        drop(open);
        eventually("the deletion", async || volume.delete(&driver).await.is_ok()).await;
        eventually("its LV gone", async || driver.stored().is_empty()).await;
        assert_eq!(secrets(), "none");
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thin_pool_grows_while_it_can_and_then_refuses_and_says_so() {
        let mut driver = Driver::prepare(Backend::Thin, 32);
        let group = driver.name.clone();
        driver.configure("overprovisionRatio: 10");
        driver.add_disk(8);
        driver.run().await;
        let volume = driver.create("data", 100, block()).await;
        volume.mount(&driver).await;
        let write =
            |mib| sh(&format!("dd if=/dev/zero of={} bs=1M count={mib} oflag=direct status=none", volume.target));
        write(28);
        driver.create("second", 4, block()).await;
        assert_eq!(sh(&format!("lvs --noheadings --units m -o size {group}/pool")), "40.00m");

        write(39);
        volume.await_health(&driver, Some("data of thin pool")).await;
        assert_refused(
            driver.try_create(driver.request("third", 4, block())).await,
            Code::ResourceExhausted,
            "cannot grow",
        );
        volume.discard(&driver).await;
        driver.create("third", 4, block()).await;
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thin_pools_metadata_is_guarded_the_same_way() {
        let mut driver = Driver::prepare(Backend::File, 0);
        let (group, home) = (driver.name.clone(), driver.home.clone());
        sh(&format!(
            "truncate -s 19M {home}/disk; vgcreate -qq -s 1M {group} $(losetup --find --show {home}/disk)
             lvcreate -qq --type thin-pool -L 16M --poolmetadatasize 2M --poolmetadataspare n -n pool {group}"
        ));
        fs::write(
            driver.path("config"),
            format!("pools: [{{name: a, type: lvm-thin, volumeGroup: {group}, thinPool: pool}}]"),
        )
        .unwrap();
        driver.run().await;
        let volume = driver.create("data", 4, block()).await;
        volume.mount(&driver).await;
        // Each thin device takes one of the 512 blocks of metadata.
        sh(&format!("for id in {{100..500}}; do dmsetup message {group}-pool-tpool 0 create_thin $id; done"));
        assert_refused(
            driver.try_create(driver.request("more", 4, block())).await,
            Code::ResourceExhausted,
            "metadata of thin pool",
        );
        volume.await_health(&driver, Some("metadata of thin pool")).await;

        driver.add_disk(16);
        driver.create("more", 4, block()).await;
        assert_eq!(sh(&format!("lvs --noheadings --units m -o lv_metadata_size {group}/pool")), "4.00m");
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thin_volume_is_trimmed() {
        let used = |driver: &Driver, id: &str| {
            let percent = sh(&format!("lvs --noheadings -o data_percent {}/{id} | cut -d. -f1", driver.name));
            percent.parse().unwrap()
        };
        deleted_files_give_their_space_back(Backend::Thin, used).await;
    }

    #[tokio::test]
    #[ignore = "needs a cgroup of its own: make storage"]
    async fn limits_follow_a_volume_onto_its_device_and_off_it() {
        sh("echo +io >/sys/fs/cgroup/cgroup.subtree_control; mkdir -p /sys/fs/cgroup/kubepods");
        let driver = Driver::start(Backend::File).await;
        let mut request = driver.request("data", 32, driver.capability(&[]));
        request.mutable_parameters = map(&[("writeIops", "100")]);
        let volume = driver.try_create(request).await.unwrap();
        let limits = || sh("cut -d' ' -f2- /sys/fs/cgroup/kubepods/io.max");
        volume.mount(&driver).await;
        assert_eq!(limits(), "rbps=max wbps=max riops=max wiops=100");
        volume.modify(&driver, &[("readBandwidth", "1Mi")]).await.unwrap();
        assert_eq!(limits(), "rbps=1048576 wbps=max riops=max wiops=max");
        volume.unmount(&driver).await;
        assert_eq!(limits(), "");
    }
}
