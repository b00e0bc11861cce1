//! What thin snapshots cost, and thin pools with large chunks.

mod guest {
    use crate::support::{Backend, Driver, MIB, assert_refused, block, eventually, sh};
    use tonic::Code;

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn snapshots_cost_what_they_hold_also_those_of_an_earlier_release() {
        let mut driver = Driver::with_capacity(Backend::Thin, 176).await;
        let (blank, raw) =
            (driver.create("blank", 64, driver.capability(&[])).await, driver.create("raw", 64, block()).await);
        blank.snapshot(&driver, "of-blank").await;
        raw.mount(&driver).await;
        raw.snapshot(&driver, "empty").await;
        eventually("nothing taken", async || driver.available().await == 48 * MIB).await;
        raw.scribble(0..27 << 10, 1);
        let held = raw.snapshot(&driver, "held").await;
        eventually("27 MiB taken", async || driver.available().await == 20 * MIB).await;
        assert_refused(raw.cut(&driver, "more").await, Code::ResourceExhausted, "20Mi available");

        driver.kill().await;
        let lv = format!("{}/{}", driver.name, held.snapshot_id);
        sh(&format!(
            "lvchange -qq --deltag $(lvs --noheadings -o lv_tags {lv} | grep -o 'cistern1/holds=[0-9]*') {lv}"
        ));
        driver.run().await;
        eventually("it measured", async || driver.available().await == 20 * MIB).await;
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_source_that_outgrows_the_pools_room_just_before_its_snapshot_gets_none() {
        let driver = Driver::with_capacity(Backend::Thin, 40).await;
        let raw = driver.create("raw", 32, block()).await;
        raw.mount(&driver).await;
        let write = format!("dd if=/dev/zero of={} bs=1M count=16 oflag=direct status=none", raw.target);
        driver.wrap("lvm", &format!(r#"[[ $* != *--snapshot* ]] || {write}; exec $REAL "$@""#));
        assert_refused(raw.cut(&driver, "late").await, Code::ResourceExhausted, "pool main");
        assert_eq!(driver.stored(), [raw.id]);
    }

    #[test]
    #[ignore = "needs LVM: make storage"]
    fn doctor_names_large_chunks_and_the_way_out() {
        let driver = Driver::prepare(Backend::Thin, 16);
        sh(&format!(
            "lvremove -qqy {0}/pool
            lvcreate -qq --type thin-pool -L 16M --chunksize 2M --poolmetadatasize 4M --poolmetadataspare n -n pool {0}",
            driver.name
        ));
        let said = driver.doctor();
        assert!(said.contains("its chunks have 2Mi") && said.contains("--chunksize 64k"), "{said}");
    }
}
