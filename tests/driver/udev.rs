//! LVM beside a running udev, as on a real node.

mod guest {
    use std::{fmt::Write, fs, process::Command, time::Duration};

    use futures::future::join_all;

    use crate::support::{Backend, Driver, block, eventually, exists, sh};

    fn prepare(backend: Backend, mib: i64) -> Driver {
        assert!(exists("/run/udev/control") && std::env::var_os("DM_DISABLE_UDEV").is_none(), "udev is not in use");
        Driver::prepare(backend, mib)
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn from_a_private_ipc_namespace_fifty_volumes_come_and_go_beside_the_hosts_own_lvm() {
        let mut driver = prepare(Backend::Thin, 256);
        driver.program.splice(..0, ["unshare".into(), "--ipc".into()]);
        driver.run().await;
        let scan = format!(
            "while [[ ! -e {} ]]; do lvs {} >/dev/null || exit; sleep 1; done",
            driver.path("done"),
            driver.name
        );
        let mut host = Command::new("bash").args(["-c", &scan]).spawn().unwrap();

        let life = async |index| {
            let (request, mut made) = (driver.request(&format!("v{index}"), 4, block()), None);
            while made.is_none() {
                made = driver
                    .try_create(request.clone())
                    .await
                    .inspect_err(|status| assert_eq!(status.code(), tonic::Code::Unavailable))
                    .ok();
            }
            let volume = made.unwrap();
            assert!(exists(format!("/dev/{}/{}", driver.name, volume.id)), "udev has not made its link");
            while let Err(status) = volume.delete(&driver).await {
                assert_eq!(status.code(), tonic::Code::Unavailable);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_mins(15), join_all((0..50).map(life))).await.expect("lvm hangs");
        fs::write(driver.path("done"), "").unwrap();
        assert!(host.wait().unwrap().success());
        driver.assert_clean();
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn udev_never_probes_what_a_tenant_wrote_to_a_block_volume() {
        for (backend, encrypts) in [(Backend::File, false), (Backend::Thin, false), (Backend::File, true)] {
            let mut driver = prepare(backend, 64);
            driver.encrypts = encrypts;
            driver.run().await;
            let (image, volume) = (driver.path("image"), driver.create("raw", 16, block()).await);
            // The same bytes on a device of the host's show that udev would have seen them.
            let control = sh(&format!(
                "truncate -s 16M {image}; disk=$(losetup --find --show {image})
                 vgcreate -qq --devices $disk tenant{} $disk; echo $disk",
                driver.name
            ));
            let is_probed = |device: &str| {
                let change = format!("udevadm trigger --action change --name-match {device}; udevadm settle");
                sh(&format!("{change}; udevadm info --name {device}")).contains("LVM2_member")
            };
            assert!(is_probed(&control));
            sh(&format!("losetup --detach {control}"));

            volume.mount(&driver).await;
            sh(&format!("dd if={image} of={} bs=1M conv=fsync status=none", volume.target));
            let reader = volume.for_pod("reader");
            reader.publish(&driver, true).await.unwrap();
            let pod = driver.path("plugins/kubernetes.io/csi/volumeDevices/pv/dev/pod");
            let kubelets = sh(&format!(
                "install -D /dev/null {pod}; mount --bind {} {pod}; losetup --find --show {pod}",
                volume.target
            ));
            let device_at = |path: &str| sh(&format!("readlink -f /dev/block/$(stat -c %Hr:%Lr {path})"));
            let probed = [device_at(&volume.target), device_at(&reader.target), kubelets.clone()]
                .map(|device| is_probed(&device));
            sh(&format!("losetup --detach {kubelets}; umount --lazy {pod}"));
            assert_eq!(probed, [false; 3], "{backend:?}: the volume, its read-only view and kubelet's device");
            reader.unpublish(&driver).await.unwrap();
            volume.discard(&driver).await;
        }
    }

    /// Writes LVs and records like the one that the driver has, without a command for each.
    fn multiply(driver: &Driver, id: &str, count: usize) {
        let (backup, records) = (driver.path("metadata"), driver.path("state/records"));
        sh(&format!("vgcfgbackup -qq --file {backup} {}", driver.name));
        let record = fs::read_to_string(format!("{records}/{}.json", id.rsplit_once('-').unwrap().0)).unwrap();
        let mut volumes = String::from("logical_volumes {\n");
        for index in 1..count {
            let copy = format!("local1-{index:032x}-{index:016x}");
            fs::write(format!("{records}/local1-{index:032x}.json"), record.replace(id, &copy)).unwrap();
            let tags =
                ["installation=default", "nonce=0", "name=copy", "content=block"].map(|tag| format!("cistern1/{tag}"));
            writeln!(
                volumes,
                r#"{copy} {{ id = "{index:032}" status = ["READ", "WRITE", "VISIBLE"] flags = [] tags = {tags:?} segment_count = 1
                   segment1 {{ start_extent = 0 extent_count = 1 type = "striped" stripe_count = 1 stripes = ["pv0", {index}] }} }}"#
            )
            .unwrap();
        }
        fs::write(&backup, fs::read_to_string(&backup).unwrap().replace("logical_volumes {", &volumes)).unwrap();
        sh(&format!("vgcfgrestore -qq --yes --file {backup} {}", driver.name));
    }

    /// How many lvm commands a create and delete, and an idle minute, take beside `count` volumes.
    async fn commands_beside(count: usize) -> (u64, u64) {
        let mut driver = prepare(Backend::Thick, 2048);
        driver.run().await;
        let first = driver.create("first", 4, block()).await;
        driver.kill().await;
        multiply(&driver, &first.id, count);
        assert_eq!(driver.stored().len(), count);

        // It also warns on both streams, which must change nothing.
        driver.wrap("lvm", r#"echo >>$HOME/runs; echo notice; echo warning >&2; exec $REAL "$@""#);
        driver.run().await;
        let runs = || fs::metadata(driver.path("runs")).unwrap().len();
        driver.list("pools");
        let before = runs();
        let room = (2048 - 4 * i64::try_from(count).unwrap()) << 20;
        assert_eq!(driver.available().await, room);
        driver.create("new", 4, block()).await.delete(&driver).await.unwrap();
        eventually("the wipe", async || !driver.list("pools").contains("wiping") && driver.available().await == room)
            .await;
        let mut busy = 0;
        while std::mem::replace(&mut busy, runs()) != busy {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        tokio::time::sleep(Duration::from_mins(1)).await;
        (busy - before, runs() - busy)
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn the_number_of_lvm_commands_does_not_grow_with_the_number_of_volumes() {
        let ((few, few_idle), (many, many_idle)) = tokio::join!(commands_beside(10), commands_beside(500));
        // After each change, the wiper, the reporter and the call may or may not share a report.
        assert!(
            few.max(many) <= 20 && few_idle <= 1 && many_idle <= 1,
            "{few} and {few_idle}, then {many} and {many_idle}"
        );
    }
}
