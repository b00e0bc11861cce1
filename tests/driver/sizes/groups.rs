//! Volume groups on large disks, and with many volumes.

mod guest {
    use crate::support::{Backend, Driver, MIB, assert_refused, block, eventually, exists, sh};
    use std::fs;
    use tonic::Code;

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_pool_on_a_disk_of_terabytes_has_small_chunks_room_for_thousands_and_no_archive() {
        let (mut driver, _) = Driver::on_disks("", &[]);
        let (home, group) = (driver.home.clone(), driver.name.clone());
        // Zeroing gigabytes of metadata would fill the guest's disk.
        let settings =
            "activation { monitoring = 0 } allocation { zero_metadata = 0 } backup { archive = 1 backup = 1 }";
        sh(&format!("mkdir {home}/lvm; echo '{settings}' >{home}/lvm/lvm.conf"));
        driver.env.push(("LVM_SYSTEM_DIR".into(), driver.path("lvm")));
        let disk = sh(&format!("truncate -s 4T {home}/disk; losetup --find --show {home}/disk"));
        driver.list_disks("type: lvm-thin, thinPool: pool", &[disk]);
        driver.run().await;
        driver.create("large", 3 << 20, block()).await.delete(&driver).await.unwrap();

        let figures = sh(&format!(
            "lvs --noheadings --units b --nosuffix -o chunk_size,size,lv_metadata_size,vg_mda_free {group}/pool"
        ));
        let figures: Vec<i64> = figures.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
        let [chunk, size, metadata, area] = figures[..] else { panic!("{figures:?}") };
        assert!(chunk <= 256 << 10 && metadata >= size / chunk * 64 && area > 16 * MIB, "{figures:?}");
        assert!(exists(format!("{home}/lvm/backup/{group}")) && !exists(format!("{home}/lvm/archive")));
        assert!(!driver.doctor().contains("note  pool main"), "{}", driver.doctor());
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_group_whose_metadata_area_is_full_offers_nothing_and_doctors_way_out_works() {
        let mut driver = Driver::prepare(Backend::File, 0);
        driver.backend = Backend::Thick;
        let (group, old) = (driver.name.clone(), driver.new_disk(0, 64));
        sh(&format!("vgcreate -qq -s 1M --metadatasize 52k --dataalignment 4k {group} {old}"));
        fs::write(driver.path("config"), format!("pools: [{{name: main, type: lvm, volumeGroup: {group}}}]")).unwrap();
        driver.run().await;
        let create = async |index: usize| driver.try_create(driver.request(&format!("v{index}"), 1, block())).await;
        let (unformatted, mut made) = (driver.volume("unformatted").await, Vec::new());
        while let Ok(volume) = create(made.len()).await {
            made.push(volume);
        }
        assert_refused(create(99).await, Code::ResourceExhausted, "metadata area");
        eventually("no capacity", async || driver.available().await == 0).await;
        assert!(driver.doctor().contains("pvchange --metadataignore y"), "{}", driver.doctor());
        made[0].mount(&driver).await;

        // Others can fill it to the last byte, and a deletion, which adds tags, must still work.
        sh(&format!(
            "for length in 1000 250 60 15 1; do while vgchange -qq --addtag $SRANDOM$(printf %0${{length}}d 0) {group}; do :; done; done 2>/dev/null"
        ));
        sh(&format!("echo secret >/dev/{group}/{}; sync", unformatted.id));
        unformatted.delete(&driver).await.unwrap();
        assert!(!driver.stored().contains(&unformatted.id));
        assert_eq!(sh(&format!("grep -ac secret {} || true", driver.path("disk0"))), "0");

        let new = driver.new_disk(1, 16);
        sh(&format!(
            "vgextend -qq --metadatasize 4m {group} {new}; pvchange -qq --yes --force --metadataignore y {old}"
        ));
        create(99).await.unwrap();
        made[0].discard(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn an_idle_pool_is_checked_without_lvm_and_a_change_behind_its_back_is_seen() {
        let driver = Driver::with_capacity(Backend::Thin, 64).await;
        driver.create("data", 16, block()).await.mount(&driver).await;
        let check = async |words: &str| {
            assert_refused(
                driver.try_create(driver.request("huge", 999, block())).await,
                Code::ResourceExhausted,
                words,
            );
            driver.list("pools");
        };
        driver.wrap("lvm", r#"touch $HOME/ran; exec $REAL "$@""#);
        eventually("a check without a command", async || {
            check("48Mi available").await;
            fs::remove_file(driver.path("ran")).is_err()
        })
        .await;
        sh(&format!("lvcreate -qq -V 8M --thinpool pool -n other {}", driver.name));
        check("40Mi available").await;
    }
}
