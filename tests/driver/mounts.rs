//! The node's actual state: what it makes of mounts that are broken, forgotten, doubled or out of reach.

use std::{
    fs,
    io::Read,
    process::{Command, Stdio},
};

use tonic::Code;

use crate::support::{
    Backend, Driver, MIB, Volume, assert_refused, block, eventually, exists, filesystem, mount_options, sh,
};

#[tokio::test]
async fn a_filesystem_that_lags_behind_its_device_is_grown_for_the_next_pod() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.create("data", 300, filesystem("xfs", &[])).await;
    volume.stage(&driver).await.unwrap();
    volume.expand(&driver, 600).await.unwrap();
    volume.publish(&driver, false).await.unwrap();
    assert!(volume.total(&driver).await > 500 * MIB);
}

#[tokio::test]
async fn a_path_whose_mounts_the_caller_would_not_see_is_refused() {
    let mut driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    volume.stage(&driver).await.unwrap();
    driver.stop().await;
    // A container's root is like this: shared, but not with the host.
    let apart = ["unshare", "--mount", "sh", "-c", r#"mount --make-rshared / && exec "$@""#, "sh"];
    driver.program.splice(..0, apart.map(String::from));
    driver.run().await;
    assert_refused(volume.publish(&driver, false).await, Code::FailedPrecondition, "node.kubeletDir");
    assert!(!exists(&volume.target));
    let other = driver.volume("other").await;
    assert_refused(other.stage(&driver).await, Code::FailedPrecondition, "node.kubeletDir");
}

#[tokio::test]
async fn unstaging_waits_for_a_process_that_has_the_device_open_for_a_moment() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    volume.stage(&driver).await.unwrap();
    driver.wrap("losetup", r#"exec 3<"${@: -1}"; $REAL "$@" || exit; sleep 0.3 &>/dev/null &"#);
    volume.unstage(&driver).await.unwrap();
    assert_eq!(sh(&format!("losetup --associated {}", driver.path(&format!("pool/{}.img", volume.id)))), "");
}

#[tokio::test]
async fn a_filesystem_that_cannot_grow_can_still_be_mounted() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();
    volume.unmount(&driver).await;
    volume.expand(&driver, 64).await.unwrap();
    driver.wrap("resize2fs", "echo it has errors >&2; exit 1");
    volume.mount(&driver).await;
    volume.assert_canary(1);
    assert_refused(volume.expand_on_node(&driver, 64).await, Code::Internal, "it has errors");
}

#[tokio::test]
async fn options_that_a_staged_filesystem_cannot_take_on_are_refused_by_name() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    volume.stage(&driver).await.unwrap();
    let with = |option| Volume { capability: filesystem("", &[option]), ..volume.clone() };
    let labelled = with(r#"context="system_u:object_r:container_file_t:s0:c1,c2""#);
    let words = "SELinux context none, and this pod needs system_u:object_r:container_file_t:s0:c1,c2";
    assert_refused(labelled.stage(&driver).await, Code::AlreadyExists, words);
    assert_refused(labelled.publish(&driver, false).await, Code::AlreadyExists, words);
    assert_refused(with("discard").publish(&driver, false).await, Code::FailedPrecondition, "[discard]");
    assert!(!exists(&volume.target));
    with("noexec").publish(&driver, false).await.unwrap();
    assert!(mount_options(&volume.target).unwrap().contains(&"noexec".into()));
}

#[tokio::test]
async fn with_its_notes_lost_the_node_learns_from_the_kernel_which_pods_hold_a_volume() {
    let mut driver = Driver::start(Backend::File).await;
    let (files, raw) = (driver.volume("files").await, driver.create("raw", 8, block()).await);
    files.mount(&driver).await;
    raw.mount(&driver).await;
    driver.kill().await;
    sh(&format!("cd {}; for note in *; do : >$note; done", driver.path("state/mounts")));
    driver.run().await;
    assert_refused(files.unstage(&driver).await, Code::FailedPrecondition, &files.target);
    for volume in [files, raw] {
        let second = volume.for_pod("second");
        second.publish(&driver, false).await.unwrap();
        second.unpublish(&driver).await.unwrap();
        assert_refused(volume.delete(&driver).await, Code::FailedPrecondition, "is mounted at");
        volume.discard(&driver).await;
    }
    driver.assert_clean();
}

#[tokio::test]
async fn a_kubelet_directory_that_is_mounted_twice_and_a_failed_removal_keep_no_pod_out() {
    let driver = Driver::start(Backend::File).await;
    sh(&format!(
        "cd {}; mkdir disk kubelet; mount --bind disk disk; mount --make-shared disk; mount --bind disk kubelet",
        driver.home
    ));
    let first = Volume {
        staging: driver.path("kubelet/staging"),
        target: driver.path("kubelet/pod"),
        ..driver.volume("data").await
    };
    fs::create_dir(&first.target).unwrap();
    fs::write(first.file("in the way"), "").unwrap();
    first.mount(&driver).await;
    first.write_canary(1).unwrap();
    assert_refused(first.unpublish(&driver).await, Code::Internal, "not empty");
    fs::remove_file(first.file("in the way")).unwrap();
    first.unpublish(&driver).await.unwrap();

    let second = first.for_pod("second");
    second.publish(&driver, false).await.unwrap();
    second.assert_canary(1);
    second.discard(&driver).await;
}

