//! Bad requests: each gets the right code and a useful message, and leaves nothing.

use std::fs;

use tonic::Code;

use crate::support::{
    Backend, Driver, Volume, assert_refused, block,
    csi::{self, volume_capability::access_mode::Mode},
    filesystem, map, with_mode,
};

#[tokio::test]
async fn a_bad_create_makes_nothing() {
    type Edit = fn(&mut csi::CreateVolumeRequest);
    let driver = Driver::start(Backend::File).await;
    let cases: [(Edit, Code, &str); 11] = [
        (|r| r.name = "n".repeat(129), Code::InvalidArgument, "longer than 128"),
        (|r| r.parameters = map(&[("pol", "main")]), Code::InvalidArgument, "nearest known key is \"pool\""),
        (|r| r.parameters = map(&[("pool", "mian")]), Code::InvalidArgument, "name one of [\"main\"]"),
        (|r| r.parameters = map(&[("pool", &"p".repeat(5000))]), Code::InvalidArgument, "longer than 4 KiB"),
        (
            |r| r.parameters = map(&[("server", "nas"), ("share", "/"), ("subDir", "../x")]),
            Code::InvalidArgument,
            "subDir",
        ),
        (|r| r.volume_capabilities = vec![filesystem("ntfs", &[])], Code::InvalidArgument, "ext4, xfs or btrfs"),
        (|r| r.volume_capabilities = vec![filesystem("", &["bind"])], Code::InvalidArgument, "bind cannot be used"),
        (
            |r| r.volume_capabilities = vec![with_mode(block(), Mode::MultiNodeMultiWriter)],
            Code::InvalidArgument,
            "one node",
        ),
        (|r| r.capacity_range.as_mut().unwrap().required_bytes = -1, Code::InvalidArgument, "negative"),
        (|r| r.capacity_range.as_mut().unwrap().required_bytes = i64::MAX, Code::OutOfRange, "no size fits"),
        (
            |r| {
                let requisite = vec![csi::Topology { segments: map(&[("csi.cistern.dev/node", "elsewhere")]) }];
                r.accessibility_requirements = Some(csi::TopologyRequirement { requisite, preferred: vec![] });
            },
            Code::ResourceExhausted,
            "node elsewhere",
        ),
    ];
    for (edit, code, words) in cases {
        let mut request = driver.request("data", 32, driver.capability(&[]));
        edit(&mut request);
        assert_refused(driver.try_create(request).await, code, words);
    }
    driver.assert_clean();
}

#[tokio::test]
async fn a_name_is_one_volume_and_an_old_id_cannot_reach_its_successor() {
    let driver = Driver::start(Backend::File).await;
    let (first, twin) = tokio::join!(driver.volume("data"), driver.volume("data"));
    assert_eq!(first.id, twin.id);
    assert_refused(
        driver.try_create(driver.request("data", 64, driver.capability(&[]))).await,
        Code::AlreadyExists,
        "32Mi",
    );
    assert_refused(driver.try_create(driver.request("data", 32, block())).await, Code::AlreadyExists, "ext4");

    first.delete(&driver).await.unwrap();
    let second = driver.volume("data").await;
    first.delete(&driver).await.unwrap();
    assert_refused(first.stage(&driver).await, Code::NotFound, "does not exist");
    second.mount(&driver).await;
}

#[tokio::test]
async fn pages_cover_each_volume_once_while_others_are_deleted() {
    let driver = Driver::start(Backend::File).await;
    let mut volumes = futures::future::join_all(["a", "b", "c"].map(|name| driver.volume(name))).await;
    volumes.sort_by(|a, b| a.id.cmp(&b.id));
    let mut request = csi::ListVolumesRequest { max_entries: 1, ..Default::default() };
    for volume in &volumes {
        let page = driver.controller().list_volumes(request.clone()).await.unwrap().into_inner();
        assert_eq!(
            page.entries.into_iter().filter_map(|entry| entry.volume).collect::<Vec<_>>(),
            std::slice::from_ref(&volume.made)
        );
        request.starting_token = page.next_token;
        volume.delete(&driver).await.unwrap();
    }
    assert_eq!(request.starting_token, "");
}

#[tokio::test]
async fn a_path_that_is_anothers_is_left_as_it_is() {
    let driver = Driver::start(Backend::File).await;
    let (owner, intruder) = (driver.volume("owner").await, driver.volume("intruder").await);
    owner.mount(&driver).await;
    owner.write_canary(1).unwrap();

    let same_paths = Volume { staging: owner.staging.clone(), target: owner.target.clone(), ..intruder.clone() };
    assert_refused(same_paths.stage(&driver).await, Code::AlreadyExists, "another volume");
    assert_refused(same_paths.stats(&driver).await, Code::NotFound, "not mounted");
    same_paths.unmount(&driver).await;
    owner.assert_canary(1);

    fs::create_dir(&intruder.target).unwrap();
    fs::write(intruder.file("precious"), "").unwrap();
    intruder.unpublish(&driver).await.unwrap_err();
    assert!(crate::support::exists(intruder.file("precious")));
    let relative = Volume { target: "pod/../x".into(), ..intruder };
    assert_refused(relative.unpublish(&driver).await, Code::InvalidArgument, "absolute");
}

#[tokio::test]
async fn mounts_are_torn_down_after_a_reboot_or_with_their_notes_lost() {
    let mut driver = Driver::start(Backend::File).await;
    let (rebooted, forgotten) = (driver.volume("rebooted").await, driver.volume("forgotten").await);
    rebooted.mount(&driver).await;
    driver.kill().await;
    crate::support::sh(&format!("umount '{}' '{}'", rebooted.target, rebooted.staging));
    driver.run().await;
    rebooted.discard(&driver).await;

    forgotten.mount(&driver).await;
    driver.kill().await;
    fs::remove_dir_all(driver.path("state/mounts")).unwrap();
    driver.run().await;
    assert_refused(forgotten.delete(&driver).await, Code::FailedPrecondition, "is mounted at");
    forgotten.discard(&driver).await;
    driver.assert_clean();
}

#[tokio::test]
async fn a_pool_whose_disk_is_not_mounted_does_not_confirm_a_deletion() {
    let mut driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    driver.kill().await;
    fs::rename(driver.path("pool"), driver.path("away")).unwrap();
    driver.run().await;
    assert_refused(volume.delete(&driver).await, Code::Unavailable, "is its disk missing?");

    driver.kill().await;
    fs::remove_dir_all(driver.path("pool")).unwrap();
    fs::rename(driver.path("away"), driver.path("pool")).unwrap();
    driver.run().await;
    crate::support::eventually("the deletion", async || volume.delete(&driver).await.is_ok()).await;
    driver.assert_clean();
}
