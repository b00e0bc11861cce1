//! Copies that are refused, interrupted or broken.

mod nfs;

use std::{fs, os::unix::fs::MetadataExt};

use tonic::Code;

use crate::support::{Backend, Driver, Volume, Writer, assert_refused, block, counter_at, eventually, filesystem, sh};

#[tokio::test]
async fn without_reflinks_a_published_block_volume_is_refused_and_other_copies_stay_sparse() {
    let mut driver = Driver::prepare(Backend::File, 256);
    pool_on(&driver, "ext4");
    driver.run().await;
    let (raw, files) = (driver.create("raw", 64, block()).await, driver.volume("files").await);
    raw.mount(&driver).await;
    raw.write_canary(1).unwrap();
    let before = driver.stored();
    assert_refused(raw.cut(&driver, "live").await, Code::FailedPrecondition, "no reflinks");
    assert_refused(driver.group_snapshot("both", &[&files, &raw]).await, Code::FailedPrecondition, "order of writes");
    assert_eq!(driver.stored(), before);

    raw.unpublish(&driver).await.unwrap();
    let snapshot = raw.snapshot(&driver, "at rest").await;
    let image = fs::metadata(driver.path(&format!("pool/{}.img", snapshot.snapshot_id))).unwrap();
    assert_eq!((image.len(), (image.blocks() * 512) >> 20), (64 << 20, 1));
    let as_files = Volume { capability: filesystem("ext4", &[]), ..raw };
    assert_refused(
        driver.restore(&snapshot, "wrong", 64, &as_files).await,
        Code::InvalidArgument,
        "the volume is block",
    );
    let as_volume = Volume { id: snapshot.snapshot_id.clone(), ..as_files };
    assert_refused(as_volume.stage(&driver).await, Code::NotFound, "does not exist");
    as_volume.delete(&driver).await.unwrap();
    assert!(driver.stored().contains(&format!("{}.img", snapshot.snapshot_id)));
}

