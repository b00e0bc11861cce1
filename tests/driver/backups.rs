//! Backups of LVM and NFS volumes, in the guest. `slow::backups` has what does not depend on the back end.

mod guest {
    use crate::support::{
        Backend, Driver, block,
        bucket::{Bucket, manuals_commands},
        eventually,
        luks::FIRST_PASSPHRASE,
        sh,
    };

    const LISTING: &str = "find . -printf '%p %y %m %U:%G %n %l\\n' | sort; find . -type f -printf '%p %s %T@\\n' -exec cksum {} + | sort";

    #[tokio::test]
    #[ignore = "needs LVM: make storage"]
    async fn a_thin_volume_reads_only_its_changes_and_comes_back_on_a_thick_pool() {
        let bucket = Bucket::new();
        let driver = bucket.driver(Backend::Thin).await;
        let volume = driver.create("data", 16, block()).await;
        volume.mount(&driver).await;
        volume.scribble(0..2048, 1);
        volume.back_up(&driver, "first").await;
        assert_eq!(driver.last_read(), 2 << 20);
        volume.scribble(9000..9004, 2);
        sh(&format!("blkdiscard -f -o 1M -l 512K '{}'", volume.target));
        let (second, bytes) = (volume.back_up(&driver, "second").await, volume.bytes());
        assert_eq!(driver.last_read(), 256 << 10);
        driver.await_local_snapshots(1).await;
        volume.discard(&driver).await;
        eventually("the base go with its volume", async || driver.belongings().is_empty()).await;

        let (thick, _) = Driver::on_disks("type: lvm", &[24]);
        let thick = bucket.start(thick, "").await;
        assert!(thick.restore(&second, "restored", 16, &volume).await.unwrap().bytes_on(&thick).await == bytes);
    }

    #[tokio::test]
    #[ignore = "needs NFS: make storage"]
    async fn an_nfs_volume_comes_back_with_its_links_owners_and_odd_names() {
        let bucket = Bucket::new();
        let driver = bucket.driver(Backend::Nfs4).await;
        let volume = driver.volume("data").await;
        volume.mount(&driver).await;
        sh(&format!(
            r"cd {}; mkdir -p a/b empty; head -c 1500000 /dev/urandom >a/b/noise; ln a/b/noise hard; ln -s /etc/passwd soft; : >none
              echo odd >$'a/\xff\n\\ name'; dd if=hard of=sparse bs=1k count=1 seek=3000 status=none; mkfifo pipe
              chown 12:34 a/b hard; chmod 2750 a/b; touch -d 2001-02-03 none",
            volume.target
        ));
        let (backup, listing) =
            (volume.back_up(&driver, "first").await, sh(&format!("cd {}; {LISTING}", volume.target)));
        driver.await_local_snapshots(0).await;
        let restored = driver.restore(&backup, "restored", 32, &volume).await.unwrap();
        restored.mount(&driver).await;
        assert_eq!(sh(&format!("cd {}; {LISTING}", restored.target)), listing);
        bucket.with_restic(&backup, &format!("restic restore latest --target {}", driver.path("by-restic")));
        assert_eq!(sh(&format!("cd {}; {LISTING}", driver.path("by-restic/files"))), listing);
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs LVM: make storage-long"]
        async fn a_lost_base_or_a_grown_volume_only_makes_a_backup_read_more() {
            let bucket = Bucket::new();
            let driver = bucket.driver(Backend::Thin).await;
            let volume = driver.create("data", 16, block()).await;
            volume.mount(&driver).await;
            volume.scribble(0..2048, 1);
            volume.back_up(&driver, "first").await;
            sh(&format!("lvremove -qq --yes {}/{}", driver.name, driver.local_snapshots()[0]));
            volume.scribble(0..4, 2);
            let second = volume.back_up(&driver, "second").await;
            assert_eq!(driver.last_read(), 2 << 20);
            volume.grow(&driver, 32).await;
            volume.scribble(30_000..30_004, 3);
            let third = volume.back_up(&driver, "third").await;
            assert_eq!(driver.last_read(), 256 << 10);
            driver.delete_snapshot(&second).await.unwrap();
            eventually("the prune", async || driver.log().contains("pruned repository")).await;
            assert!(
                driver.restore(&third, "restored", 32, &volume).await.unwrap().bytes_on(&driver).await
                    == volume.bytes()
            );
            bucket.check(&third).await;
        }

        #[tokio::test]
        #[ignore = "needs LVM: make storage-long"]
        async fn an_encrypted_thick_volume_is_backed_up_as_ciphertext() {
            let bucket = Bucket::new();
            let driver = bucket.start(Driver::encrypting(Backend::Thick, 256), "").await;
            let volume = driver.create("data", 16, driver.capability(&[])).await;
            volume.mount(&driver).await;
            volume.write_canary(1).unwrap();
            std::fs::write(volume.file("marker"), "a marker in plain text").unwrap();
            let backup = volume.back_up(&driver, "first").await;
            driver.await_local_snapshots(0).await;
            volume.discard(&driver).await;
            let by_hand = format!(
                "cd {}\n{}\ngrep -c 'a marker in' volume.img || true
                 cryptsetup open --test-passphrase --key-file {} volume.img",
                driver.home,
                manuals_commands(),
                driver.key_file(FIRST_PASSPHRASE)
            );
            assert_eq!(bucket.with_restic(&backup, &by_hand).lines().last(), Some("0"));
            let mut thin = bucket.start(Driver::encrypting(Backend::Thin, 256), "").await;
            thin.restore(&backup, "restored", 16, &volume).await.unwrap().assert_intact(&thin).await;
            thin.encrypts = false;
            assert!(thin.restore(&backup, "plain", 16, &volume).await.unwrap_err().message().contains("encrypted"));
        }
    }
}
