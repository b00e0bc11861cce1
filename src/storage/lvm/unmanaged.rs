//! The LVs in a pool that Cistern did not create, and how one is imported.

use super::{
    group::VolumeGroup,
    report::{Report, Volume},
    tags,
};
use crate::{
    host::device::Device,
    model::{error::ModelError, id::VolumeId, label::Label, size::Bytes},
    storage::error::Result,
    work::tasks::blocking,
};

pub struct UnmanagedLvs<'a> {
    pub(super) group: &'a VolumeGroup,
    /// The thin pool's name; empty for a thick pool.
    pub(super) thin_pool: &'a str,
}

pub struct UnmanagedLv {
    pub size: Bytes,
    pub is_open: bool,
}

impl UnmanagedLvs<'_> {
    pub async fn find(&self, name: &str) -> Result<Option<UnmanagedLv>> {
        Ok(self
            .within(&*self.group.read().await?, name)?
            .map(|lv| UnmanagedLv { size: lv.size, is_open: lv.is_open() }))
    }

    /// Activates the LV, which changes nothing on its disks.
    pub async fn attach(&self, name: &str) -> Result<Device> {
        let path = self.group.path(name);
        self.find(name).await?.ok_or_else(|| ModelError::NoSuchVolume(path.clone()))?;
        self.group.activate(name).await?;
        let (group, volume) = (self.group.name.clone(), name.to_owned());
        let device = blocking(move || Device::in_group(&group, &volume)).await?;
        device.ok_or_else(|| ModelError::wrong_use(path, "it did not activate").into())
    }

    /// Tags the LV and renames it to the volume's id. The LV is Cistern's from the rename on; until
    /// then the tags count for nothing.
    pub async fn take_over(&self, name: &str, label: &Label) -> Result<()> {
        let (report, path, new) = (self.group.read().await?, self.group.path(name), tags::encode(label));
        let volume = self.within(&report, name)?.ok_or_else(|| ModelError::NoSuchVolume(path.clone()))?;
        let stale = volume.tags.split(',').filter(|tag| tags::is_cisterns(tag) && !new.iter().any(|kept| kept == tag));
        let changes = stale.flat_map(|tag| ["--deltag", tag]).chain(new.iter().flat_map(|tag| ["--addtag", tag]));
        self.group.lvm.command("lvchange").args(changes).arg(&path).run().await?;
        self.group.lvm.command("lvrename").args([&self.group.name, name, &label.id().to_string()]).run().await?;
        Ok(())
    }

    fn within<'a>(&self, report: &'a Report, name: &str) -> Result<Option<&'a Volume>> {
        let Some(volume) = report.volume(name).filter(|lv| lv.pool == self.thin_pool && lv.holds_data()) else {
            return Ok(None);
        };
        // A temporary LV's name is an id with a word after it.
        if [name, name.rsplit_once('-').unwrap_or_default().0].into_iter().any(|name| VolumeId::parse(name).is_some()) {
            return Err(ModelError::not_ours(
                self.group.path(name),
                "a Cistern owns it already; see `cistern recover`",
            )
            .into());
        }
        Ok(Some(volume))
    }
}