#[tokio::test]
async fn a_btrfs_copy_keeps_its_device_while_it_gets_a_new_id() {
    let driver = Driver::start(Backend::File).await;
    let source = driver.create("source", 128, filesystem("btrfs", &[])).await;
    source.mount(&driver).await;
    source.write_canary(1).unwrap();
    source.unmount(&driver).await;
    // Like a device that an earlier attempt has detached, it now lasts only while something has it open.
    driver.wrap(
        "btrfstune",
        r#"device=${@: -1}; losetup --detach $device
           grep -s "^$HOME/" /sys/block/${device#/dev/}/loop/backing_file >$HOME/tuned || exit 0
           exec $REAL "$@""#,
    );
    let copy = driver.clone_of(&source, "copy", 128).await.unwrap();
    assert_eq!(sh(&format!("cat {}", driver.path("tuned"))), driver.path(&format!("pool/{}.img", copy.id)));
    source.mount(&driver).await;
    copy.assert_intact(&driver).await;
}

/// Puts the pool on a filesystem of its own, so that the test does not depend on this machine's.
fn pool_on(driver: &Driver, fs_type: &str) {
    sh(&format!(
        "cd {}; truncate -s 400M disk; mkfs.{fs_type} -q disk; mkdir pool; mount -o loop disk pool; rm -df pool/lost+found",
        driver.home
    ));
}

#[tokio::test]
async fn with_reflinks_a_published_block_volume_is_cut_at_one_instant() {
    let mut driver = Driver::prepare(Backend::File, 256);
    pool_on(&driver, "xfs");
    driver.run().await;
    let raw = driver.create("raw", 32, block()).await;
    raw.mount(&driver).await;
    let writer = Writer::start(&[(&raw, 0), (&raw, 1)]).await;
    let synced = writer.await_progress().await;
    let clone = driver.clone_of(&raw, "clone", 32).await.unwrap();
    writer.finish().await;
    clone.mount(&driver).await;
    Writer::assert_one_instant(&[counter_at(&clone, 0), counter_at(&clone, 1)], synced);
}

#[tokio::test]
async fn a_reflinked_snapshot_takes_its_full_size_from_the_pool() {
    let mut driver = Driver::prepare(Backend::File, 4096);
    pool_on(&driver, "xfs");
    sh(&format!("fallocate -l 100M {}", driver.path("pool/other-data")));
    driver.run().await;
    let raw = driver.create("raw", 64, block()).await;
    raw.mount(&driver).await;
    sh(&format!("head -c 64M <(yes) | dd of={} bs=1M iflag=fullblock conv=fsync status=none", raw.target));
    let before = driver.available().await;
    raw.snapshot(&driver, "snapshot").await;
    assert!(driver.available().await <= before - (48 << 20));
}

#[tokio::test]
async fn a_record_taken_back_in_time_does_not_undo_a_clone_that_is_in_use() {
    let mut driver = Driver::start(Backend::File).await;
    let source = driver.create("source", 8, block()).await;
    let clone = driver.clone_of(&source, "clone", 8).await.unwrap();
    clone.mount(&driver).await;
    clone.write_canary(1).unwrap();
    clone.unmount(&driver).await;
    driver.kill().await;
    let record = driver.path(&format!("state/records/{}.json", clone.id.rsplit_once('-').unwrap().0));
    sh(&format!("jq '.status = {{}}' {record} >{record}.old; mv {record}.old {record}"));
    driver.run().await;
    driver.clone_of(&source, "clone", 8).await.unwrap().mount(&driver).await;
    clone.assert_canary(1);
}

#[tokio::test]
async fn nothing_stays_frozen_when_the_agent_is_killed_with_or_without_its_holder() {
    for victims in ["$agent", "$agent $PPID"] {
        let mut driver = Driver::start(Backend::File).await;
        let volume = driver.volume("data").await;
        volume.mount(&driver).await;
        let writer = Writer::start(&[(&volume, 0)]).await;
        let kill = format!("agent=$(cut -d' ' -f4 /proc/$PPID/stat); rm $0; kill -KILL {victims}");
        driver.wrap("fsfreeze", &format!(r#"$REAL "$@" || exit; {kill}"#));
        volume.cut(&driver, "snapshot").await.unwrap_err();
        driver.exit_status().await;
        if victims == "$agent" {
            writer.await_progress().await;
        } else {
            assert!(driver.is_holding());
        }
        driver.run().await;
        volume.snapshot(&driver, "snapshot").await;
        writer.finish().await;
        assert!(!driver.is_holding());
    }
}

#[tokio::test]
async fn a_volume_that_grew_while_unmounted_is_that_large_when_it_is_next_staged() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.create("data", 300, filesystem("xfs", &[])).await;
    volume.mount(&driver).await;
    volume.unmount(&driver).await;
    volume.expand(&driver, 600).await.unwrap();
    volume.mount(&driver).await;
    assert!(volume.total(&driver).await > 500 << 20);
}

mod guest {
    use nix::sys::signal::Signal;

    use super::*;

    /// Runs `script` once, just after the temporary snapshot is cut. `$copy` is the LV that is to be filled.
    fn after_the_cut(driver: &Driver, script: &str) {
        let copy = format!(r#"copy=/dev/{}/$(grep -oP '\S+(?=-cut)' <<<"$*")"#, driver.name);
        driver.wrap(
            "lvm",
            &format!(r#"$REAL "$@" || exit; [[ $* == *--snapshot* ]] || exit 0; rm $0; {copy}; {script}"#),
        );
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thick_copy_goes_on_from_the_same_instant_after_a_kill_and_is_unusable_until_then() {
        let mut driver = Driver::with_capacity(Backend::Thick, 128).await;
        let source = driver.create("source", 16, block()).await;
        source.mount(&driver).await;
        source.write_canary(1).unwrap();
        after_the_cut(&driver, "dmsetup suspend $copy");
        let snapshot = source.cut(&driver, "snapshot").await.unwrap();
        assert!(!snapshot.ready_to_use);
        assert_refused(driver.restore(&snapshot, "early", 16, &source).await, Code::Unavailable, "to be ready");
        source.write_canary(2).unwrap();
        source.unmount(&driver).await;
        assert_refused(source.delete(&driver).await, Code::Unavailable, "to be finished");

        driver.signal(Signal::SIGKILL);
        sh(&format!("dmsetup resume /dev/{}/{}", driver.name, snapshot.snapshot_id));
        driver.exit_status().await;
        driver.run().await;
        assert_eq!(source.snapshot(&driver, "snapshot").await.creation_time, snapshot.creation_time);
        eventually("the source deleted", async || source.delete(&driver).await.is_ok()).await;
        let restored = driver.restore(&snapshot, "restored", 16, &source).await.unwrap();
        restored.mount(&driver).await;
        restored.assert_canary(1);
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn an_overflowed_snapshot_is_reported_and_never_restored() {
        let driver = Driver::with_capacity(Backend::Thick, 68).await;
        let source = driver.create("source", 32, block()).await;
        source.mount(&driver).await;
        after_the_cut(
            &driver,
            &format!("dd if=/dev/zero of={} bs=1M count=16 oflag=direct status=none", source.target),
        );
        let snapshot = source.cut(&driver, "snapshot").await.unwrap();
        source.await_health(&driver, Some("overflowed")).await;
        assert_refused(source.cut(&driver, "snapshot").await, Code::FailedPrecondition, "overflowed");
        assert_refused(driver.restore(&snapshot, "restored", 32, &source).await, Code::NotFound, "snapshot");
        driver.delete_snapshot(&snapshot).await.unwrap();
        source.await_health(&driver, None).await;
        assert_eq!(driver.stored(), [source.id]);
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn nothing_stays_suspended_when_the_agent_is_killed_halfway_through_a_group() {
        let mut driver = Driver::start(Backend::Thin).await;
        driver.add_disk(64);
        let (a, b) = (driver.create("a", 16, block()).await, driver.create("b", 16, block()).await);
        a.mount(&driver).await;
        b.mount(&driver).await;
        let writer = Writer::start(&[(&a, 0), (&b, 0)]).await;
        after_the_cut(&driver, "kill -KILL $PPID");
        driver.group_snapshot("both", &[&a, &b]).await.unwrap_err();
        driver.exit_status().await;
        let synced = writer.await_progress().await;

        driver.run().await;
        eventually("a ready group", async || driver.group_snapshot("both", &[&a, &b]).await.unwrap().ready_to_use)
            .await;
        writer.finish().await;
        let mut values = Vec::new();
        for snapshot in driver.group_snapshot("both", &[&a, &b]).await.unwrap().snapshots {
            let restored = driver.restore(&snapshot, &snapshot.snapshot_id, 16, &a).await.unwrap();
            restored.mount(&driver).await;
            values.push(counter_at(&restored, 0));
        }
        Writer::assert_one_instant(&values, synced);
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn an_nfs_copy_keeps_metadata_and_appears_whole_or_not_at_all() {
        let mut driver = Driver::start(Backend::Nfs4).await;
        let (source, share) = (driver.volume("source").await, driver.share());
        sh(&format!(
            "cd {share}/source; mkdir -p a/b many; touch many/{{1..150}}; echo text >a/file; ln a/file a/b/twin; mkfifo pipe
             ln -s /etc/passwd link; truncate -s 64M sparse; echo end >>sparse; chown -h 1000:2000 a/file link a
             chmod 4750 a/file; chmod 2710 a; touch -hd '2001-02-03 04:05:06' a/file link a/b a ."
        ));
        rustix::fs::setxattr(format!("{share}/source/a/file"), "user.note", b"kept", rustix::fs::XattrFlags::empty())
            .unwrap();
        let interrupt = async {
            eventually("a half-made copy", async || sh(&format!("ls -A {share}")).contains(".cistern-copy")).await;
            driver.signal(Signal::SIGKILL);
        };
        let _ = tokio::join!(source.cut(&driver, "snapshot"), interrupt);
        driver.exit_status().await;
        assert_eq!(sh(&format!("ls {share}")), "source");

        driver.run().await;
        let snapshot = source.snapshot(&driver, "snapshot").await;
        eventually("the restore", async || driver.restore(&snapshot, "restored", 32, &source).await.is_ok()).await;
        let listing = |name| {
            sh(&format!(
                "cd {share}/{name}; find . -printf '%p %y %m %U:%G %n %Ts %l\\n' | sort; cat a/file; cksum sparse"
            ))
        };
        assert_eq!(listing("restored"), listing("source"));
        assert!(fs::metadata(format!("{share}/restored/sparse")).unwrap().blocks() < 4096);
        let mut note = [0; 4];
        rustix::fs::getxattr(format!("{share}/restored/a/b/twin"), "user.note", &mut note[..]).unwrap();
        assert_eq!(&note, b"kept");
        assert_refused(driver.group_snapshot("group", &[&source]).await, Code::FailedPrecondition, "NFS");
        assert_refused(source.modify(&driver, &[("readIops", "100")]).await, Code::InvalidArgument, "NFS");
    }
}
