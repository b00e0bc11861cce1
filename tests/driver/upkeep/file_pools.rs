//! File pools, and the filesystems that they lie on.

use std::fs;

use futures::future::join_all;
use tonic::Code;

use crate::support::{Backend, Driver, MIB, assert_refused, block, csi, eventually, map, sh};

fn request(driver: &Driver, pool: &str, name: &str, mib: i64) -> csi::CreateVolumeRequest {
    csi::CreateVolumeRequest { parameters: map(&[("pool", pool)]), ..driver.request(name, mib, block()) }
}

async fn available(driver: &Driver, pool: &str) -> i64 {
    let request = csi::GetCapacityRequest { parameters: map(&[("pool", pool)]), ..Default::default() };
    driver.controller().get_capacity(request).await.unwrap().into_inner().available_capacity / MIB
}

/// The pools `a` and `b`, each in a directory that `make` has made.
async fn two_pools(fs_type: &str, make: &str, fields_of_b: &str) -> Driver {
    let mut driver = Driver::prepare(Backend::File, 0);
    driver.own_filesystem("pool", fs_type);
    let pool = driver.path("pool");
    sh(&format!("{make} {pool}/a; {make} {pool}/b"));
    let pools =
        format!("{{name: a, type: file, path: {pool}/a}}, {{name: b, type: file, path: {pool}/b, {fields_of_b}}}");
    fs::write(driver.path("config"), format!("pools: [{pools}]")).unwrap();
    driver.run().await;
    driver
}

#[tokio::test]
async fn two_pools_on_one_filesystem_promise_its_space_once() {
    for (fs_type, make) in [("ext4", "mkdir"), ("btrfs", "btrfs subvolume create")] {
        let driver = two_pools(fs_type, make, "").await;
        let room = available(&driver, "a").await;
        let requests = (0..16).map(|index| request(&driver, ["a", "b"][index % 2], &format!("v{index}"), 48));
        let made: Vec<_> =
            join_all(requests.map(|request| driver.try_create(request))).await.into_iter().flatten().collect();
        assert_eq!(i64::try_from(made.len()).unwrap(), room / 48, "{fs_type}");
        let offers = async || [available(&driver, "a").await, available(&driver, "b").await];
        eventually("both pools full", async || offers().await.iter().all(|mib| *mib < 48)).await;

        made[0].delete(&driver).await.unwrap();
        let freed = eventually("room in both", async || offers().await.iter().all(|mib| *mib >= 32));
        tokio::time::timeout(std::time::Duration::from_mins(1), freed).await.expect("before the next survey is due");
    }
}

#[tokio::test]
async fn a_snapshot_reserve_holds_against_the_other_pool_and_a_capacity_is_not_reduced_by_it() {
    let driver = two_pools("ext4", "mkdir", "capacity: 128Mi").await;
    let mut reserving = request(&driver, "a", "first", 64);
    reserving.parameters.insert("snapshotReserve".into(), "50".into());
    driver.try_create(reserving).await.unwrap();
    driver.try_create(request(&driver, "b", "whole", 128)).await.unwrap().delete(&driver).await.unwrap();

    eventually("the room back", async || available(&driver, "a").await > 128).await;
    driver.try_create(request(&driver, "a", "second", available(&driver, "a").await - 32)).await.unwrap();
    assert_refused(driver.try_create(request(&driver, "b", "third", 64)).await, Code::ResourceExhausted, "pool b");
}

#[tokio::test]
async fn a_full_pool_leaves_room_for_cisterns_own_files() {
    let mut driver = Driver::prepare(Backend::File, 1024);
    // Just over a multiple of the step in which free space is counted.
    sh(&format!("mkdir {0}; mount -t tmpfs -o size=65600k none {0}", driver.path("pool")));
    driver.run().await;
    assert_eq!(driver.available().await, 48 * MIB);
}

#[tokio::test]
async fn images_on_btrfs_have_no_direct_io_even_if_an_earlier_release_attached_them() {
    for (fs_type, expected) in [("ext4", "1"), ("btrfs", "0")] {
        let mut driver = Driver::prepare(Backend::File, 64);
        driver.own_filesystem("pool", fs_type);
        driver.run().await;
        let volume = driver.volume("data").await;
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        let device = sh(&format!("findmnt -no source {}", volume.target));
        let direct_io = || sh(&format!("losetup -nO dio {device}"));
        assert_eq!(direct_io(), expected, "{fs_type}");

        driver.kill().await;
        sh(&format!("losetup --direct-io=on {device}"));
        driver.run().await;
        eventually("the setting that is safe", async || direct_io() == expected).await;
        volume.assert_canary(1);
        volume.discard(&driver).await;
    }
}
