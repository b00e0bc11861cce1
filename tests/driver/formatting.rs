//! When mkfs may run, and when it must not.

use std::{fs, os::unix::fs::FileExt};

use tonic::Code;

use crate::support::{Backend, Driver, Volume, assert_refused, filesystem, sh};

fn count_mkfs(driver: &Driver) -> impl Fn() -> usize + use<> {
    driver.wrap("mkfs.ext4", r#"echo >>$HOME/runs; exec $REAL "$@""#);
    let runs = driver.path("runs");
    move || fs::read(&runs).map_or(0, |runs| runs.len())
}

fn image(driver: &Driver, volume: &Volume) -> String {
    driver.path(&format!("pool/{}.img", volume.id))
}

#[tokio::test]
async fn a_volume_whose_superblock_is_wiped_is_not_formatted_again() {
    let driver = Driver::start(Backend::File).await;
    let (runs, volume) = (count_mkfs(&driver), driver.volume("data").await);
    volume.mount(&driver).await;
    volume.unmount(&driver).await;
    sh(&format!("dd if=/dev/zero of={} bs=1M count=32 conv=notrunc status=none", image(&driver, &volume)));
    assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "no sound ext4");
    assert_eq!(runs(), 1);
}

#[tokio::test]
async fn data_on_a_supposedly_blank_volume_vetoes_mkfs() {
    let driver = Driver::start(Backend::File).await;
    let (runs, volume) = (count_mkfs(&driver), driver.volume("data").await);
    fs::File::options().write(true).open(image(&driver, &volume)).unwrap().write_all_at(b"no signature", 8192).unwrap();
    assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "no sound ext4");
    assert_eq!(runs(), 0);
}

#[tokio::test]
async fn a_missing_or_foreign_mark_permits_nothing() {
    let driver = Driver::start(Backend::File).await;
    let (runs, volume) = (count_mkfs(&driver), driver.volume("data").await);
    let mark = driver.path(&format!("state/marks/{}.json", volume.id));
    fs::write(&mark, r#"{"version": 1, "state": "formatting", "nonce": "of other storage", "staged": false}"#).unwrap();
    assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "no sound ext4");
    fs::remove_file(mark).unwrap();
    assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "no sound ext4");
    assert_eq!(runs(), 0);
}

#[tokio::test]
async fn a_driver_killed_during_mkfs_formats_again() {
    let mut driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    driver.wrap("mkfs.ext4", r#"echo half-made >"${@: -1}"; kill -KILL $PPID"#);
    volume.stage(&driver).await.unwrap_err();
    driver.exit_status().await;
    let runs = count_mkfs(&driver);
    driver.run().await;
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();
    assert_eq!(runs(), 1);
}

#[tokio::test]
async fn a_failed_staging_leaves_nothing_for_kubelet_to_undo() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.create("data", 32, filesystem("", &["noatime", "no_such_option=hunter2"])).await;
    assert_refused(volume.stage(&driver).await, Code::FailedPrecondition, "[noatime, no_such_option]");
    assert_eq!(
        sh(&format!("losetup --associated {}; ls {}", image(&driver, &volume), driver.path("state/mounts"))),
        ""
    );
}

#[tokio::test]
async fn filesystems_have_only_the_features_of_the_oldest_supported_kernel() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.volume("ext4").await;
    volume.stage(&driver).await.unwrap();
    volume.unstage(&driver).await.unwrap();
    assert_eq!(
        sh(&format!("dumpe2fs -h {} 2>/dev/null | sed -n 's/^Filesystem features: *//p'", image(&driver, &volume))),
        "has_journal ext_attr resize_inode dir_index filetype extent 64bit flex_bg sparse_super large_file huge_file \
         dir_nlink extra_isize metadata_csum"
    );

    let volume = driver.create("xfs", 300, filesystem("xfs", &[])).await;
    volume.stage(&driver).await.unwrap();
    volume.unstage(&driver).await.unwrap();
    // ftype, sparse inodes and bigtime.
    let incompatible = sh(&format!("xfs_db -r -c 'sb 0' -c 'print features_incompat' {}", image(&driver, &volume)));
    assert_eq!(incompatible, "features_incompat = 0xb");
}
