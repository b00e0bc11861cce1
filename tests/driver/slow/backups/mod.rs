//! Backups of file pools, to the lab's SeaweedFS, with stock restic as the judge. `crate::backups` has LVM and NFS.

mod cluster;
mod faults;
mod velero;

use std::fs;

use tonic::Code;

use crate::support::{
    Backend, Driver, MIB, Volume, assert_refused, block,
    bucket::{Bucket, PASSWORD, TARGET, manuals_commands},
    cluster::assert_says,
    csi, eventually, map,
};

/// A block volume that is mounted, and has noise in its first `mib`.
async fn noisy_volume(driver: &Driver, mib: usize) -> Volume {
    let volume = driver.create("data", 64, block()).await;
    volume.mount(driver).await;
    volume.scribble(0..mib << 10, 1);
    volume
}

async fn assert_restores(driver: &Driver, backup: &csi::Snapshot, like: &Volume, bytes: &[u8]) {
    let restored = driver.restore(backup, "restored", 64, like).await.unwrap();
    assert!(restored.bytes_on(driver).await == bytes, "the restore differs from its source");
    restored.delete(driver).await.unwrap();
}

fn of_another_cluster() -> Driver {
    let mut driver = Driver::prepare(Backend::File, 512);
    driver.args.push("--installation=other".into());
    driver
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn backups_are_incremental_stand_alone_and_come_back_with_or_without_cistern() {
    let bucket = Bucket::new();
    let driver = bucket.driver(Backend::File).await;
    let empty = driver.belongings();
    let volume = noisy_volume(&driver, 4).await;
    volume.scribble(40_001..41_000, 2);
    let (first, first_bytes) = (volume.back_up(&driver, "first").await, volume.bytes());
    assert_eq!(first.size_bytes, 64 * MIB);
    assert!(driver.last_read() < 6 << 20 && bucket.size() < 6 << 20, "holes are neither read nor stored");
    volume.scribble(0..1024, 3);
    let sent = bucket.link.sent();
    let (second, second_bytes) = (volume.back_up(&driver, "second").await, volume.bytes());
    assert!(bucket.link.sent() - sent < 3 << 19, "only the change is sent");
    volume.discard(&driver).await;
    eventually("nothing left on the node", async || driver.belongings() == empty).await;
    assert_eq!(volume.begin_backup(&driver, "first").await.unwrap(), first, "a late repeat finds the backup");

    bucket.with_restic(&second, &format!("cd {}\n{}", driver.home, manuals_commands()));
    assert!(fs::read(driver.path("volume.img")).unwrap() == second_bytes);

    let heir = bucket.start(of_another_cluster(), "").await;
    let listed = heir.backups();
    assert_eq!(
        listed.iter().map(|backup| &backup["id"]).collect::<Vec<_>>(),
        [&first.snapshot_id, &second.snapshot_id]
    );
    assert_restores(&heir, &first, &volume, &first_bytes).await;
    heir.delete_snapshot(&first).await.unwrap();
    let forget = format!("backups --endpoint unix://{} --yes --forget", heir.path("csi.sock"));
    assert_says(&format!("{forget} first"), false, &["wrote it", "--force"]);
    assert_eq!(heir.backups().len(), 2, "only the cluster that wrote a backup forgets it");

    let before = bucket.size();
    driver.delete_snapshot(&first).await.unwrap();
    bucket.await_pruned().await;
    assert!(bucket.size() < before - (1 << 19), "the prune frees what only the first backup had");
    bucket.check(&second).await;
    assert_refused(heir.restore(&first, "late", 64, &volume).await, Code::NotFound, "");
    assert_restores(&heir, &second, &volume, &second_bytes).await;
    assert_says(&format!("{forget} {} --force", &listed[1]["resticId"].as_str().unwrap()[..8]), true, &["forgot"]);
    assert_eq!(bucket.objects(), []);
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn wrong_keys_and_a_wrong_password_are_named_by_doctor_and_by_the_first_call() {
    let bucket = Bucket::new();
    let driver = bucket.driver(Backend::File).await;
    let volume = noisy_volume(&driver, 1).await;
    let put = |key: &str, value: &str| fs::write(driver.path(&format!("backup-secret/{key}")), value).unwrap();
    assert!(driver.doctor().contains("the first sets its password"));
    let backup = volume.back_up(&driver, "first").await;
    driver.await_local_snapshots(0).await;
    for (key, wrong, right, words) in [
        ("secretKey", "hunter3", "hunter2", "secretKey"),
        ("accessKey", "you", "me", "accessKey"),
        ("password", "another", PASSWORD, "password"),
        ("password", "", PASSWORD, "has no password"),
    ] {
        put(key, wrong);
        assert!(driver.doctor().contains(words), "{}", driver.doctor());
        assert_refused(volume.begin_backup(&driver, "second").await, Code::FailedPrecondition, words);
        assert_refused(driver.restore(&backup, "restored", 64, &volume).await, Code::FailedPrecondition, words);
        assert_eq!(driver.local_snapshots(), [""; 0]);
        // As an editor on Windows saves it.
        put(key, &format!("\u{feff}{right}\r\n"));
    }
    assert!(driver.doctor().contains("its password opens its backups"));

    let objects = bucket.objects();
    let standby = bucket.start(Driver::prepare(Backend::File, 512), "readOnly: true").await;
    assert_restores(&standby, &backup, &volume, &volume.bytes()).await;
    assert_refused(
        standby.volume("own").await.begin_backup(&standby, "own").await,
        Code::FailedPrecondition,
        "readOnly",
    );
    standby.delete_snapshot(&backup).await.unwrap();
    assert_says(
        &format!("backups --endpoint unix://{} --forget first --force", standby.path("csi.sock")),
        false,
        &["readOnly"],
    );
    assert_eq!(bucket.objects(), objects);
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn a_group_is_backed_up_at_one_instant_and_forgotten_as_one() {
    let bucket = Bucket::new();
    let driver = bucket.driver(Backend::File).await;
    let (data, log, blank) = (driver.volume("data").await, driver.volume("log").await, driver.volume("blank").await);
    for (volume, seed) in [(&data, 1), (&log, 2)] {
        volume.mount(&driver).await;
        volume.write_canary(seed).unwrap();
    }
    let request = csi::CreateVolumeGroupSnapshotRequest {
        name: "all".into(),
        source_volume_ids: [&data, &log, &blank].map(|volume| volume.id.clone()).into(),
        parameters: map(&[("backupTarget", TARGET)]),
        ..Default::default()
    };
    let call = async || {
        driver
            .groups()
            .create_volume_group_snapshot(request.clone())
            .await
            .unwrap()
            .into_inner()
            .group_snapshot
            .unwrap()
    };
    eventually("a ready group", async || call().await.ready_to_use).await;
    driver.await_local_snapshots(0).await;
    let group = call().await;
    for (volume, seed) in [(&data, Some(1)), (&log, Some(2)), (&blank, None)] {
        let member = group.snapshots.iter().find(|member| member.source_volume_id == volume.id).unwrap();
        let restored = driver.restore(member, "restored", 32, volume).await.unwrap();
        restored.mount(&driver).await;
        seed.inspect(|seed| restored.assert_canary(*seed));
        restored.discard(&driver).await;
    }
    let snapshot_ids = group.snapshots.iter().map(|member| member.snapshot_id.clone()).collect();
    let request = csi::DeleteVolumeGroupSnapshotRequest {
        group_snapshot_id: group.group_snapshot_id,
        snapshot_ids,
        ..Default::default()
    };
    driver.groups().delete_volume_group_snapshot(request).await.unwrap();
    eventually("an empty bucket", async || bucket.objects().is_empty()).await;
}
