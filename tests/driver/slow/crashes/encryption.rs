//! The steps that only an encrypted volume has. A leftover mapping would keep its volume from being deleted.

mod guest {
    use std::cell::Cell;

    use super::super::{at_every_step, expand_on, small_volume, stage_on, with_canary};
    use crate::support::{Backend, Driver, Volume, luks::FIRST_PASSPHRASE, sh};

    async fn start(backend: Backend) -> Driver {
        let mut driver = Driver::encrypting(backend, 1024).with_crash_points();
        driver.run().await;
        driver
    }

    #[tokio::test]
    #[ignore = "needs the guest: make crash-points"]
    async fn format() {
        stage_on(start(Backend::File).await).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make crash-points"]
    async fn growth() {
        expand_on(start(Backend::Thin).await).await;
    }

    /// Each round rotates from the last round's passphrase to a new one: at a stage, or else at a republish.
    async fn rotate(is_running: bool) {
        let mut driver = start(Backend::Thick).await;
        let volume = with_canary(&driver, small_volume(&driver, "data").await.unwrap()).await;
        if !is_running {
            volume.unmount(&driver).await;
        }
        let round = Cell::new(0);
        let passphrase = |round: u32| if round == 0 { FIRST_PASSPHRASE.into() } else { round.to_string() };
        let set_up = async |_: &Driver| {
            round.set(round.get() + 1);
            volume.with_passphrases(&passphrase(round.get()), &[&passphrase(round.get() - 1)])
        };
        let call = async |driver: &Driver, volume: &Volume| {
            if is_running { volume.publish(driver, false).await } else { volume.stage(driver).await }
        };
        let check = async |driver: &Driver, volume: Volume, done: bool| {
            let [old, new] = [round.get() - 1, round.get()].map(|round| driver.opens(&volume.id, &passphrase(round)));
            assert!(if done { new && !old } else { new || old }, "old: {old}, new: {new}");
            if is_running {
                volume.publish(driver, false).await.unwrap();
                volume.assert_canary(1);
            } else {
                volume.unstage(driver).await.unwrap();
                assert_eq!(volume.mapping(), "");
                volume.assert_intact(driver).await;
            }
            assert_eq!(sh(&format!("cryptsetup luksDump {} | grep -c ': luks2$'", driver.raw(&volume.id))), "1");
        };
        let operation = if is_running { "rotation under a pod" } else { "open and rotation" };
        at_every_step(&mut driver, operation, set_up, call, check).await;
        volume.discard(&driver).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make crash-points"]
    async fn open_and_rotation() {
        rotate(false).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make crash-points"]
    async fn rotation_under_a_pod() {
        rotate(true).await;
    }
}