#[tokio::test]
async fn a_publish_that_fails_half_way_takes_nothing_with_it() {
    let driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    volume.mount(&driver).await;
    volume.write_canary(1).unwrap();
    let blocked = volume.for_pod("blocked");
    fs::write(&blocked.target, "precious").unwrap();
    blocked.publish(&driver, false).await.unwrap_err();
    volume.publish(&driver, true).await.unwrap_err();
    assert_eq!(fs::read_to_string(&blocked.target).unwrap(), "precious");
    volume.assert_canary(1);
}

#[tokio::test]
async fn a_program_that_outlives_a_killed_driver_ends_before_the_next_one_serves() {
    let mut driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    driver.wrap("mkfs.ext4", r#"rm $0; kill -KILL $PPID; sleep 1; $REAL "$@" &>/dev/null; touch $HOME/ended"#);
    volume.stage(&driver).await.unwrap_err();
    driver.exit_status().await;
    driver.run().await;
    assert!(exists(driver.path("ended")));
    volume.discard(&driver).await;
    driver.assert_clean();
}

mod alone {
    use super::*;

    #[tokio::test]
    #[ignore = "would hold other tests' mounts: make check"]
    async fn a_broken_or_vanished_staging_is_mounted_afresh_but_never_under_a_pod() {
        let driver = Driver::start(Backend::File).await;
        let first = driver.create("data", 300, filesystem("xfs", &[])).await;
        let next = first.for_pod("next");
        first.mount(&driver).await;
        first.write_canary(1).unwrap();
        // A container that has the host's root, and with it a private copy of every mount.
        let mut bystander = Command::new("unshare")
            .args(["--mount", "sh", "-c", "echo; cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        bystander.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        sh(&format!("xfs_io -x -c shutdown {}", first.target));
        assert_refused(next.publish(&driver, false).await, Code::FailedPrecondition, "must be mounted afresh");
        first.unpublish(&driver).await.unwrap();
        // kubelet does not unstage between one pod and the next.
        next.publish(&driver, false).await.unwrap();
        next.assert_canary(1);
        bystander.wait().unwrap();

        next.unpublish(&driver).await.unwrap();
        sh(&format!("umount '{}'", first.staging));
        first.publish(&driver, false).await.unwrap();
        first.assert_canary(1);
        first.discard(&driver).await;
        driver.assert_clean();
    }
}

mod guest {
    use futures::future::join_all;

    use super::*;
    use crate::support::Relay;

    fn threads(driver: &Driver) -> usize {
        fs::read_dir(format!("/proc/{}/task", driver.pid())).unwrap().count()
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_dead_server_holds_neither_pods_nor_threads_nor_other_volumes() {
        let (relay, driver) = (Relay::start(20491).await, Driver::start(Backend::Nfs3).await);
        // The kernel would send other tests' mounts of the same version through the relay too.
        let through_relay = filesystem("", &["vers=4.1", &relay.option]);
        let mut volumes = Vec::new();
        for index in 0..6 {
            volumes.push(driver.create(&format!("v{index}"), 1, through_relay.clone()).await);
            volumes[index].mount(&driver).await;
            volumes[index].write_canary(1).unwrap();
        }
        relay.go_silent();
        volumes[0].await_health(&driver, Some("unreachable")).await;
        for stats in join_all(volumes.iter().cycle().take(100).map(|volume| volume.stats(&driver))).await {
            assert!(stats.unwrap().volume_condition.unwrap().abnormal);
        }
        let late_pod = volumes[0].for_pod("late").with_group("3000");
        assert_refused(late_pod.publish(&driver, false).await, Code::Unavailable, "did not finish");
        let healthy = driver.volume("healthy").await;
        healthy.mount(&driver).await;
        healthy.write_canary(1).unwrap();
        healthy.discard(&driver).await;

        for outcome in join_all(volumes.iter().cycle().take(100).map(|volume| volume.unpublish(&driver))).await {
            outcome.unwrap();
        }
        // As on a busy node, it starts later than the driver waits for the server.
        driver.wrap("umount", r#"sleep 7; exec $REAL "$@""#);
        for outcome in join_all(volumes.iter().map(|volume| volume.unstage(&driver))).await {
            outcome.unwrap();
        }
        assert!(volumes.iter().all(|volume| !exists(&volume.target) && mount_options(&volume.staging).is_none()));
        // The main thread, two of the runtime's, the config's, and the four calls that one server may hold.
        eventually("the idle threads end", async || threads(&driver) <= 8).await;

        relay.resume();
        volumes[0].mount(&driver).await;
        volumes[0].assert_canary(1);
        volumes[0].unmount(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_pod_is_not_let_go_while_its_writes_could_still_arrive() {
        let (relay, driver) = (Relay::start(20493).await, Driver::start(Backend::Nfs3).await);
        let volume = driver.create("data", 1, driver.capability(&[&relay.option])).await;
        volume.mount(&driver).await;
        // A process that is killed does not wait for its writes either.
        let mut file = fs::File::create(volume.file("log")).unwrap();
        relay.go_silent();
        std::io::Write::write_all(&mut file, b"the last words").unwrap();
        let (unpublished, unstaged) = (volume.unpublish(&driver).await, volume.unstage(&driver).await);
        // Closing the file would hang without the server.
        relay.resume();
        assert_refused(unpublished, Code::Unavailable, "the last writes");
        assert!(unstaged.is_err());

        eventually("the unpublishing", async || volume.unpublish(&driver).await.is_ok()).await;
        assert_eq!(fs::read_to_string(format!("{}/data/log", driver.share())).unwrap(), "the last words");
        drop(file);
        volume.discard(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_share_is_not_mounted_from_a_server_of_another_name() {
        let (relay, driver) = (Relay::start(12049).await, Driver::start(Backend::Nfs3).await);
        let made = crate::support::csi::Volume {
            volume_id: format!("sv-{}.in.team", uuid::Uuid::new_v4()),
            volume_context: crate::support::map(&[("server", "127.0.0.1"), ("share", "/")]),
            ..Default::default()
        };
        let volume = Volume::new(&driver, made, filesystem("", &["vers=4.0", &relay.option]));
        assert_refused(volume.stage(&driver).await, Code::Unavailable, "another server answers");
        assert_eq!(mount_options(&volume.staging), None);
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_mount_that_hangs_ends_with_its_deadline_or_its_driver_and_never_appears_later() {
        let (relay, mut driver) = (Relay::start(20492).await, Driver::start(Backend::Nfs3).await);
        let volume = driver.create("data", 1, driver.capability(&[&relay.option])).await;
        let helpers = |driver: &Driver| sh(&format!("pgrep -fc '[m]ount.nfs.*{}' || true", driver.name));
        relay.go_silent();
        assert_refused(volume.stage(&driver).await, Code::Unavailable, "did not finish");
        assert_eq!(helpers(&driver), "0");
        tokio::select! {
            outcome = volume.stage(&driver) => panic!("{outcome:?}"),
            () = eventually("the helper", async || helpers(&driver) != "0") => {}
        }
        driver.restart().await;
        eventually("the helper gone", async || helpers(&driver) == "0").await;
        volume.unstage(&driver).await.unwrap();
        relay.resume();

        // Only the record knows the port now.
        let snapshot = volume.snapshot(&driver, "snapshot").await;
        assert_eq!(mount_options(&volume.staging), None);
        volume.mount(&driver).await;
        volume.discard(&driver).await;
        driver.delete_snapshot(&snapshot).await.unwrap();
        driver.assert_clean();
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_stale_mount_is_reported_and_unpublished_even_with_a_sub_path_bound_elsewhere() {
        let driver = Driver::start(Backend::Nfs3).await;
        let volume = driver.volume("data").await;
        volume.mount(&driver).await;
        let (sub_path, inner) = (driver.path("sub-path"), volume.file("inner"));
        sh(&format!("mkdir {sub_path} {inner}; mount --bind {inner} {sub_path}; rm -r {}/data", driver.share()));
        volume.await_health(&driver, Some("Stale")).await;
        volume.unpublish(&driver).await.unwrap();
        sh(&format!("umount --no-canonicalize --internal-only {sub_path}"));
        volume.discard(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn an_id_that_holds_a_path_deletes_nothing() {
        let driver = Driver::start(Backend::Nfs4).await;
        let (volume, share) = (driver.volume("data").await, driver.share());
        let before = driver.stored();
        for id in [
            "data".into(),
            format!("127.0.0.1#{share}#../{}", driver.name),
            format!("{share}/data"),
            format!("{}/..", volume.id),
        ] {
            Volume { id: id.clone(), ..volume.clone() }.delete(&driver).await.unwrap();
            driver
                .delete_snapshot(&crate::support::csi::Snapshot { snapshot_id: id, ..Default::default() })
                .await
                .unwrap();
        }
        let mut absolute = driver.request("new", 1, driver.capability(&[]));
        absolute.parameters.insert("subDir".into(), format!("{share}/data"));
        assert_refused(driver.try_create(absolute).await, Code::InvalidArgument, "relative path");
        assert_eq!(driver.stored(), before);
    }
}
