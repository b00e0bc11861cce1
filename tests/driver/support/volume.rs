//! One volume, and the calls that kubelet would make for it.

use std::{collections::BTreeMap, fs, io::Write, time::Duration};

use tonic::Status;

use super::{
    Driver,
    csi::{
        self,
        volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume, access_mode::Mode},
    },
    luks::FIRST_PASSPHRASE,
    map,
};

pub fn filesystem(fs_type: &str, flags: &[&str]) -> csi::VolumeCapability {
    let mount_flags = flags.iter().map(ToString::to_string).collect();
    capability(AccessType::Mount(MountVolume { fs_type: fs_type.into(), mount_flags, ..Default::default() }))
}

pub fn block() -> csi::VolumeCapability {
    capability(AccessType::Block(BlockVolume {}))
}

fn capability(access: AccessType) -> csi::VolumeCapability {
    with_mode(csi::VolumeCapability { access_type: Some(access), access_mode: None }, Mode::SingleNodeMultiWriter)
}

pub fn with_mode(capability: csi::VolumeCapability, mode: Mode) -> csi::VolumeCapability {
    csi::VolumeCapability { access_mode: Some(AccessMode { mode: mode.into() }), ..capability }
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub id: String,
    pub made: csi::Volume,
    pub capability: csi::VolumeCapability,
    pub staging: String,
    pub target: String,
    /// What its calls to stage and to publish carry.
    pub secret: BTreeMap<String, String>,
}

impl Volume {
    pub fn new(driver: &Driver, made: csi::Volume, capability: csi::VolumeCapability) -> Self {
        let id = made.volume_id.clone();
        // The space keeps the mount table's escaping under test.
        Self {
            staging: driver.path(&format!("staging {id}")),
            target: driver.path(&format!("pod-{id}")),
            id,
            made,
            capability,
            secret: if driver.encrypts { map(&[("passphrase", FIRST_PASSPHRASE)]) } else { BTreeMap::new() },
        }
    }

    /// The same volume, as another pod would have it.
    pub fn for_pod(&self, pod: &str) -> Self {
        Self { target: format!("{}-{pod}", self.target), ..self.clone() }
    }

    /// The same volume, after a change to its Secret.
    pub fn with_passphrases(&self, current: &str, previous: &[&str]) -> Self {
        Self { secret: map(&[("passphrase", current), ("previousPassphrases", &previous.join("\n"))]), ..self.clone() }
    }

    pub fn with_group(mut self, group: &str) -> Self {
        if let Some(AccessType::Mount(mount)) = &mut self.capability.access_type {
            mount.volume_mount_group = group.into();
        }
        self
    }

    pub fn stage_request(&self) -> csi::NodeStageVolumeRequest {
        csi::NodeStageVolumeRequest {
            volume_id: self.id.clone(),
            staging_target_path: self.staging.clone(),
            volume_capability: Some(self.capability.clone()),
            volume_context: self.made.volume_context.clone(),
            secrets: self.secret.clone(),
            ..Default::default()
        }
    }

    pub async fn stage(&self, driver: &Driver) -> Result<(), Status> {
        driver.node().node_stage_volume(self.stage_request()).await.map(drop)
    }

    pub async fn publish(&self, driver: &Driver, readonly: bool) -> Result<(), Status> {
        let request = csi::NodePublishVolumeRequest {
            volume_id: self.id.clone(),
            staging_target_path: self.staging.clone(),
            target_path: self.target.clone(),
            volume_capability: Some(self.capability.clone()),
            readonly,
            volume_context: self.made.volume_context.clone(),
            secrets: self.secret.clone(),
            ..Default::default()
        };
        driver.node().node_publish_volume(request).await.map(drop)
    }

    pub async fn unpublish(&self, driver: &Driver) -> Result<(), Status> {
        let request = csi::NodeUnpublishVolumeRequest { volume_id: self.id.clone(), target_path: self.target.clone() };
        // A program that another test is just starting holds a copy of this one's open files for a moment.
        for _ in 0..4 {
            match driver.node().node_unpublish_volume(request.clone()).await {
                Err(status) if status.message().contains("is using") => {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                outcome => return outcome.map(drop),
            }
        }
        driver.node().node_unpublish_volume(request).await.map(drop)
    }

    pub async fn unstage(&self, driver: &Driver) -> Result<(), Status> {
        let request =
            csi::NodeUnstageVolumeRequest { volume_id: self.id.clone(), staging_target_path: self.staging.clone() };
        driver.node().node_unstage_volume(request).await.map(drop)
    }

    pub async fn delete(&self, driver: &Driver) -> Result<(), Status> {
        let request = csi::DeleteVolumeRequest { volume_id: self.id.clone(), ..Default::default() };
        driver.controller().delete_volume(request).await.map(drop)
    }

    pub async fn stats(&self, driver: &Driver) -> Result<csi::NodeGetVolumeStatsResponse, Status> {
        let request = csi::NodeGetVolumeStatsRequest {
            volume_id: self.id.clone(),
            volume_path: self.target.clone(),
            ..Default::default()
        };
        driver.node().node_get_volume_stats(request).await.map(tonic::Response::into_inner)
    }

    pub async fn mount(&self, driver: &Driver) {
        self.stage(driver).await.unwrap();
        self.publish(driver, false).await.unwrap();
    }

    pub async fn unmount(&self, driver: &Driver) {
        self.unpublish(driver).await.unwrap();
        self.unstage(driver).await.unwrap();
    }

    pub async fn discard(&self, driver: &Driver) {
        self.unmount(driver).await;
        self.delete(driver).await.unwrap();
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.target)
    }

    pub fn is_block(&self) -> bool {
        matches!(self.capability.access_type, Some(AccessType::Block(_)))
    }

    fn canary_path(&self) -> String {
        if self.is_block() { self.target.clone() } else { self.file("canary") }
    }

    /// A megabyte that depends on `seed`, in a file or at the start of a block volume.
    pub fn write_canary(&self, seed: u8) -> std::io::Result<()> {
        let mut file = fs::File::options().write(true).create(true).truncate(false).open(self.canary_path())?;
        file.write_all(&canary(seed))?;
        file.sync_all()
    }

    #[track_caller]
    pub fn assert_canary(&self, seed: u8) {
        let mut found = vec![0; 1 << 20];
        std::io::Read::read_exact(&mut fs::File::open(self.canary_path()).unwrap(), &mut found).unwrap();
        assert!(found == canary(seed), "the data in {} is not what was written", self.id);
    }
}

fn canary(seed: u8) -> Vec<u8> {
    (0..=250).map(|byte: u8| byte ^ seed).collect::<Vec<_>>().repeat(4200)[..1 << 20].into()
}
