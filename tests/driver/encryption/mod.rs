//! Encrypted volumes. They need device-mapper, so all of these run in the guest.

mod cluster;
mod copies;
mod headers;

mod guest {
    use std::fs;

    use tonic::Code;

    use crate::support::{Backend, Driver, MIB, assert_refused, eventually, luks::FIRST_PASSPHRASE, sh};

    const MARKER: &str = "a marker in plain text";

    async fn a_volumes_life(backend: Backend) {
        let mut driver = Driver::encrypting(backend, 512);
        driver.wrap("cryptsetup", r#"echo "$* $(env)" >>$HOME/commands; exec $REAL "$@""#);
        driver.run().await;
        let volume = driver.create("data", 16, driver.capability(&[])).await;
        assert_eq!(volume.made.capacity_bytes, 16 * MIB);
        assert_refused(
            volume.with_passphrases("", &[]).stage(&driver).await,
            Code::FailedPrecondition,
            "no key passphrase",
        );
        volume.mount(&driver).await;
        volume.write_canary(1).unwrap();
        fs::write(volume.file("marker"), MARKER).unwrap();
        // The marker is not synced, so only a freeze gets it into the snapshot.
        let snapshot = volume.snapshot(&driver, "before").await;
        let found = sh(&format!(
            "dd if={} bs=4M iflag=direct status=none | grep -c '{MARKER}' || true",
            driver.raw(&volume.id)
        ));
        assert_eq!(found, "0");

        let rotated = volume.with_passphrases("second", &[FIRST_PASSPHRASE]);
        rotated.publish(&driver, false).await.unwrap();
        assert_eq!([driver.opens(&volume.id, "second"), driver.opens(&volume.id, FIRST_PASSPHRASE)], [true, false]);
        eventually("the listing", async || driver.needs(&rotated) == "data=current before=previous").await;
        driver.restart().await;
        let before = rotated.total(&driver).await;
        rotated.grow(&driver, 32).await;
        assert!(rotated.total(&driver).await > before + 12 * MIB);
        rotated.discard(&driver).await;
        assert_eq!(volume.mapping(), "");

        let restored = driver.restore(&snapshot, "restored", 16, &volume).await.unwrap();
        let refused = restored.with_passphrases("second", &[]).stage(&driver).await;
        assert_refused(refused, Code::FailedPrecondition, "no passphrase that opens it");
        assert_eq!(restored.mapping(), "");
        restored.with_passphrases("second", &[FIRST_PASSPHRASE]).mount(&driver).await;
        restored.assert_canary(1);
        assert_eq!(fs::read_to_string(restored.file("marker")).unwrap(), MARKER);
        let traces = sh(&format!("cd {}; cat commands log $(find state -type f)", driver.home));
        assert!(
            traces.contains("luksKillSlot") && !traces.contains("first $") && !traces.contains("second"),
            "{traces}"
        );
        restored.discard(&driver).await;
        driver.delete_snapshot(&snapshot).await.unwrap();
        driver.assert_clean();
    }

    #[tokio::test]
    #[ignore = "needs the guest: make storage"]
    async fn a_thin_volume_is_ciphertext_and_rotates_grows_and_is_restored() {
        a_volumes_life(Backend::Thin).await;
    }

    mod long {
        use super::*;

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn so_does_a_thick_volume() {
            a_volumes_life(Backend::Thick).await;
        }

        #[tokio::test]
        #[ignore = "needs the guest: make storage-long"]
        async fn so_does_a_volume_of_a_file_pool() {
            a_volumes_life(Backend::File).await;
        }
    }
}
