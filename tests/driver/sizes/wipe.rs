//! The wipe of deleted thick volumes.

mod guest {
    use crate::support::{Backend, Driver, MIB, block, eventually, http_get, sh};
    use std::fs;

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_wipe_shows_keeps_its_space_outlasts_a_reboot_and_is_waited_for() {
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut driver = Driver::prepare(Backend::Thick, 32);
        driver.args.push(format!("--metrics-address={address}"));
        driver.wrap("lvm", r#"[[ $1 != lvremove || -e $HOME/go ]] || exit 5; exec $REAL "$@""#);
        driver.run().await;
        let volume = driver.create("old", 32, block()).await;
        let scribble = format!("head -c 32M <(yes secret) >/dev/{}/{}; sync", driver.name, volume.id);
        sh(&scribble);
        volume.delete(&driver).await.unwrap();
        assert!(driver.list("pools").contains("wiping 32Mi") && driver.list("volumes").contains("None found"));
        assert!(
            http_get(&address, "/metrics")
                .lines()
                .any(|line| line.starts_with("cistern_pool_wiping_bytes") && line.contains("33554432"))
        );
        assert_eq!(driver.available().await, 0);

        // As if the power had gone before any zero reached the disk.
        eventually("the zeros noted", async || driver.log().contains("a wipe will be tried again")).await;
        driver.kill().await;
        sh(&format!(
            "{scribble}; lvchange -qq --deltag cistern1/wiped={} {1}; vgchange -qq -an {1}",
            32 * MIB,
            driver.name
        ));
        driver.run().await;
        let new = driver.try_create(driver.request("new", 32, driver.capability(&[])));
        let end_the_wipe = async {
            eventually("the create wait", async || driver.list("volumes").contains("until they are wiped")).await;
            fs::write(driver.path("go"), "").unwrap();
        };
        let new = tokio::join!(new, end_the_wipe).0.unwrap();
        assert_eq!(sh(&format!("grep -ac secret {} || true", driver.path("disk"))), "0");
        assert_eq!(driver.stored(), [new.id]);
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn terabytes_that_were_never_mounted_are_not_zeroed_and_a_wipe_goes_on_where_it_was() {
        let mut driver = Driver::with_capacity(Backend::Thick, 4 << 20).await;
        let poke = |id: &str, mib: i64| {
            sh(&format!("echo {id} | dd of=/dev/{}/{id} bs=1M seek={mib} conv=fsync status=none", driver.name));
        };
        let (half_wiped, blank) =
            (driver.create("half", 32, block()).await, driver.create("blank", 3 << 20, driver.capability(&[])).await);
        for (id, mib) in [(&half_wiped.id, 15), (&half_wiped.id, 16), (&blank.id, 10)] {
            poke(id, mib);
        }
        blank.delete(&driver).await.unwrap();
        sh(&format!("lvchange -qq --addtag cistern1/wiped={} {}/{}", 16 * MIB, driver.name, half_wiped.id));
        half_wiped.delete(&driver).await.unwrap();
        driver.restart().await;

        eventually("all the room back", async || driver.available().await == (4 << 20) * MIB).await;
        // The disk starts with a MiB of LVM's own.
        let is_left = |mib: i64| {
            sh(&format!("dd if={} bs=1M skip={} count=1 status=none | tr -d '\\0'", driver.path("disk"), mib + 1))
        };
        assert_eq!([15, 16, 32 + 10].map(is_left), [half_wiped.id, String::new(), blank.id]);
    }
}
