//! The steps of a backup, a restore, a forget and a prune. Each write to the bucket is one.

use std::{fs, time::Duration};

use tonic::Status;

use super::{at_every_step, delete_all_but};
use crate::support::{
    Backend, Driver, Volume, block,
    bucket::Bucket,
    cluster::{cistern, is_killed_after},
    csi, eventually,
};

struct Scene {
    bucket: Bucket,
    volume: Volume,
    /// A backup that must come through everything unharmed, and its bytes.
    kept: (csi::Snapshot, Vec<u8>),
    round: std::cell::Cell<u64>,
}

impl Scene {
    async fn start(backend: Backend) -> (Driver, Self) {
        let bucket = Bucket::new();
        let driver = bucket.start(Driver::for_snapshots(backend).with_crash_points(), "").await;
        let volume = driver.create("data", 4, block()).await;
        volume.mount(&driver).await;
        volume.scribble(0..1024, 0);
        let kept = (volume.back_up(&driver, "kept").await, volume.bytes());
        delete_all_but(&driver, &[&volume.id]).await;
        (driver, Self { bucket, volume, kept, round: 0.into() })
    }

    /// Changes the volume, and returns a name for its next backup.
    fn change(&self) -> String {
        self.round.set(self.round.get() + 1);
        self.volume.scribble(512..1536, self.round.get());
        format!("backup-{}", self.round.get())
    }

    async fn assert_restores(&self, driver: &Driver, backup: &csi::Snapshot, bytes: &[u8]) {
        let restored = driver.restore(backup, "restored", 4, &self.volume).await.unwrap();
        assert!(restored.bytes_on(driver).await == bytes);
        restored.delete(driver).await.unwrap();
    }

    async fn assert_only_kept_is_left(&self, driver: &Driver) {
        let prune = format!("backups --prune --endpoint unix://{}", driver.path("csi.sock"));
        eventually("a prune", async || cistern(&prune).0).await;
        self.bucket.check(&self.kept.0).await;
        self.assert_restores(driver, &self.kept.0, &self.kept.1).await;
        assert_eq!(driver.backups().len(), 1);
    }
}

/// Waits for the steps that follow a call's answer, such as the removal of an uploaded snapshot.
async fn settle(driver: &Driver) -> Result<(), Status> {
    let (countdown, mut seen) = (|| fs::read_to_string(driver.path("countdown")).ok(), None);
    while driver.place_of_death().is_none() && std::mem::replace(&mut seen, countdown()) != seen {
        tokio::time::sleep(Duration::from_secs(if driver.backend == Backend::File { 1 } else { 5 })).await;
    }
    Ok(())
}

async fn backup(backend: Backend) {
    let (mut driver, scene) = Scene::start(backend).await;
    let call =
        async |driver: &Driver, name: &String| scene.volume.try_back_up(driver, name).await.and(settle(driver).await);
    let check = async |driver: &Driver, name: String, done| {
        let bytes = scene.volume.bytes();
        let backup = if done {
            scene.volume.back_up(driver, &name).await
        } else {
            scene.volume.begin_backup(driver, &name).await.unwrap()
        };
        if done {
            scene.assert_restores(driver, &backup, &bytes).await;
        }
        eventually("the deletion", async || driver.delete_snapshot(&backup).await.is_ok()).await;
        delete_all_but(driver, &[&scene.volume.id]).await;
        // The next round must not meet this one's prune.
        scene.assert_only_kept_is_left(driver).await;
    };
    at_every_step(&mut driver, "backup", async |_| scene.change(), call, check).await;
}

async fn restore(backend: Backend) {
    let (mut driver, scene) = Scene::start(backend).await;
    let call = async |driver: &Driver, (): &()| {
        driver.restore(&scene.kept.0, "restored", 4, &scene.volume).await.and(settle(driver).await)
    };
    let check = async |driver: &Driver, (), done| {
        if done {
            scene.assert_restores(driver, &scene.kept.0, &scene.kept.1).await;
        }
        delete_all_but(driver, &[&scene.volume.id]).await;
    };
    at_every_step(&mut driver, "restore of a backup", async |_| (), call, check).await;
}

mod long {
    use super::*;

    #[tokio::test]
    #[ignore = "slow: make reliability-long"]
    async fn backup() {
        super::backup(Backend::File).await;
    }

    #[tokio::test]
    #[ignore = "slow: make reliability-long"]
    async fn restore() {
        super::restore(Backend::File).await;
    }

    /// The command forgets and prunes in one process. What stays shares a pack with what goes, so a pack is rewritten.
    #[tokio::test]
    #[ignore = "slow: make reliability-long"]
    async fn forget_and_prune() {
        let (driver, mut scene) = Scene::start(Backend::File).await;
        for step in 1.. {
            let name = scene.change();
            scene.volume.scribble(2048..3072, 1000 + step);
            let doomed =
                std::mem::replace(&mut scene.kept, (scene.volume.back_up(&driver, &name).await, scene.volume.bytes()))
                    .0;
            let forget =
                format!("backups --endpoint unix://{} --yes --forget {}", driver.path("csi.sock"), doomed.snapshot_id);
            let is_killed = is_killed_after(step, &forget);
            // The command's lock would hold up a prune for five minutes.
            scene.bucket.with_restic(&doomed, "restic unlock --remove-all");
            scene.bucket.check(&doomed).await;
            scene.assert_restores(&driver, &scene.kept.0, &scene.kept.1).await;
            driver.delete_snapshot(&doomed).await.unwrap();
            scene.assert_only_kept_is_left(&driver).await;
            assert!(scene.bucket.size() < 11 << 18, "only the last backup's 2.5 MiB stay");
            if !is_killed {
                assert!(step > 8);
                return println!("crash points: forget and prune {}", step - 1);
            }
        }
    }
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make crash-points"]
    async fn backup_of_a_thin_volume() {
        backup(Backend::Thin).await;
    }

    #[tokio::test]
    #[ignore = "needs the guest: make crash-points"]
    async fn restore_to_a_thick_pool() {
        restore(Backend::Thick).await;
    }
}
