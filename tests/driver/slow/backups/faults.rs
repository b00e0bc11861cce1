//! Broken links, damaged objects, and other programs in the same repository.

use std::process::{Command, Stdio};

use tonic::Code;

use super::{assert_restores, noisy_volume};
use crate::support::{Backend, Driver, assert_refused, bucket::Bucket, cluster::assert_says, eventually, link::Fault};

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_damaged_backup_fails_by_name_and_the_next_one_replaces_what_was_lost() {
    let bucket = Bucket::new();
    let driver = bucket.driver(Backend::File).await;
    let volume = noisy_volume(&driver, 2).await;
    let backup = volume.back_up(&driver, "first").await;
    driver.await_local_snapshots(0).await;
    let (pack, stored) = (bucket.largest_pack(), driver.stored());
    for damage in [Bucket::flip_a_bit, Bucket::delete] {
        damage(&bucket, &pack);
        let refused = driver.restore(&backup, "restored", 64, &volume).await;
        assert_refused(refused, Code::InvalidArgument, &format!("{} is damaged", backup.snapshot_id));
        eventually("no half-filled volume", async || driver.stored() == stored).await;
    }
    let next = volume.back_up(&driver, "second").await;
    assert_restores(&driver, &next, &volume, &volume.bytes()).await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_lock_that_outlives_its_repository_is_swept_and_nothing_else() {
    let bucket = Bucket::new();
    let plant = |repository: &str, folder: &str| {
        bucket.plant(&format!("default-{repository}-0123456789abcdef/{folder}/{}", "a".repeat(64)))
    };
    let kept = [plant("copying", "data"), plant("keyed", "keys"), plant("keyed", "locks")];
    let left = plant("removed", "locks");
    let _driver = bucket.driver(Backend::File).await;
    let keys = || bucket.objects().into_iter().map(|(key, _)| key).collect::<Vec<_>>();
    eventually("the sweep", async || !keys().contains(&left)).await;
    assert_eq!(keys(), kept);
}

/// With no `fault`, the driver is killed.
async fn costs_only_what_was_in_flight(fault: Option<Fault>) {
    let bucket = Bucket::new();
    let mut driver = bucket.driver(Backend::File).await;
    let volume = noisy_volume(&driver, 64).await;
    let bytes = volume.bytes();
    bucket.link.break_after(44, fault.unwrap_or(Fault::Silent));
    assert!(!volume.begin_backup(&driver, "first").await.unwrap().ready_to_use);
    bucket.link.await_fault().await;
    volume.scribble(0..4, 9);
    if fault == Some(Fault::Full) {
        eventually("the listing name the cause", async || driver.list("snapshots").contains("QuotaExceeded")).await;
    }
    let arrived = bucket.size();
    assert!(arrived > 8 << 20 && !bucket.objects().iter().any(|(key, _)| key.contains("/snapshots/")));
    if fault.is_none() {
        driver.kill().await;
        bucket.link.reset();
        driver.run().await;
    }
    let sent = bucket.link.sent();
    bucket.link.mend();
    let backup = volume.back_up(&driver, "first").await;
    assert!(bucket.link.sent() - sent < (66 << 20) - arrived, "what had arrived is not sent again");
    bucket.check(&backup).await;
    assert_restores(&driver, &backup, &volume, &bytes).await;
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_killed_backup_goes_on_where_it_was() {
    costs_only_what_was_in_flight(None).await;
}

mod long {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn so_does_one_whose_link_breaks_or_whose_store_is_throttled_or_full() {
        for fault in [Fault::Cut, Fault::Throttled, Fault::Full] {
            costs_only_what_was_in_flight(Some(fault)).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn a_full_bucket_still_gives_its_backups_and_an_abandoned_one_leaves_nothing() {
        let bucket = Bucket::new();
        let driver = bucket.start(Driver::for_snapshots(Backend::File), "bandwidth: 16Mi").await;
        let volume = noisy_volume(&driver, 1).await;
        let (first, bytes) = (volume.back_up(&driver, "first").await, volume.bytes());
        volume.scribble(0..64 << 10, 2);
        bucket.link.break_after(13, Fault::Full);
        let abandoned = volume.begin_backup(&driver, "second").await.unwrap();
        bucket.link.await_fault().await;
        assert_restores(&driver, &first, &volume, &bytes).await;
        bucket.link.mend();
        eventually("the deletion", async || driver.delete_snapshot(&abandoned).await.is_ok()).await;
        bucket.await_pruned().await;
        assert!(bucket.size() < 2 << 20);
        bucket.check(&first).await;
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn the_last_backup_takes_its_repository_along_even_just_after_a_slow_prune() {
        let bucket = Bucket::new();
        let driver = bucket.driver(Backend::File).await;
        let volume = noisy_volume(&driver, 4).await;
        let first = volume.back_up(&driver, "first").await;
        volume.scribble(0..2048, 2);
        let second = volume.back_up(&driver, "second").await;
        // The prune stalls as it rewrites a pack, which earns a rest that is longer than this test's patience.
        bucket.link.break_after(1, Fault::Silent);
        driver.delete_snapshot(&first).await.unwrap();
        bucket.link.await_fault().await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        bucket.link.mend();
        bucket.await_pruned().await;
        eventually("the deletion", async || driver.delete_snapshot(&second).await.is_ok()).await;
        eventually("an empty bucket", async || bucket.objects().is_empty()).await;
    }

    #[tokio::test]
    #[ignore = "needs the lab: make reliability-long"]
    async fn restic_and_cistern_keep_out_of_each_others_way() {
        let bucket = Bucket::new();
        let driver = bucket.driver(Backend::File).await;
        let volume = noisy_volume(&driver, 2).await;
        let first = volume.back_up(&driver, "first").await;
        let locks = || bucket.objects().iter().filter(|(key, _)| key.contains("/locks/")).count();

        volume.scribble(1024..4096, 2);
        bucket.link.break_after(1, Fault::Silent);
        volume.begin_backup(&driver, "second").await.unwrap();
        bucket.link.await_fault().await;
        assert!(bucket.with_restic(&first, "restic unlock; restic prune || true").contains("already locked"));
        bucket.link.mend();
        let second = volume.back_up(&driver, "second").await;

        // A backup of restic's own that waits for its input holds a lock.
        let script = format!("{}\nrestic backup --stdin", bucket.restic_settings(&first));
        let mut restic = Command::new("bash").args(["-c", &script]).stdin(Stdio::piped()).spawn().unwrap();
        eventually("restic's lock", async || locks() == 1).await;
        let backups = format!("backups --endpoint unix://{}", driver.path("csi.sock"));
        assert_says(&format!("{backups} --forget first --yes"), true, &["forgot", "restic has locked it"]);
        std::io::Write::write_all(&mut restic.stdin.take().unwrap(), b"restic's own file").unwrap();
        assert!(restic.wait().unwrap().success());
        assert_says(&format!("{backups} --prune"), true, &["Pruned"]);
        assert_eq!(bucket.with_restic(&first, "restic dump latest stdin"), "restic's own file");

        bucket.with_restic(
            &first,
            "restic tag --add mine; restic rebuild-index; restic prune --max-unused 0 --repack-small",
        );
        assert_restores(&driver, &second, &volume, &volume.bytes()).await;
        let sent = bucket.link.sent();
        bucket.check(&volume.back_up(&driver, "third").await).await;
        assert!(bucket.link.sent() - sent < 1 << 20);
    }
}
