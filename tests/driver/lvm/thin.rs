//! Thin pools that are set up unlike Cistern's own, and that fill between two surveys.

mod guest {
    use std::fs;

    use crate::support::{Backend, Driver, Volume, block, csi, eventually, map, sh};

    /// A group of `mib` on a disk full of old data, with a thin pool that `lvcreate` makes from `options`.
    fn prepare(mib: u32, options: &str, fields: &str) -> Driver {
        let mut driver = Driver::prepare(Backend::File, 0);
        driver.backend = Backend::Thin;
        let (group, disk) = (&driver.name, driver.new_disk(0, mib + 1));
        sh(&format!(
            "vgcreate -qq -s 2M {group} {disk}
             lvcreate -qq --type thin-pool --poolmetadatasize 2M --poolmetadataspare n {options} -n pool {group}"
        ));
        let pool = format!("{{name: main, type: lvm-thin, volumeGroup: {group}, thinPool: pool, {fields}}}");
        fs::write(driver.path("config"), format!("pools: [{pool}]")).unwrap();
        driver
    }

    fn write(volume: &Volume, options: &str) {
        sh(&format!("dd if=/dev/zero of={} {options} oflag=direct status=none", volume.target));
    }

    fn mib_of(driver: &Driver, field: &str) -> u32 {
        sh(&format!("lvs --noheadings --units m -o {field} {}/pool | cut -d. -f1", driver.name)).parse().unwrap()
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_pool_made_without_zeroing_shows_no_old_bytes_in_a_copy_or_after_a_discard() {
        let mut driver = prepare(64, "-L 48M --zero n --chunksize 2M", "");
        driver.run().await;
        let (source, other) = (driver.create("source", 8, block()).await, driver.create("other", 4, block()).await);
        source.mount(&driver).await;
        source.write_canary(1).unwrap();
        let contents = |volume: &Volume| sh(&format!("dd if={} bs=1M iflag=direct status=none | cksum", volume.target));

        // Also when zeroing is turned off under a running agent.
        sh(&format!("lvchange -qq --zero n {}/pool || true", driver.name));
        let mut request = driver.request("split", 8, block());
        request.parameters = map(&[("splitOnClone", "true")]);
        let from = csi::volume_content_source::VolumeSource { volume_id: source.id.clone() };
        let from = csi::volume_content_source::Type::Volume(from);
        request.volume_content_source = Some(csi::VolumeContentSource { r#type: Some(from) });
        let split = driver.try_create(request).await.unwrap();
        split.mount(&driver).await;
        assert_eq!(contents(&split), contents(&source));

        let group = async || driver.group_snapshot("both", &[&source, &other]).await.unwrap();
        eventually("a ready group", async || group().await.ready_to_use).await;
        let snapshot = group().await.snapshots.into_iter().find(|member| member.source_volume_id == source.id).unwrap();
        let restored = driver.restore(&snapshot, "restored", 8, &source).await.unwrap();
        restored.mount(&driver).await;
        assert_eq!(contents(&restored), contents(&source));

        other.mount(&driver).await;
        sh(&format!("blkdiscard {}", other.target));
        write(&other, "bs=4k count=1");
        assert_eq!(contents(&other), sh("head -c 4M /dev/zero | cksum"));
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_writer_that_fills_the_pool_between_two_surveys_gets_no_error() {
        let mut driver = prepare(40, "-L 16M", "overprovisionRatio: 10");
        // Such a pool fails a write the moment it is full. The kernel otherwise gives up after a minute.
        sh(&format!("lvchange -qq --errorwhenfull y {}/pool", driver.name));
        driver.run().await;
        let volume = driver.create("data", 32, block()).await;
        volume.mount(&driver).await;
        let start = std::time::Instant::now();
        write(&volume, "bs=1M count=24");
        assert!(start.elapsed().as_secs() < 55 && mib_of(&driver, "size") >= 24, "{:?}", start.elapsed());
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn metadata_that_is_too_small_for_the_pool_grows_before_anything_is_written() {
        let mut driver = prepare(16, "-L 4M --chunksize 64k", "");
        // At ratio 1, 8 GiB in chunks of 64 KiB can need 8 MiB. Newer LVMs would add that along with the data.
        driver.add_disk(8300);
        let group = driver.name.clone();
        sh(&format!(
            "lvremove -qqy {group}/pool; lvcreate -qq -Zn -L 8G -n pool {group}; lvcreate -qq -L 2M -n meta {group}
             lvconvert -qqy --type thin-pool --chunksize 64k --poolmetadataspare n --poolmetadata meta {group}/pool"
        ));
        assert_eq!(mib_of(&driver, "lv_metadata_size"), 2);
        driver.run().await;
        assert!(mib_of(&driver, "lv_metadata_size") >= 8);
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thin_pool_does_not_grow_into_what_a_thick_pool_of_its_group_has_promised() {
        let mut driver = prepare(36, "-L 16M", "default: true");
        let config = fs::read_to_string(driver.path("config")).unwrap();
        let thick = format!(", {{name: thick, type: lvm, volumeGroup: {}}}]", driver.name);
        fs::write(driver.path("config"), config.replace(']', &thick)).unwrap();
        driver.run().await;
        // Of the 18 MiB that are free, it takes 8 and has 8 set aside.
        let mut request = driver.request("reserving", 8, block());
        request.parameters = map(&[("pool", "thick"), ("snapshotReserve", "50")]);
        let reserving = driver.try_create(request).await.unwrap();

        let thin = driver.create("thin", 14, block()).await;
        thin.mount(&driver).await;
        write(&thin, "bs=1M count=14");
        driver.create("last", 2, block()).await;
        assert_eq!(mib_of(&driver, "size"), 18);
        thin.discard(&driver).await;
        driver.add_disk(2);
        reserving.snapshot(&driver, "promised").await;
    }
}
