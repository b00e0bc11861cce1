//! Damage in the state directory, and a state directory with no room left.

use std::fs;

use tonic::Code;

use super::{HARMS, Harm, assert_others_go_on};
use crate::support::{Backend, Driver, assert_refused, eventually, exists, sh};

#[tokio::test]
async fn no_note_stops_the_start_the_sweep_or_a_volume() {
    for harm in HARMS {
        let mut driver = Driver::start(Backend::File).await;
        let volume = driver.volume("data").await;
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        driver.kill().await;
        let (samples, state) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1/state"), driver.path("state"));
        sh(&format!("cp -r {samples}/{{exports,holds,thin-maps}} {state}"));
        let notes = sh(&format!(
            "ls {state}/{{exports,holds,thin-maps,marks,mounts}}/* {state}/cluster.json {}",
            driver.path("pool/.cistern-pool")
        ));
        notes.lines().for_each(|note| harm.befall(note));
        // Storage without a record shows whether the sweep gets to its end.
        let orphan = "localsnap1-19dce7318131130be7033a2101e2e72f-37088ab63e6866c4";
        sh(&format!("cd {}; cp {samples}/../pool/{orphan}.json .; truncate -s 1M {orphan}.img", driver.path("pool")));
        driver.args.push("--orphan-grace=4s".into());
        driver.run().await;

        eventually("a whole sweep", async || driver.log().contains("some storage has no record here")).await;
        let reported = driver.list("pools") + &driver.log();
        for note in notes.lines() {
            assert!(reported.contains(&format!("{note} is unreadable")), "{harm:?}: {note} in\n{reported}");
        }
        assert_others_go_on(&driver).await;
        volume.unmount(&driver).await;
        if harm == Harm::Newer {
            assert_refused(volume.stage(&driver).await, Code::Internal, "upgrade Cistern");
        } else {
            volume.assert_intact(&driver).await;
        }
        sh(&format!("rm -f {}", notes.replace('\n', " ")));
        assert!(!driver.list("pools").contains("unreadable"), "{harm:?}");
        volume.assert_intact(&driver).await;
        assert!(exists(driver.path(&format!("pool/{orphan}.img"))));
    }
}

#[tokio::test]
async fn a_standalone_record_is_rebuilt_from_its_label_unless_it_is_newer() {
    let mut driver = Driver::start(Backend::File).await;
    let mut harmed = Vec::new();
    for name in ["empty", "cut short", "garbage", "newer", "newer inside"] {
        let volume = driver.volume(name).await;
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        volume.unmount(&driver).await;
        harmed.push((driver.path(&format!("state/records/{}.json", volume.id.rsplit_once('-').unwrap().0)), volume));
    }
    driver.kill().await;
    for (harm, (record, _)) in HARMS.into_iter().zip(&harmed) {
        harm.befall(record);
    }
    sh(&format!(r#"sed -i 's/"formatVersion":1/"formatVersion":9/' {}"#, harmed[4].0));
    driver.run().await;
    assert_others_go_on(&driver).await;

    eventually("three records rebuilt", async || driver.list("pools").matches("written anew").count() == 3).await;
    let listing = driver.list("volumes");
    for (record, volume) in &harmed[3..] {
        assert!(listing.contains(&format!("Damaged: {record} is unreadable: its format is version 9")), "{listing}");
        assert_refused(volume.delete(&driver).await, Code::Unavailable, record);
        Harm::Empty.befall(record);
    }
    driver.restart().await;
    eventually("the other two", async || !driver.list("volumes").contains("Damaged")).await;
    for (_, volume) in harmed {
        volume.assert_intact(&driver).await;
        volume.delete(&driver).await.unwrap();
    }
    driver.assert_clean();
}

#[tokio::test]
async fn volumes_can_be_deleted_to_make_room_on_a_full_disk() {
    for fs_type in ["ext4", "xfs"] {
        let mut driver = Driver::prepare(Backend::File, 0);
        driver.own_filesystem("state", fs_type);
        fs::write(
            driver.path("config"),
            format!("pools: [{{name: main, type: file, path: {}}}]", driver.path("state/pool")),
        )
        .unwrap();
        driver.run().await;
        let (first, second) = (driver.volume("first").await, driver.volume("second").await);
        let state = driver.path("state");
        for volume in [first, second] {
            sh(&format!(
                "cd {state}; for size in 64M 4M 256K 16K 4K; do while fallocate -l $size filler$SRANDOM; do :; done; done
                while echo >filler$SRANDOM; do :; done"
            ));
            driver.restart().await;
            assert!(driver.try_create(driver.request("new", 32, driver.capability(&[]))).await.is_err());
            volume.delete(&driver).await.unwrap();
            assert!(!exists(format!("{state}/pool/{}.img", volume.id)), "{fs_type}");
        }
    }
}
