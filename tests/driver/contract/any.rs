use std::{fs, io::ErrorKind, os::unix::fs::MetadataExt};

use tonic::Code;

use crate::support::{
    Backend, Driver, MIB, Volume, Writer, assert_refused,
    csi::{self, volume_capability::access_mode::Mode},
    exists, mount_options, sh, with_mode,
};

pub async fn data_outlives_remounts_and_restarts_and_deletion_leaves_nothing(backend: Backend) {
    let mut driver = Driver::start(backend).await;
    let volume = driver.volume("Data 1").await;
    assert_eq!(volume.made.capacity_bytes, 32 * MIB);
    assert_eq!(volume.made.accessible_topology.len(), usize::from(!backend.is_nfs()));
    assert!(!driver.stored().is_empty());
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();
    let options = mount_options(&volume.target).unwrap();
    assert!(backend.mount_flags().iter().all(|flag| options.contains(&flag.to_string())), "{options:?}");

    // An upgrade, and then a crash, under a busy pod.
    let writer = Writer::start(&[(&volume, 0)]).await;
    driver.signal(nix::sys::signal::Signal::SIGTERM);
    driver.exit_status().await;
    writer.await_progress().await;
    driver.run().await;
    driver.restart().await;
    writer.finish().await;
    volume.assert_canary(1);
    assert_eq!(driver.volume("Data 1").await.made, volume.made);
    let get = csi::ControllerGetVolumeRequest { volume_id: volume.id.clone() };
    assert_eq!(driver.controller().controller_get_volume(get).await.unwrap().into_inner().volume.unwrap(), volume.made);
    volume.mount(&driver).await;
    let bytes = volume.stats(&driver).await.unwrap().usage[0];
    assert!(bytes.used >= MIB && bytes.used + bytes.available <= bytes.total, "{bytes:?}");

    volume.unmount(&driver).await;
    assert!(!exists(&volume.target) && mount_options(&volume.staging).is_none());
    volume.mount(&driver).await;
    volume.assert_canary(1);
    volume.discard(&driver).await;
    volume.discard(&driver).await;
    driver.assert_clean();
}

pub async fn each_pod_gets_the_mount_that_it_asked_for(backend: Backend) {
    let driver = Driver::start(backend).await;
    let volume = driver.create("data", 32, driver.capability(&["noatime,nosuid"])).await;
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();

    let reader = volume.for_pod("reader").with_group("4000");
    reader.publish(&driver, true).await.unwrap();
    assert_eq!(reader.write_canary(2).unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
    reader.assert_canary(1);
    for (pod, access) in [(&volume, "rw"), (&reader, "ro")] {
        let options = mount_options(&pod.target).unwrap();
        assert!(
            [access, "noatime", "nosuid"].iter().all(|option| options.contains(&option.to_string())),
            "{options:?}"
        );
    }
    assert_refused(reader.publish(&driver, false).await, Code::AlreadyExists, "other mount options");
    let lone = Volume {
        capability: with_mode(volume.capability.clone(), Mode::SingleNodeSingleWriter),
        ..volume.for_pod("lone")
    };
    assert_refused(lone.publish(&driver, false).await, Code::FailedPrecondition, "allows one target");

    let owner = |path: &str| fs::metadata(path).map(|file| (file.gid(), file.mode() & 0o2070)).unwrap();
    assert_eq!(owner(&volume.target).0, 0, "a reader's fsGroup must change nothing");
    fs::write(driver.path("outside"), "").unwrap();
    std::os::unix::fs::symlink(driver.path("outside"), volume.file("link")).unwrap();
    let grouped = volume.for_pod("grouped").with_group("3000");
    grouped.publish(&driver, false).await.unwrap();
    assert_eq!(owner(&volume.target), (3000, 0o2070));
    assert_eq!(owner(&volume.file("canary")), (3000, 0o060));
    assert_eq!(owner(&driver.path("outside")), (0, 0o040));

    std::os::unix::fs::chown(volume.file("canary"), None, Some(5)).unwrap();
    grouped.unpublish(&driver).await.unwrap();
    grouped.publish(&driver, false).await.unwrap();
    assert_eq!(owner(&volume.file("canary")).0, 5, "a root that is right must end the walk");

    if backend.is_nfs() {
        let capability = with_mode(volume.capability.clone(), Mode::MultiNodeMultiWriter);
        Volume { capability, ..volume.for_pod("many") }.with_group("4000").publish(&driver, false).await.unwrap();
        let groups = (owner(&volume.target).0, owner(&volume.file("canary")).0);
        assert_eq!(groups, (4000, 5), "files that several nodes use must keep their owners");
    }
}

pub async fn a_volume_in_use_is_neither_unstaged_nor_deleted(backend: Backend) {
    let driver = Driver::start(backend).await;
    let volume = driver.volume("data").await;
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();

    assert_refused(volume.delete(&driver).await, Code::FailedPrecondition, &volume.target);
    assert_refused(volume.unstage(&driver).await, Code::FailedPrecondition, "unpublish it first");
    sh(&format!("mount -t tmpfs stranger {}", volume.target));
    assert_refused(volume.unpublish(&driver).await, Code::FailedPrecondition, "tmpfs");
    sh(&format!("umount {}", volume.target));
    volume.assert_canary(1);
    let open = fs::File::open(volume.file("canary")).unwrap();
    if backend.is_nfs() {
        volume.unpublish(&driver).await.unwrap();
    } else {
        assert_refused(volume.unpublish(&driver).await, Code::FailedPrecondition, "is using");
    }
    drop(open);

    // kubelet can forget to unstage.
    volume.unpublish(&driver).await.unwrap();
    volume.delete(&driver).await.unwrap();
    driver.assert_clean();
}
