//! Starting, stopping and logging.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use nix::sys::signal::Signal;
use tonic::Code;

use crate::support::{Backend, Driver, assert_refused, eventually, exists, filesystem, map, mount_options};

#[track_caller]
pub fn assert_exits_saying(driver: &Driver, words: &str) {
    let output = driver.command().output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains(words), "{}: {message}", output.status);
}

#[tokio::test]
async fn a_bad_config_stops_the_start_and_makes_nothing() {
    let driver = Driver::prepare(Backend::File, 64);
    for (config, words) in [
        (&b"pools:\n  - {name: a, type: lvm, volumGroup: vg}"[..], "unknown field `volumGroup`"),
        (b"pools: [{name: a, type: lvm}]", "volumeGroup is required"),
        (b"pools: [", "line 1"),
        (b"\xff\xfep\0", "not UTF-8"),
        (&vec![b' '; 2 << 20], "larger than 1 MiB"),
    ] {
        fs::write(driver.path("config"), config).unwrap();
        assert_exits_saying(&driver, words);
    }
    fs::remove_file(driver.path("config")).unwrap();
    assert_exits_saying(&driver, "/config: No such file");
    assert!(!exists(driver.path("state")) && !exists(driver.path("csi.sock")));
}

#[tokio::test]
async fn a_second_process_cannot_take_the_state_or_the_socket() {
    let driver = Driver::start(Backend::File).await;
    assert_eq!(fs::metadata(driver.path("csi.sock")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_exits_saying(&driver, "another cistern is using");

    let other = Driver::prepare(Backend::File, 64);
    fs::hard_link(driver.path("csi.sock"), other.path("csi.sock")).unwrap();
    assert_exits_saying(&other, "another process is serving");
    fs::remove_file(other.path("csi.sock")).unwrap();
    fs::write(other.path("csi.sock"), "precious").unwrap();
    assert_exits_saying(&other, "is not a socket");
    driver.volume("still-served").await;
}

#[tokio::test]
async fn a_role_without_a_cluster_says_how_to_find_one() {
    let mut driver = Driver::prepare(Backend::File, 64);
    driver.args = ["controller", "--namespace", "default"].map(String::from).into();
    driver.env.push(("KUBECONFIG".into(), driver.path("none")));
    assert_exits_saying(&driver, "set KUBECONFIG");
}

#[tokio::test]
async fn sigterm_lets_a_running_call_finish() {
    let mut driver = Driver::start(Backend::File).await;
    let volume = driver.volume("data").await;
    driver.hold("mkfs.ext4");
    let interrupt = async {
        driver.await_file("started").await;
        driver.signal(Signal::SIGTERM);
        eventually("the signal arrive", async || driver.log().contains("stopping")).await;
        fs::write(driver.path("go"), "").unwrap();
    };
    tokio::join!(volume.stage(&driver), interrupt).0.unwrap();
    assert!(driver.exit_status().await.success());
    assert!(mount_options(&volume.staging).is_some() && !exists(driver.path("csi.sock")));
}

#[tokio::test]
async fn work_outlives_a_cancelled_call_and_blocks_only_its_own_volume() {
    let driver = Driver::start(Backend::File).await;
    let (slow, other) = (driver.volume("slow").await, driver.create("other", 300, filesystem("xfs", &[])).await);
    driver.hold("mkfs.ext4");
    tokio::select! {
        outcome = slow.stage(&driver) => panic!("{outcome:?}"),
        () = driver.await_file("started") => {}
    }
    other.mount(&driver).await;
    assert_refused(slow.unstage(&driver).await, Code::Aborted, "still running");

    fs::write(driver.path("go"), "").unwrap();
    eventually("the unstage", async || slow.unstage(&driver).await.is_ok()).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!(mount_options(&slow.staging), None);
}

#[tokio::test]
async fn secrets_reach_neither_the_log_nor_the_state() {
    let mut driver = Driver::prepare(Backend::File, 64);
    driver.env.push(("RUST_LOG".into(), "trace".into()));
    driver.run().await;
    let mut create = driver.request("data", 32, filesystem("", &["password=hunter2"]));
    create.secrets = map(&[("key", "hunter2")]);
    let volume = driver.try_create(create.clone()).await.unwrap();
    let mut stage = volume.stage_request();
    stage.secrets = create.secrets.clone();
    stage.volume_context.insert("csi.storage.k8s.io/serviceAccount.tokens".into(), "hunter2".into());
    let refusal = driver.node().node_stage_volume(stage).await.unwrap_err();

    assert!(driver.log().contains("NodeStageVolume") && !format!("{}{refusal}", driver.log()).contains("hunter2"));
    assert_eq!(crate::support::sh(&format!("grep -rl hunter2 {} || true", driver.home)), "");
}
