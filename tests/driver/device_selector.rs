//! Pools that find their own disks. The kernel's `scsi_debug` stands in for them, since no selector takes a loop device.

mod guest {
    use std::{fs, os::unix::fs::OpenOptionsExt};

    use serde_json::Value;

    use crate::support::{Backend, Driver, MIB, block, cluster::assert_says, eventually, sh};

    const MODEL: &str = "selectable";

    /// Plugs in a blank disk of 20 MiB.
    async fn plug_in() -> String {
        let all = || sh(&format!("grep -l {MODEL} /sys/block/*/device/model | cut -d/ -f4 || true"));
        let before = all();
        sh("echo 1 >/sys/bus/pseudo/drivers/scsi_debug/add_host");
        eventually("the disk", async || all() != before).await;
        let disk = format!("/dev/{}", all().lines().find(|name| !before.lines().any(|old| old == *name)).unwrap());
        eventually("its node", async || fs::File::open(&disk).is_ok()).await;
        disk
    }

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_selector_takes_only_blank_disks_and_says_so_beforehand() {
        sh(&format!(
            "modprobe -a sd_mod; modprobe scsi_debug add_host=0 per_host_store=1 dev_size_mb=20 delay=0 inq_product={MODEL}"
        ));
        let mut disks = Vec::new();
        for _ in 0..8 {
            disks.push(plug_in().await);
        }
        let [blank, formatted, partitioned, at_end, held, open, looped, listed] = &disks[..] else { panic!() };
        let mut driver = Driver::prepare(Backend::File, 0);
        let (group, config) = (driver.name.clone(), driver.path("config"));
        sh(&format!(
            "mkfs.ext4 -q {formatted}
             printf '\\0\\0\\0\\0\\x83\\0\\0\\0\\0\\x08\\0\\0\\0\\x08\\0\\0%048d\\x55\\xaa' 0 | tr 0 '\\0' |
               dd of={partitioned} bs=1 seek=446 conv=fsync status=none; blockdev --rereadpt {partitioned}
             printf x | dd of={at_end} bs=1 seek=$((17 << 20)) conv=fsync status=none
             dmsetup create {group}_held --table '0 8 linear {held} 0'"
        ));
        let on_top = sh(&format!("losetup --find --show {looped}"));
        let _open = fs::File::options().read(true).custom_flags(nix::libc::O_EXCL).open(open).unwrap();
        let pools = |size: &str| {
            let selector = format!("{{model: 'Select*', paths: ['/dev/*'], minSize: {size}}}");
            format!(
                "pools: [{{name: main, default: true, type: lvm, volumeGroup: {group}, deviceSelector: {selector}}}"
            )
        };
        fs::write(
            &config,
            format!("{}, {{name: other, type: lvm, volumeGroup: other, devices: [{listed}]}}]", pools("20Mi")),
        )
        .unwrap();

        let preview = || {
            let listing = assert_says(&format!("disks --config {config} -o json"), true, &[]);
            serde_json::from_str::<Value>(&listing).unwrap()["items"].as_array().unwrap().clone()
        };
        let rows = preview();
        let reason =
            |rows: &[Value], disk: &str| rows.iter().find(|row| row["path"] == disk).unwrap()["reason"].to_string();
        for (disk, words) in [
            (blank.as_str(), "would be taken"),
            (formatted, "signature (ext4)"),
            (partitioned, "it has the partition"),
            (at_end, "are not zeros"),
            (held, "it is held by dm-"),
            (open, "another program has it open"),
            (looped, "a loop device is on it"),
            (listed, "another pool's"),
            ("/dev/vda", "does not match model"),
        ] {
            assert!(reason(&rows, disk).contains(words), "{disk}: {rows:#?}");
        }
        assert_eq!(rows.iter().filter(|row| row["wouldTake"] == true).count(), 1);
        assert_says("disks", true, &["DISK", "it is mounted at /", "a deviceSelector could take it"]);
        fs::write(&config, format!("{}]", pools("21Mi"))).unwrap();
        assert!(driver.doctor().contains("its deviceSelector finds no blank disk"), "{}", driver.doctor());

        sh(&format!("blockdev --setro {listed}"));
        fs::write(&config, format!("{}]", pools("20Mi"))).unwrap();
        let others = || sh(&format!("cat {} | cksum", disks[1..].join(" ")));
        let before = others();
        driver.backend = Backend::Thick;
        driver.run().await;
        let members = || sh(&format!("vgs --noheadings -o pv_name {group} | sort | xargs"));
        assert_eq!(members(), *blank);
        let volume = driver.create("data", 4, block()).await;

        // A change of the config saves waiting for the pool's next check.
        let later = plug_in().await;
        fs::write(&config, format!("{}]", pools("19Mi"))).unwrap();
        eventually("the new disk's room", async || driver.available().await > 16 * MIB).await;
        assert_eq!((members(), others()), (format!("{blank} {later}"), before));
        assert!(reason(&preview(), &later).contains("it is in the pool"));

        volume.delete(&driver).await.unwrap();
        driver.stop().await;
        sh(&format!("vgremove -qq --force {group}; dmsetup remove {group}_held; losetup --detach {on_top}"));
        driver.backend = Backend::File;
    }
}
