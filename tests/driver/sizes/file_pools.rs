//! What copies cost in a file pool, and those that are refused.

use std::fs;

use tonic::Code;

use crate::support::{Backend, Driver, MIB, Volume, assert_refused, block, eventually, exists, sh};

async fn on_own_filesystem(fs_type: &str, fields: &str) -> Driver {
    let mut driver = Driver::prepare(Backend::File, 0);
    driver.own_filesystem("pool", fs_type);
    fs::write(
        driver.path("config"),
        format!("pools: [{{name: main, type: file, path: {}, {fields}}}]", driver.path("pool")),
    )
    .unwrap();
    driver.wrap("fsfreeze", r#"touch $HOME/frozen; exec $REAL "$@""#);
    driver.run().await;
    driver
}

fn fill(path: &str, mib: u32) {
    sh(&format!("head -c {mib}M <(yes $RANDOM) | dd of={path} bs=1M iflag=fullblock conv=fsync status=none"));
}

/// The room in MiB after a fresh look at the pool, which a volume that cannot fit brings about.
async fn room(driver: &Driver) -> i64 {
    driver.try_create(driver.request("huge", 1 << 20, block())).await.unwrap_err();
    driver.list("pools");
    driver.available().await / MIB
}

async fn filled(driver: &Driver, size: i64, mib: u32) -> Volume {
    let volume = driver.create("data", size, driver.capability(&[])).await;
    volume.mount(driver).await;
    fill(&volume.file("big"), mib);
    volume
}

#[tokio::test]
async fn snapshots_cost_what_they_hold_whether_or_not_their_source_was_ever_formatted() {
    let driver = Driver::with_capacity(Backend::File, 400).await;
    let (blank, used) = (driver.create("blank", 200, driver.capability(&[])).await, filled(&driver, 100, 20).await);
    for name in ["a", "b", "c"] {
        blank.snapshot(&driver, &format!("blank-{name}")).await;
        used.snapshot(&driver, name).await;
    }
    assert!((25..=40).contains(&room(&driver).await));
    fill(&used.file("more"), 30);
    assert_refused(used.cut(&driver, "d").await, Code::ResourceExhausted, "pool main");
}

#[tokio::test]
async fn a_restore_on_xfs_is_charged_once_however_much_is_written_to_it() {
    let driver = on_own_filesystem("xfs", "").await;
    let source = driver.create("source", 64, block()).await;
    source.mount(&driver).await;
    fill(&source.target, 64);
    let snapshot = source.snapshot(&driver, "snapshot").await;
    let before = room(&driver).await;
    let restored = driver.restore(&snapshot, "restored", 64, &source).await.unwrap();
    restored.mount(&driver).await;
    fill(&restored.target, 64);
    // Free space is counted in steps of 16 MiB.
    assert!((48..=80).contains(&(before - room(&driver).await)));
    source.discard(&driver).await;
    eventually("the source's room back", async || room(&driver).await >= before - 16).await;
}

#[tokio::test]
async fn a_snapshot_that_would_fill_the_disk_is_refused_before_anything_is_frozen() {
    let driver = on_own_filesystem("ext4", "overprovisionRatio: 10").await;
    let volume = filled(&driver, 300, 200).await;
    assert_refused(volume.cut(&driver, "large").await, Code::ResourceExhausted, "pool main");
    assert!(!exists(driver.path("frozen")));
    volume.write_canary(1).unwrap();
    volume.discard(&driver).await;
    assert_eq!(sh(&format!("ls {}", driver.path("pool"))), "lost+found");
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs a cgroup of its own: make storage"]
    async fn a_snapshot_that_would_take_too_long_is_refused_before_anything_is_frozen() {
        let driver = on_own_filesystem("ext4", "").await;
        let volume = filled(&driver, 64, 24).await;
        let (group, pool) = (format!("/sys/fs/cgroup/{}", driver.name), driver.path("pool"));
        sh(&format!(
            r#"echo +io >/sys/fs/cgroup/cgroup.subtree_control; mkdir {group}; dd if=$(echo {pool}/*.img) iflag=nocache count=0 status=none
            echo "$(findmnt -no maj:min {pool} | xargs) rbps=300000" >{group}/io.max; echo {} >{group}/cgroup.procs"#,
            driver.pid()
        ));
        assert_refused(volume.cut(&driver, "slow").await, Code::FailedPrecondition, "stop its pod first");
        assert!(!exists(driver.path("frozen")));

        sh(&format!("echo {} >/sys/fs/cgroup/cgroup.procs", driver.pid()));
        volume.snapshot(&driver, "quick").await;
        assert!(exists(driver.path("frozen")));
    }
}
