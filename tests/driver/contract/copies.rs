use tonic::Code;

use crate::support::{
    Backend, Driver, MIB, Writer, assert_refused, block, counter_at, csi, eventually, filesystem, sh,
};

pub async fn data_survives_snapshot_restore_clone_and_growth(backend: Backend) {
    let driver = Driver::with_capacity(backend, 2048).await;
    if backend.is_nfs() {
        life(&driver, driver.capability(&[]), 32).await;
    } else {
        for (capability, mib) in [
            (filesystem("ext4", &[]), 32),
            (filesystem("xfs", &[]), 300),
            (filesystem("btrfs", &[]), 256),
            (block(), 16),
        ] {
            life(&driver, capability, mib).await;
        }
    }
    driver.assert_clean();
}

async fn life(driver: &Driver, capability: csi::VolumeCapability, mib: i64) {
    let source = driver.create("source", mib, capability).await;
    source.mount(driver).await;
    source.write_canary(1).unwrap();
    let small = source.total(driver).await;
    let has_grown = |total: i64| driver.backend.is_nfs() || (90 * MIB..=128 * MIB).contains(&(total - small));
    // Without reflinks, a file pool copies a raw device only while no pod has it.
    let must_rest = driver.backend == Backend::File && source.is_block();
    let live = !driver.backend.is_nfs() && !must_rest;
    let rest = async || {
        if must_rest {
            source.unpublish(driver).await.unwrap();
        }
    };

    let writer = if live { Some(Writer::start(&[(&source, 0), (&source, 1)]).await) } else { None };
    let synced = if let Some(writer) = &writer { writer.await_progress().await } else { 0 };
    rest().await;
    let snapshot = source.snapshot(driver, "snapshot").await;
    assert_eq!((snapshot.size_bytes, &snapshot.source_volume_id), (mib * MIB, &source.id));
    if let Some(writer) = writer {
        writer.finish().await;
    }
    source.mount(driver).await;
    source.write_canary(2).unwrap();
    rest().await;
    let clone = driver.clone_of(&source, "clone", mib).await.unwrap();
    clone.mount(driver).await;
    clone.assert_canary(2);
    clone.write_canary(3).unwrap();

    source.mount(driver).await;
    source.grow(driver, mib + 128).await;
    assert!(has_grown(source.total(driver).await));
    source.assert_canary(2);
    source.discard(driver).await;

    let restored = driver.restore(&snapshot, "restored", mib + 128, &source).await.unwrap();
    driver.delete_snapshot(&snapshot).await.unwrap();
    restored.mount(driver).await;
    restored.assert_canary(1);
    assert!(has_grown(restored.total(driver).await));
    if live {
        Writer::assert_one_instant(&[counter_at(&restored, 0), counter_at(&restored, 1)], synced);
    }
    clone.assert_canary(3);
    restored.discard(driver).await;
    clone.discard(driver).await;
}

pub async fn a_group_keeps_the_order_of_writes(backend: Backend) {
    let driver = Driver::with_capacity(backend, 2048).await;
    let last = if backend == Backend::File { filesystem("ext4", &[]) } else { block() };
    let (a, b, c) = (
        driver.volume("a").await,
        driver.create("b", 256, filesystem("btrfs", &[])).await,
        driver.create("c", 32, last).await,
    );
    for volume in [&a, &b, &c] {
        volume.mount(&driver).await;
    }
    if backend == Backend::Thin {
        assert_refused(driver.group_snapshot("all", &[&a, &c]).await, Code::ResourceExhausted, "temporary snapshot");
        driver.add_disk(512);
    }
    let writer = Writer::start(&[(&a, 0), (&b, 0), (&c, 0)]).await;
    let synced = writer.await_progress().await;
    eventually("a ready group", async || match driver.group_snapshot("all", &[&a, &b, &c]).await {
        Err(status) if status.code() == Code::Unavailable => false,
        answer => answer.unwrap().ready_to_use,
    })
    .await;
    writer.finish().await;

    let group = driver.group_snapshot("all", &[&a, &b, &c]).await.unwrap();
    assert_refused(driver.group_snapshot("all", &[&a, &b]).await, Code::AlreadyExists, "other volumes");
    assert_refused(driver.delete_snapshot(&group.snapshots[0]).await, Code::InvalidArgument, "part of group");
    let mut values = Vec::new();
    for (snapshot, source) in group.snapshots.iter().zip([&a, &b, &c]) {
        let restored = driver.restore(snapshot, "restored", 1, source).await.unwrap();
        restored.mount(&driver).await;
        values.push(counter_at(&restored, 0));
        restored.discard(&driver).await;
    }
    Writer::assert_one_instant(&values, synced);

    let (group_snapshot_id, snapshot_ids) =
        (group.group_snapshot_id, group.snapshots.iter().map(|member| member.snapshot_id.clone()).collect());
    let delete = csi::DeleteVolumeGroupSnapshotRequest { group_snapshot_id, snapshot_ids, ..Default::default() };
    let partial =
        csi::DeleteVolumeGroupSnapshotRequest { snapshot_ids: delete.snapshot_ids[..1].into(), ..delete.clone() };
    assert_refused(
        driver.groups().delete_volume_group_snapshot(partial).await,
        Code::InvalidArgument,
        "not the snapshots",
    );
    driver.groups().delete_volume_group_snapshot(delete).await.unwrap();
    assert!(!driver.stored().iter().any(|name| name.contains("snap")) && !driver.is_holding());
}

pub async fn copies_and_growth_are_admitted_like_any_volume(backend: Backend) {
    let driver = Driver::with_capacity(backend, 100).await;
    let volume = driver.create("data", 40, driver.capability(&[])).await;
    // It has never been formatted, so its copies start empty too.
    let snapshot = volume.snapshot(&driver, "first").await;
    // Only a thick pool charges for an empty snapshot.
    let ballast = if backend == Backend::Thick { None } else { Some(driver.create("ballast", 40, block()).await) };
    eventually("the snapshot counted", async || driver.available().await == 20 * MIB).await;
    volume.mount(&driver).await;
    sh(&format!("head -c 24M <(yes) >{0}; sync {0}", volume.file("big")));
    assert_refused(volume.cut(&driver, "second").await, Code::ResourceExhausted, "has 20Mi available");
    assert_refused(driver.clone_of(&volume, "clone", 40).await, Code::ResourceExhausted, "has 20Mi available");
    assert_refused(volume.expand(&driver, 64).await, Code::OutOfRange, "needs 24Mi more");
    volume.grow(&driver, 60).await;
    volume.discard(&driver).await;

    let restored = driver.restore(&snapshot, "restored", 40, &volume).await.unwrap();
    restored.mount(&driver).await;
    restored.write_canary(1).unwrap();
    restored.discard(&driver).await;
    driver.delete_snapshot(&snapshot).await.unwrap();
    if let Some(ballast) = ballast {
        ballast.delete(&driver).await.unwrap();
    }
    driver.assert_clean();
}
