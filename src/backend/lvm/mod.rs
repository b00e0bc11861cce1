//! Thick and thin pools in an LVM volume group. A volume is an LV named by its id and labelled by its tags.

mod executor;
mod report;
mod tags;

use async_trait::async_trait;
pub use executor::Lvm;
use report::{Group, Volume};

use super::{Label, Pool, Residue, Stored, Survey, capacity, label::check_owner};
use crate::{
    host::device::Device,
    model::{
        config::PoolConfig,
        error::{Error, Result},
        id::VolumeId,
        node::Space,
        size::Bytes,
    },
    work::blocking,
};

/// Past this share of its data or metadata, a thin pool keeps the rest for the volumes it has.
const THIN_FULL_PERCENT: f64 = 90.0;

pub struct LvmPool {
    pub lvm: Lvm,
    pub config: PoolConfig,
    pub group: String,
    pub thin_pool: Option<String>,
    pub installation: String,
}

#[async_trait]
impl Pool for LvmPool {
    async fn survey(&self, volume: Option<&VolumeId>) -> Result<Survey> {
        let group = Group::read(&self.lvm, &self.group).await?;
        let (available, problem, residue) = match &self.thin_pool {
            None => (group.free.minus(self.config.spare), None, Residue::Anywhere),
            Some(name) => self.thin_space(&group, name)?,
        };
        let missing_disk = (group.missing_disks > 0)
            .then(|| format!("volume group {} is missing a disk; bring it back or repair the group", self.group));
        Ok(Survey {
            identity: group.uuid.clone(),
            space: Space::new(available, group.extent),
            problem: missing_disk.or(problem),
            residue,
            volume: volume.and_then(|id| group.volume(&id.to_string())).map(|lv| self.stored(lv)).transpose()?,
        })
    }

    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()> {
        let size = format!("{}b", size.0);
        let create = self.lvm.command("lvcreate").args(["--name", &label.volume_id.to_string()]);
        let create = match &self.thin_pool {
            // Old signatures go before udev can see them, and assemble an earlier tenant's RAID on the host.
            None => create.args(["--size", &size, "--zero", "y", "--wipesignatures", "y", "--yes"]),
            Some(pool) => create.args(["--virtualsize", &size, "--thinpool", pool, "--wipesignatures", "n"]),
        };
        let tags = tags::encode(label).into_iter().flat_map(|tag| ["--addtag".into(), tag]);
        create.args(tags).arg(&self.group).run().await.map(drop)
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        let find = || {
            let id = id.clone();
            blocking(move || Device::find(&id))
        };
        if let Some(device) = find().await? {
            return Ok(device);
        }
        let path = self.path(id);
        self.survey(Some(id)).await?.volume.ok_or_else(|| Error::NoSuchVolume(path.clone()))?;
        self.lvm.command("lvchange").args(["--activate", "y", "--ignoreactivationskip", &path]).run().await?;
        let problem = || format!("{path} did not activate; check volume_list in the host's lvm.conf");
        find().await?.ok_or_else(|| Error::wrong_use(id, problem()))
    }

    async fn remove(&self, id: &VolumeId) -> Result<bool> {
        let exists = self.survey(Some(id)).await?.volume.is_some();
        if exists {
            self.lvm.command("lvremove").args(["--yes", &self.path(id)]).run().await?;
        }
        Ok(exists)
    }
}

impl LvmPool {
    fn path(&self, id: &VolumeId) -> String {
        format!("{}/{id}", self.group)
    }

    fn stored(&self, lv: &Volume) -> Result<Stored> {
        let tag = |key| tags::value(&lv.tags, key);
        check_owner(
            &format!("logical volume {}/{}", self.group, lv.name),
            tag(tags::INSTALLATION),
            &self.installation,
        )?;
        Ok(Stored { size: lv.size, nonce: tag(tags::NONCE).unwrap_or_default().into() })
    }

    fn thin_space(&self, group: &Group, name: &str) -> Result<(Bytes, Option<String>, Residue)> {
        let path = format!("{}/{name}", self.group);
        let pool = group.volume(name).filter(|lv| lv.is_thin_pool()).ok_or_else(|| Error::PoolUnusable {
            pool: self.config.name.clone(),
            problem: format!(
                "{path} is not a thin pool; make one with `lvcreate --type thin-pool --size SIZE --name {name} {}`",
                self.group
            ),
        })?;
        // Volumes made by others share the pool, so they count too.
        let promised = group.volumes.iter().filter(|lv| lv.pool == name).map(|lv| lv.size).sum();
        let problem = if pool.has_failed() {
            Some(format!("thin pool {path} has failed or is out of space; see `lvs {path}`"))
        } else {
            [("data", pool.data_percent), ("metadata", pool.metadata_percent)]
                .into_iter()
                .find(|(_, percent)| *percent >= THIN_FULL_PERCENT)
                .map(|(part, _)| format!("the {part} of thin pool {path} is over {THIN_FULL_PERCENT}% full; extend it"))
        };
        let residue = if pool.zeroes_new_chunks() { Residue::None } else { Residue::InPartChunks };
        Ok((capacity::unpromised(&self.config, pool.size, promised), problem, residue))
    }
}
