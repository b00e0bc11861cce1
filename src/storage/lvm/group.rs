//! A volume group, and the operations on its LVs that thick and thin pools share. An LV without this installation's tag
//! is never taken for a volume.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::{OnceCell, RwLock, RwLockWriteGuard};

use super::{
    executor::Lvm,
    report::{Report, Volume},
    report_cache::ReportCache,
    shell::Shell,
    tags, vg_create,
};
use crate::{
    host::{command::Command, device::Device, error::HostError},
    model::{
        capability::Content,
        claim::Tenure,
        config::devices::Devices,
        error::ModelError,
        id::VolumeId,
        label::{Label, Stamp, check_owner},
        record::placement::Storage,
        size::Bytes,
    },
    storage::{
        error::{Result, StorageError},
        pool_status::StoredVolume,
    },
    work::{
        batch::Batch,
        tasks::{blocking, locked},
    },
};

/// Selects an LV that nothing has open, and that has no copy-on-write snapshot.
pub(super) const IS_UNUSED: &str = r#"lv_attr=~"^[^oO]....[^o]""#;

pub struct VolumeGroup {
    pub(super) lvm: Lvm,
    pub(super) name: String,
    pub(super) installation: String,
    /// The configured disks, to create the group from or to add to it.
    devices: std::sync::Mutex<Devices>,
    /// Whether all the configured disks are in the group and in use.
    pub(super) all_disks_added: AtomicBool,
    /// Set after the first read of the group. From then on, a missing group is a fault and is never created.
    seen: OnceCell<()>,
    extents: RwLock<()>,
    shell: Shell,
    reports: ReportCache,
    removals: Batch<String, bool>,
    /// The filesystem volumes that this process has created and not yet formatted: by LV name, the dm
    /// UUID and the nonce.
    unformatted: std::sync::Mutex<HashMap<String, (String, String)>>,
}

impl VolumeGroup {
    pub fn new(lvm: Lvm, name: String, devices: Devices, installation: &str) -> Self {
        Self {
            lvm,
            name,
            installation: installation.into(),
            all_disks_added: AtomicBool::new(devices.is_empty()),
            devices: devices.into(),
            seen: OnceCell::new(),
            extents: RwLock::default(),
            shell: Shell::new(),
            reports: ReportCache::default(),
            removals: Batch::default(),
            unformatted: std::sync::Mutex::default(),
        }
    }

    pub(super) fn devices(&self) -> Devices {
        locked(&self.devices).clone()
    }

    pub(super) fn list_devices(&self, devices: &Devices) {
        locked(&self.devices).clone_from(devices);
        self.all_disks_added.store(devices.is_empty(), Ordering::Relaxed);
    }

    /// Asks LVM for a report.
    pub(super) async fn read(&self) -> Result<Arc<Report>> {
        self.report(false).await
    }

    /// Like `read`, but runs no command if nothing has changed. The report may be wrong about which LVs are in use.
    pub(super) async fn latest(&self) -> Result<Arc<Report>> {
        self.report(true).await
    }

    async fn report(&self, may_reuse: bool) -> Result<Arc<Report>> {
        self.seen.get_or_try_init(|| self.first_read()).await?;
        let report = self.reports.read(&self.lvm, &self.name, may_reuse).await?;
        if report.as_ref().is_some_and(|report| report.missing_disks > 0) && !self.devices().is_empty() {
            // The missing disk's replacement may turn up under the same path.
            self.all_disks_added.store(false, Ordering::Relaxed);
        }
        report.ok_or_else(|| StorageError::PoolUnusable { pool: self.name.clone(), problem: self.how_to_make() })
    }

    pub(super) fn how_to_make(&self) -> String {
        format!(
            "volume group {0} was not found; make it with `vgcreate {0} DISK`, give the pool devices or a deviceSelector, \
             or correct volumeGroup",
            self.name
        )
    }

    pub(super) fn how_to_make_thin_pool(&self, pool: &str) -> String {
        let (path, group) = (self.path(pool), &self.name);
        format!(
            "{path} is not a thin pool; make one with `lvcreate --type thin-pool --size SIZE --name {pool} {group}`"
        )
    }

    async fn first_read(&self) -> Result<()> {
        let Some(report) = self.reports.read(&self.lvm, &self.name, false).await? else {
            return if self.devices().is_empty() {
                Ok(())
            } else {
                vg_create::create(&self.lvm, &self.name, &self.installation, &self.devices()).await
            };
        };
        // An lvm that died with the agent's container may have left a volume suspended.
        for volume in report.volumes.iter().filter(|lv| lv.is_suspended() && self.owns(lv)) {
            match self.lvm.command("lvchange").args(["--refresh", &self.path(&volume.name)]).run().await {
                Ok(_) => tracing::warn!(volume = volume.name, "resumed; it had been left suspended"),
                Err(error) => tracing::error!(volume = volume.name, "it has been left suspended: {error}"),
            }
        }
        Ok(())
    }

