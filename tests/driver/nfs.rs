//! What is particular to NFS.

mod guest {
    use std::{fs, os::unix::fs::MetadataExt};

    use tonic::{Code, Status};

    use crate::support::{Backend, Driver, Volume, assert_refused, csi, exists, filesystem, map, mount_options, sh};

    async fn create(driver: &Driver, name: &str, parameters: &[(&str, &str)]) -> Result<Volume, Status> {
        let mut request = driver.request(name, 1, driver.capability(&[]));
        request.parameters.extend(map(parameters));
        driver.try_create(request).await
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn volumes_never_share_or_nest_a_directory_and_deletion_takes_only_its_own() {
        let driver = Driver::start(Backend::Nfs4).await;
        let share = driver.share();
        sh(&format!("cd {share}; mkdir foreign; touch foreign/canary; ln -s foreign link"));
        let first = create(&driver, "a", &[("subDir", "p/ns1/a")]).await.unwrap();
        let second = create(&driver, "b", &[("subDir", "p/ns2/$(b) 'c'"), ("mountPermissions", "0770")]).await.unwrap();
        assert_eq!(fs::metadata(format!("{share}/p/ns2/$(b) 'c'")).unwrap().mode() & 0o7777, 0o770);
        let before = driver.stored();

        for (sub_dir, words) in [
            ("p/ns1/a", "already exists"),
            ("p/ns1", "already exists"),
            ("foreign", "already exists"),
            ("p/ns1/a/inner", "inside the volume at p/ns1/a"),
            ("link/inner", "a symlink"),
        ] {
            assert_refused(create(&driver, "c", &[("subDir", sub_dir)]).await, Code::FailedPrecondition, words);
        }
        assert_eq!(driver.stored(), before);

        second.mount(&driver).await;
        second.write_canary(1).unwrap();
        first.mount(&driver).await;
        let device = |volume: &Volume| fs::metadata(&volume.target).unwrap().dev();
        assert_ne!(device(&first), device(&second), "kubelet would take each for a use of the other");
        first.unmount(&driver).await;
        sh(&format!("cd {share}/p/ns1/a; mkdir -p x/y; ln -s {share}/foreign x/y/out"));
        first.delete(&driver).await.unwrap();
        assert_eq!(sh(&format!("ls -A {share}/p/ns1")), "");
        assert!(exists(format!("{share}/foreign/canary")));
        second.assert_canary(1);
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn archived_and_retained_directories_survive() {
        let mut driver = Driver::start(Backend::Nfs3).await;
        let share = driver.share();
        for (name, sub_dir, policy) in
            [("a", "team/db", "archive"), ("b", "team/db", "archive"), ("c", "team/kept", "retain")]
        {
            let volume = create(&driver, name, &[("subDir", sub_dir), ("onDelete", policy)]).await.unwrap();
            fs::write(format!("{share}/{sub_dir}/{name}"), name).unwrap();
            // The options for mounting the export must come from the record.
            driver.restart().await;
            volume.delete(&driver).await.unwrap();
            volume.delete(&driver).await.unwrap();
        }
        assert_eq!(
            sh(&format!("cd {share}; cat team/archived-db-*/a team/archived-db-*/b team/kept/c; ls .cistern")),
            "abc"
        );
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn a_hand_written_volume_is_mounted_and_never_deleted() {
        let driver = Driver::start(Backend::Nfs4).await;
        let share = driver.share();
        fs::create_dir(format!("{share}/old")).unwrap();
        let volume_context = map(&[("server", "127.0.0.1"), ("share", &share), ("subDir", "old")]);
        let made = csi::Volume { volume_id: "nas#old".into(), volume_context, ..Default::default() };
        let volume = Volume::new(&driver, made, driver.capability(&[]));
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        volume.discard(&driver).await;
        assert_eq!(driver.stored(), ["old", "old/canary"]);
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn the_classes_and_volumes_of_csi_driver_nfs_work_as_they_are() {
        let driver = Driver::start(Backend::Nfs4).await;
        let (share, as_ext4) = (driver.share(), || filesystem("ext4", &["vers=4.2"]));
        let volume = driver.create("data", 1, as_ext4()).await;
        volume.mount(&driver).await;
        let parameters = map(&[("server", "127.0.0.1"), ("share", &share), ("mountOptions", "nfsvers=4.1")]);
        let request = csi::CreateSnapshotRequest {
            name: "a".into(),
            source_volume_id: volume.id.clone(),
            parameters,
            ..Default::default()
        };
        driver.controller().create_snapshot(request).await.unwrap();
        volume.unmount(&driver).await;

        let by_hand = |sub_dir: &str, more: (&str, &str)| {
            let volume_context = map(&[
                ("server", "127.0.0.1"),
                ("share", "/srv/squashed/"),
                ("subdir", sub_dir),
                ("driver", "x"),
                more,
            ]);
            let made = csi::Volume { volume_id: "unique-volumeid".into(), volume_context, ..Default::default() };
            Volume::new(&driver, made, as_ext4())
        };
        let (one, two) = (format!("/{}-one", driver.name), format!("{}-two", driver.name));
        sh(&format!("mkdir -m 755 /srv/squashed/{one} /srv/squashed/{two}"));
        let first = by_hand(&one, ("mountOptions", "timeo=77,noexec"));
        first.mount(&driver).await;
        let options = mount_options(&first.target).unwrap();
        assert!(options.contains(&"timeo=77".into()) && options.contains(&"noexec".into()), "{options:?}");
        // kubelet stages a handle once.
        let twin = by_hand(&two, ("mountPermissions", "0755")).for_pod("other");
        assert_refused(twin.publish(&driver, false).await, Code::FailedPrecondition, "a volumeHandle of its own");
        first.unmount(&driver).await;
        twin.mount(&driver).await;
        twin.unmount(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn an_export_that_cannot_be_mounted_is_a_final_error_that_leaves_no_record() {
        let driver = Driver::start(Backend::Nfs4).await;
        assert_refused(
            create(&driver, "a", &[("share", "/srv/absent")]).await,
            Code::FailedPrecondition,
            "127.0.0.1:/srv/absent",
        );
        let wrong_port = driver.request("a", 1, driver.capability(&["port=1"]));
        assert_refused(driver.try_create(wrong_port).await, Code::FailedPrecondition, "Connection refused");
        driver.assert_clean();
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn an_export_that_squashes_root_serves_a_pod_with_an_fs_group() {
        let driver = Driver::start(Backend::Nfs4).await;
        let parameters = [("share", "/srv/squashed"), ("mountPermissions", "0777")];
        let volume = create(&driver, &driver.name, &parameters).await.unwrap().with_group("3000");
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        let directory = format!("/srv/squashed/{}", driver.name);
        sh(&format!("chown 0:3000 {directory}; chmod 770 {directory}"));
        volume.unmount(&driver).await;
        volume.mount(&driver).await;
        sh(&format!("chmod 777 {directory}"));
        volume.discard(&driver).await;
        assert!(!exists(format!("/srv/squashed/{}", driver.name)));
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn an_export_that_has_lost_its_contents_does_not_confirm_a_deletion() {
        let mut driver = Driver::start(Backend::Nfs4).await;
        let (volume, share) = (driver.volume("data").await, driver.share());
        sh(&format!("mv {share} {share}.away; mkdir {share}"));
        driver.restart().await;
        assert_refused(volume.delete(&driver).await, Code::Unavailable, ".cistern");
        sh(&format!("rmdir {share}; mv {share}.away {share}"));
        crate::support::eventually("the deletion", async || volume.delete(&driver).await.is_ok()).await;
        driver.assert_clean();
    }
}
