//! Changed block tracking, and copies between the pools of one node.

use std::ops::Range;

use tonic::Code;

use crate::support::{Backend, Driver, MIB, assert_refused, block, csi, eventually, map, sh};

fn overlay(mut onto: Vec<u8>, from: &[u8], ranges: &[Range<usize>]) -> Vec<u8> {
    onto.resize(from.len(), 0);
    for range in ranges {
        onto[range.clone()].copy_from_slice(&from[range.clone()]);
    }
    onto
}

#[tokio::test]
async fn a_file_pool_lists_what_is_allocated_and_bad_requests_are_refused() {
    let driver = Driver::start(Backend::File).await;
    let (volume, other) = (driver.create("a", 8, block()).await, driver.create("b", 8, block()).await);
    volume.mount(&driver).await;
    volume.scribble(1024..2048, 1);
    volume.scribble(5120..6144, 2);
    volume.unmount(&driver).await;
    let (snapshot, foreign) = (volume.snapshot(&driver, "a").await, other.snapshot(&driver, "b").await);
    let (id, foreign) = (&snapshot.snapshot_id, &foreign.snapshot_id);

    let (first, second) = (1 << 20..2 << 20, 5 << 20..6 << 20);
    assert_eq!(driver.ranges(None, id, 0, 0).await.unwrap(), [[first.clone(), second.clone()]]);
    assert_eq!(driver.ranges(None, id, 2 * MIB - 1, 1).await.unwrap(), [[first], [second.clone()]]);
    assert_eq!(driver.ranges(None, id, 2 * MIB, 0).await.unwrap(), [[second]]);
    assert_eq!(driver.ranges(None, foreign, 0, 0).await.unwrap(), [Vec::<Range<usize>>::new()]);

    assert_refused(driver.ranges(Some(id), id, 0, 0).await, Code::FailedPrecondition, "lvm-thin");
    assert_refused(driver.ranges(Some(foreign), id, 0, 0).await, Code::InvalidArgument, "another volume");
    assert_refused(driver.ranges(Some("../x"), id, 0, 0).await, Code::NotFound, "does not exist");
    assert_refused(driver.ranges(None, &volume.id, 0, 0).await, Code::NotFound, "does not exist");
    assert_refused(driver.ranges(None, "", 0, 0).await, Code::InvalidArgument, "snapshot_id");
    assert_refused(driver.ranges(None, id, 8 * MIB + 1, 0).await, Code::OutOfRange, "past the end");
    assert_refused(driver.ranges(None, id, -1, 0).await, Code::InvalidArgument, "negative");
    assert_refused(driver.ranges(None, id, 0, -1).await, Code::InvalidArgument, "negative");
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_base_snapshot_plus_its_delta_equals_the_target() {
        const CHUNK_KIB: usize = 64;
        let driver = Driver::with_capacity(Backend::Thin, 128).await;
        let (volume, mut random) = (driver.create("data", 4, block()).await, fastrand::Rng::with_seed(8));
        volume.mount(&driver).await;
        let mut states: Vec<(String, Vec<u8>)> = Vec::new();
        for round in 0..5 {
            if round == 3 {
                volume.grow(&driver, 8).await;
            }
            let (size, mut touched) = (volume.bytes().len() >> 10, std::collections::BTreeSet::new());
            for _ in 0..6 {
                let start = 4 * random.usize(..size / 4 - 1);
                let kib = start..size.min(start + 4 * random.usize(1..80));
                touched.extend(kib.start / CHUNK_KIB..kib.end.div_ceil(CHUNK_KIB));
                if random.u8(..3) == 0 {
                    sh(&format!("blkdiscard -f -o {}KiB -l {}KiB {}", kib.start, kib.len(), volume.target));
                } else {
                    volume.scribble(kib, random.u64(..));
                }
            }
            let id = volume.snapshot(&driver, &format!("s{round}")).await.snapshot_id;
            sh(&format!("blockdev --flushbufs {}", volume.target));
            let now = volume.bytes();
            let allocated = driver.ranges(None, &id, 0, 2).await.unwrap().concat();
            assert!(overlay(Vec::new(), &now, &allocated) == now, "round {round}: {allocated:?}");
            for (age, (base, then)) in states.iter().rev().enumerate() {
                let delta = driver.ranges(Some(base), &id, 0, 0).await.unwrap().concat();
                assert!(overlay(then.clone(), &now, &delta) == now, "round {round}, {age} back: {delta:?}");
                let mut reported = delta.into_iter().flat_map(|range| range.step_by(CHUNK_KIB << 10));
                assert!(age > 0 || reported.all(|offset| touched.contains(&(offset / (CHUNK_KIB << 10)))));
            }
            states.push((id, now));
        }
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_metadata_snapshot_is_released_after_a_kill_and_never_if_it_is_anothers() {
        let mut driver = Driver::with_capacity(Backend::Thin, 32).await;
        let id = driver.create("data", 4, block()).await.snapshot(&driver, "s").await.snapshot_id;
        let pool = format!("{}-pool-tpool", driver.name);
        let is_reserved = || sh(&format!("dmsetup status {pool} | cut -d' ' -f7")) != "-";
        sh(&format!("dmsetup message {pool} 0 reserve_metadata_snap"));
        assert_refused(driver.ranges(None, &id, 0, 0).await, Code::Unavailable, "release_metadata_snap");
        sh(&format!("dmsetup message {pool} 0 release_metadata_snap"));

        driver.wrap("thin_delta", &format!("kill -KILL {}", driver.pid()));
        driver.ranges(None, &id, 0, 0).await.unwrap_err();
        assert!(is_reserved());
        driver.restart().await;
        eventually("its release", async || !is_reserved()).await;
    }

    /// The thick pool's disk is full of old data, none of which may show.
    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_copy_follows_its_class_from_each_kind_of_pool_to_each_other() {
        let mut driver = Driver::prepare(Backend::Thin, 64);
        let disk = driver.new_disk(1, 41);
        sh(&format!("vgextend -qq {} {disk}", driver.name));
        let more = format!(
            "}}, {{name: thick, type: lvm, volumeGroup: {}}}, {{name: file, type: file, path: {}/pool}}]",
            driver.name, driver.home
        );
        let config = std::fs::read_to_string(driver.path("config")).unwrap().replace("}]", &more);
        std::fs::write(driver.path("config"), config).unwrap();
        driver.run().await;

        let in_pool = |pool, name: &str, mib| csi::CreateVolumeRequest {
            parameters: map(&[("pool", pool)]),
            ..driver.request(name, mib, block())
        };
        let mut volume = driver.try_create(in_pool("main", "first", 4)).await.unwrap();
        volume.mount(&driver).await;
        volume.scribble(1028..2500, 1);
        let mut expected = volume.bytes();
        volume.unmount(&driver).await;
        expected.resize(8 << 20, 0);
        for (index, pool) in ["thick", "file", "main", "file", "thick", "main"].into_iter().enumerate() {
            use csi::volume_content_source::{Type, VolumeSource};
            let source = Some(Type::Volume(VolumeSource { volume_id: volume.id.clone() }));
            let volume_content_source = Some(csi::VolumeContentSource { r#type: source });
            let request =
                csi::CreateVolumeRequest { volume_content_source, ..in_pool(pool, &format!("copy-{index}"), 8) };
            let copy = driver.try_create(request).await.unwrap();
            assert!(copy.bytes_on(&driver).await == expected, "copy {index}, in pool {pool}");
            std::mem::replace(&mut volume, copy).delete(&driver).await.unwrap();
        }
        volume.delete(&driver).await.unwrap();
        eventually("nothing left", async || driver.belongings().is_empty()).await;
    }
}