    /// Whether Cistern created the group, and so may create a thin pool in it.
    pub(super) fn is_ours(&self, report: &Report) -> bool {
        !self.devices().is_empty() && tags::value(&report.tags, tags::INSTALLATION) == Some(&self.installation)
    }

    /// Keeps everything else from taking free extents, for steps that count on certain extents being free.
    pub(super) async fn lock_extents(&self) -> RwLockWriteGuard<'_, ()> {
        self.extents.write().await
    }

    pub(super) fn path(&self, name: impl Display) -> String {
        format!("{}/{name}", self.name)
    }

    pub(super) fn owns(&self, lv: &Volume) -> bool {
        tags::value(&lv.tags, tags::INSTALLATION) == Some(&self.installation)
    }

    /// The LV called `name`, if there is one. Fails if it is not this installation's.
    pub(super) fn ours<'a>(&self, report: &'a Report, name: impl Display) -> Result<Option<&'a Volume>> {
        let Some(volume) = report.volume(&name.to_string()) else { return Ok(None) };
        let what = format!("logical volume {}", self.path(&name));
        if let Some(version) = tags::newer_version(&volume.tags).filter(|_| !self.owns(volume)) {
            return Err(StorageError::BadLabel { volume: name.to_string(), cause: HostError::Newer { what, version } });
        }
        check_owner(&what, tags::value(&volume.tags, tags::INSTALLATION), &self.installation)?;
        Ok(Some(volume))
    }

    /// The volume's LV, unless the volume has been deleted and the LV only waits to be wiped.
    fn undeleted<'a>(&self, report: &'a Report, id: &VolumeId) -> Result<Option<&'a Volume>> {
        Ok(self.ours(report, id)?.filter(|lv| !tags::is_deleted(&lv.tags)))
    }

    pub(super) fn existing<'a>(&self, report: &'a Report, id: &VolumeId) -> Result<&'a Volume> {
        self.undeleted(report, id)?.ok_or_else(|| ModelError::NoSuchVolume(self.path(id)).into())
    }

    pub(super) fn stored(&self, report: &Report, id: Option<&VolumeId>) -> Result<Option<StoredVolume>> {
        let volume = id.map(|id| self.undeleted(report, id)).transpose()?.flatten();
        Ok(volume.map(|lv| tags::stored(lv.size, &lv.tags)))
    }

    pub(super) async fn set_tenure(&self, id: &VolumeId, tenure: Tenure) -> Result<()> {
        self.existing(&*self.read().await?, id)?;
        let changes = tags::of_tenure(tenure).map(|(tag, set)| [if set { "--addtag" } else { "--deltag" }, tag]);
        self.lvm.command("lvchange").args(changes.concat()).arg(self.path(id)).run().await?;
        Ok(())
    }

    pub(super) async fn stamp(&self, id: &VolumeId, stamp: &Stamp) -> Result<()> {
        locked(&self.unformatted).remove(&id.to_string());

        // A first mount only adds a flag, and should not wait for a report.
        let old = if stamp.cluster.is_some() || stamp.reopened_at.is_some() {
            self.existing(&*self.read().await?, id)?.tags.clone()
        } else {
            String::new()
        };
        self.retag(&id.to_string(), tags::to_set(&old, &tags::of_stamp(stamp))).await
    }

    /// Runs `lvchange` with `args`, and fails unless that has changed the LV.
    pub(super) async fn retag(&self, name: &str, mut args: Vec<String>) -> Result<()> {
        let path = self.path(name);
        args.push(path.clone());
        self.lvm.hide_tenants_disks().await?;
        self.shell.run(&self.lvm, "lvchange", &args, &[format!("Logical volume {path} changed.")]).await
    }

    /// The arguments that limit a command to this installation's LVs for which `condition` holds. LVM checks both under
    /// the group's lock, so no report has to come first.
    pub(super) fn only_if(&self, condition: &str) -> Vec<String> {
        vec!["--select".into(), format!("lv_tags={{\"{}\"}} && {condition}", tags::installation(&self.installation))]
    }

    /// Removes this installation's LV without reading the group, by one command for all that are to go at this time.
    /// After `false`, only a report tells what has become of the LV.
    pub(super) async fn remove_directly(&self, name: &str) -> bool {
        self.forget(name);
        let remove = |names: Vec<String>| async move {
            let paths = names.iter().map(|name| self.path(name));
            let args: Vec<String> = self.only_if(IS_UNUSED).into_iter().chain(["--yes".into()]).chain(paths).collect();
            let success: Vec<String> = names.iter().map(|name| format!("\"{name}\" successfully removed")).collect();
            self.lvm.hide_tenants_disks().await?;
            Ok::<_, StorageError>(self.shell.run(&self.lvm, "lvremove", &args, &success).await.is_ok())
        };
        self.removals.join(name.into(), remove).await.unwrap_or(false)
    }

    pub(super) fn forget(&self, name: &str) {
        locked(&self.unformatted).remove(name);
    }

    pub(super) async fn set_unfinished(&self, id: &VolumeId, unfinished: bool) -> Result<()> {
        let changes: &[&str] = if unfinished { &["--deltag", tags::USED, "--addtag"] } else { &["--deltag"] };
        self.lvm.command("lvchange").args(changes).args([tags::UNFINISHED, &self.path(id)]).run().await?;
        Ok(())
    }

    pub(super) fn missing_disk(&self, report: &Report) -> Option<String> {
        let problem = || {
            format!(
                "volume group {} is missing a disk; bring it back, or add a new one to the pool's devices",
                self.name
            )
        };
        (report.missing_disks > 0).then(problem)
    }

    pub(super) fn lvcreate(&self, label: &Label) -> Command {
        self.lvm.command("lvcreate").args(name_and_tags(label))
    }

    /// Creates a labelled LV. `place` has the arguments that say where it goes, and how large it is.
    pub(super) async fn allocate(&self, label: &Label, place: Vec<String>) -> Result<()> {
        let (name, args) = (label.id().to_string(), name_and_tags(label).chain(place).collect::<Vec<_>>());
        {
            // Any free extents will do, so new LVs need not wait for each other.
            let _extents = self.extents.read().await;
            self.lvm.hide_tenants_disks().await?;
            self.shell.lvcreate(&self.lvm, &name, &args).await?;
        }
        let is_raw = matches!(label.storage, Storage::Local { content: Content::Block, .. });
        if !is_raw
            && label.identity.source.is_none()
            && let Ok(Some((uuid, _))) = self.uuid_and_size(&name).await
        {
            locked(&self.unformatted).insert(name, (uuid, label.nonce.clone()));
        }
        Ok(())
    }

    /// Looks up one volume. An LV that this process has just created, and that still has its UUID,
    /// needs no LVM command.
    pub(super) async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
        let unformatted = locked(&self.unformatted).remove(&id.to_string());
        if let Some((made, nonce)) = unformatted
            && let Some((uuid, size)) = self.uuid_and_size(&id.to_string()).await?
            && uuid == made
        {
            return Ok(Some(StoredVolume { size, nonce, ..StoredVolume::default() }));
        }
        self.stored(&*self.latest().await?, Some(id))
    }

    async fn uuid_and_size(&self, name: &str) -> Result<Option<(String, Bytes)>> {
        let Some(device) = self.device(name).await? else { return Ok(None) };
        blocking(move || Ok(device.mapper_uuid().zip(device.size().ok().map(Bytes)))).await
    }

    async fn device(&self, name: &str) -> Result<Option<Device>> {
        let (group, name) = (self.name.clone(), name.to_owned());
        Ok(blocking(move || Device::of_logical_volume(&group, &name)).await?)
    }

    pub(super) fn lvcreate_temporary(&self, name: &str) -> Command {
        self.lvm.command("lvcreate").args(["--name", name, "--addtag", &tags::installation(&self.installation)])
    }

    pub(super) fn lvextend(&self, id: &VolumeId, size: Bytes) -> Command {
        self.lvm.command("lvextend").args(["--size", &exactly(size), &self.path(id)])
    }

    pub(super) async fn lvremove(&self, name: impl Display) -> Result<()> {
        locked(&self.unformatted).remove(&name.to_string());
        self.lvm.command("lvremove").args(["--yes", &self.path(name)]).run().await?;
        Ok(())
    }

    pub(super) async fn remove_if_there(&self, report: &Report, name: &str) -> Result<bool> {
        let exists = self.ours(report, name)?.is_some();
        if exists {
            self.lvremove(name).await?;
        }
        Ok(exists)
    }

    pub(super) async fn activate(&self, name: &str) -> Result<()> {
        let activate = ["--yes", "--activate", "y", "--ignoreactivationskip", &self.path(name)];
        self.lvm.command("lvchange").args(activate).run().await?;
        self.reports.outdate();
        Ok(())
    }

    pub(super) async fn attach(&self, name: impl Display) -> Result<Device> {
        let name = name.to_string();
        if let Some(device) = self.device(&name).await? {
            return Ok(device);
        }
        let path = self.path(&name);
        self.ours(&*self.read().await?, &name)?.ok_or_else(|| ModelError::NoSuchVolume(path.clone()))?;
        self.activate(&name).await?;
        let problem = || format!("{path} did not activate; check volume_list in the host's lvm.conf");
        self.device(&name).await?.ok_or_else(|| ModelError::wrong_use(&name, problem()).into())
    }
}

fn name_and_tags(label: &Label) -> impl Iterator<Item = String> {
    let tags = tags::encode(label).into_iter().flat_map(|tag| ["--addtag".into(), tag]);
    ["--name".into(), label.id().to_string()].into_iter().chain(tags)
}

/// A size as LVM's options take it.
pub(super) fn exactly(size: Bytes) -> String {
    format!("{}b", size.0)
}
