use std::fs;

use futures::future::join_all;
use tonic::Code;

use crate::support::{Backend, Driver, MIB, Volume, assert_refused, block, eventually, filesystem, mount_options, sh};

pub async fn each_filesystem_works_at_its_smallest(backend: Backend) {
    let driver = Driver::start(backend).await;
    for (fs_type, smallest) in [("ext4", 16), ("xfs", 300), ("btrfs", 256)] {
        let mut capped = driver.request(fs_type, 4, filesystem(fs_type, &[]));
        capped.capacity_range.as_mut().unwrap().limit_bytes = 8 * MIB;
        assert_refused(driver.try_create(capped).await, Code::OutOfRange, &format!("{smallest}Mi"));

        let volume = driver.create(fs_type, 4, filesystem(fs_type, &[])).await;
        assert_eq!(volume.made.capacity_bytes, smallest * MIB);
        // A later call need not name the filesystem again.
        let volume = Volume { capability: filesystem("", &[]), ..volume };
        volume.mount(&driver).await;
        assert!(mount_options(&volume.target).unwrap().contains(&fs_type.into()));
        volume.write_canary(1).unwrap();
        volume.unmount(&driver).await;
        volume.mount(&driver).await;
        volume.assert_canary(1);
        volume.discard(&driver).await;
    }
    driver.assert_clean();
}

pub async fn a_block_volume_is_raw_and_can_be_read_only(backend: Backend) {
    let mut driver = Driver::start(backend).await;
    let volume = driver.create("raw", 8, block()).await;
    assert_refused(volume.publish(&driver, false).await, Code::FailedPrecondition, "not staged");
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();
    assert_eq!(volume.stats(&driver).await.unwrap().usage[0].total, 8 * MIB);

    driver.restart().await;
    let reader = volume.for_pod("reader");
    reader.publish(&driver, true).await.unwrap();
    assert!(reader.write_canary(2).is_err());
    reader.assert_canary(1);
    volume.unpublish(&driver).await.unwrap();
    assert_refused(volume.delete(&driver).await, Code::FailedPrecondition, &reader.target);
    reader.unmount(&driver).await;

    let mistaken = Volume { capability: filesystem("ext4", &[]), ..volume.clone() };
    assert_refused(mistaken.stage(&driver).await, Code::FailedPrecondition, "the volume is block");
    volume.mount(&driver).await;
    volume.assert_canary(1);
    volume.discard(&driver).await;
    driver.assert_clean();
}

pub async fn a_new_block_volume_shows_nothing_of_an_earlier_one(backend: Backend) {
    let driver = Driver::with_capacity(backend, 32).await;
    let first = driver.create("first", 32, block()).await;
    first.mount(&driver).await;
    sh(&format!("head -c 28M <(yes secret) | dd of={} bs=1M iflag=fullblock conv=fsync status=none", first.target));
    first.discard(&driver).await;

    let second = driver.create("second", 16, block()).await;
    second.mount(&driver).await;
    second.grow(&driver, 32).await;
    // A write into a thin chunk must not bring the rest of that chunk's past with it.
    sh(&format!(
        "for at in 2000 5000; do dd if=/dev/zero of={} bs=4k seek=$at count=1 oflag=direct status=none; done",
        second.target
    ));
    assert!(fs::read(&second.target).unwrap() == vec![0; 32 << 20]);
}

pub async fn concurrent_creates_never_overfill_the_pool(backend: Backend) {
    let driver = Driver::with_capacity(backend, 100).await;
    assert_eq!(driver.available().await, 100 * MIB);
    let creates =
        (0..5).map(|index| driver.try_create(driver.request(&format!("v{index}"), 28, driver.capability(&[]))));
    let (made, refused): (Vec<_>, Vec<_>) = join_all(creates).await.into_iter().partition(Result::is_ok);
    assert_eq!(made.len(), 3);
    for refusal in refused {
        assert_refused(refusal, Code::ResourceExhausted, "has 16Mi available and the volume needs 28Mi");
    }

    eventually("the rest offered", async || driver.available().await == 16 * MIB).await;
    let last = driver.create("last", 16, driver.capability(&[])).await;
    eventually("a full pool", async || driver.available().await == 0).await;
    for volume in made.into_iter().flatten().chain([last]) {
        volume.delete(&driver).await.unwrap();
    }
    eventually("an empty pool", async || driver.available().await == 100 * MIB).await;
    driver.assert_clean();
}

pub async fn another_installations_storage_is_not_deleted(backend: Backend) {
    let mut driver = Driver::start(backend).await;
    let volume = driver.volume("data").await;
    let stored = driver.stored();
    driver.args.push("--installation=other".into());
    driver.restart().await;
    assert_refused(volume.delete(&driver).await, Code::Unavailable, "belongs to installation \"default\"");
    assert_eq!(driver.stored(), stored);
}
