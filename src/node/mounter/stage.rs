//! Staging: a volume's one real mount on this node, which the mounts of its pods are bound to.

use std::{path::Path, sync::Arc};

use super::{
    expand::expand_locked,
    first_use::note_directory_use,
    ledger::{Entry, Ledger, Role},
    local::LocalMounter,
    nfs::NfsMounter,
    probes::Probes,
    request::Stage,
    stageable::{limit_to_grant, record_to_stage},
    standing::{Sighting, Standing, check_options, check_source},
    stats::measure,
    unmount::Unmounter,
    volume_mounts::{Occupant, VolumeMounts, with_mounts},
};
use crate::{
    host::{
        device::Device,
        mount_table::{self, Mount},
        propagation,
    },
    model::{
        capability::Access, error::ModelError, mount_key::MountKey, record::placement::Storage, share, size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    storage::stack::layer::is_abandoned,
    work::tasks::{blocking, blocking_with},
};

pub struct Stager {
    pub(super) cx: Arc<NodeContext>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) probes: Arc<Probes>,
    pub(super) local: LocalMounter,
    pub(super) nfs: NfsMounter,
    pub(super) unmounter: Arc<Unmounter>,
}

impl Stager {
    /// NodeStageVolume. `caller` is kubelet's process id, if it is known.
    pub async fn stage(self: &Arc<Self>, mut request: Stage, caller: Option<i32>) -> Result<()> {
        let (path, store) = (request.path.clone(), &*self.cx.store);
        blocking(move || propagation::check(&path, caller)).await?;
        limit_to_grant(store, &mut request).await?;
        // A transfer holds the volume's lock for long, and the record's refusal says more than "busy".
        if let Some(seen) = request.volume.own_id().and_then(|id| store.cache().get(id.key()))
            && seen.intake().is_some()
        {
            record_to_stage(store, seen.id()).await?;
        }
        let (stager, own, secret) = (self.clone(), request.volume.own_id().cloned(), request.secret.clone());
        if !self.is_device_in_use(&request).await? {
            self.cx.exclusively(request.volume.to_string(), async move { stager.stage_locked(request).await }).await?;
        }
        if let Some(id) = own {
            self.local.unlocker.follow_while_open(&id, &secret).await;
        }
        Ok(())
    }

    /// Whether this is a block volume that is staged this way, and that a pod has. kubelet stages such a volume again
    /// before each republish, and after an error removes the files that it needs to unstage it.
    async fn is_device_in_use(&self, request: &Stage) -> Result<bool> {
        if request.capability.access != Access::Block {
            return Ok(false);
        }
        let (ledger, volume, path) = (self.ledger.clone(), request.volume.clone(), request.path.clone());
        with_mounts(&self.ledger, &request.volume, move |mounts| {
            let noted = ledger.at(&mount_table::resolve(&path)?);
            let noted = noted.filter(|noted| noted.volume == volume && noted.role == Role::BlockStaging);
            let Some(noted) = noted.filter(|_| !mounts.live(Role::Target).is_empty()) else { return Ok(false) };
            Ok(noted.staged_stack()?.is_some())
        })
        .await
    }

    async fn stage_locked(self: &Arc<Self>, request: Stage) -> Result<()> {
        let (entry, mounted) = self.plan(&request).await?;
        if let Some(seen) = mounted {
            return self.make_sound(&request, &entry, seen).await.map(drop);
        }
        let repeated = self
            .ledger
            .at(&entry.path)
            .is_some_and(|noted| noted.is_mount_of(&entry) && noted.role == Role::BlockStaging);
        let outcome = async {
            self.mount(&request, &entry).await?;
            self.fit(&request).await
        }
        .await;
        // After a final error kubelet sends no NodeUnstageVolume, so nothing may be left for that call.
        if let Err(error) = &outcome
            && !repeated
            && let Err(rollback) = self.unmounter.unstage_locked(entry.volume, entry.path).await
        {
            return Err(ModelError::Waiting(format!("a failed staging to be undone ({error}; then {rollback})")).into());
        }
        outcome
    }

    /// Returns the ledger entry that the staging gets, and its mount if the volume is already mounted that way.
    async fn plan(self: &Arc<Self>, request: &Stage) -> Result<(Entry, Option<Sighting>)> {
        let (volume, path, options) = (request.volume.clone(), request.path.clone(), request.capability.options());
        let role = if request.capability.access == Access::Block { Role::BlockStaging } else { Role::Staging };
        blocking_with(self, move |this| {
            let entry = Entry::new(mount_table::resolve(&path)?, &volume, role, &options);
            let mounts = VolumeMounts::read(&volume, &this.ledger)?;
            if mounts.has(&entry, options.read_only())? {
                let seen = this.sight(&mounts, &volume, &entry.path)?;
                return Ok((entry, Some(seen)));
            }
            match mounts.live(Role::Staging).first() {
                Some(other) => Err(ModelError::in_use(&volume, format!("it is staged at {}", other.display())).into()),
                None => Ok((entry, None)),
            }
        })
        .await
    }

    async fn mount(&self, request: &Stage, entry: &Entry) -> Result<()> {
        let (Stage { volume, capability, attributes, .. }, store) = (request, &*self.cx.store);
        let (unsupported, options) = (|error| ModelError::wrong_use(volume, error), capability.options());
        let record = match volume {
            MountKey::Own(id) => {
                let record = record_to_stage(store, id).await?;
                record.check(capability).map_err(unsupported)?;
                if let Storage::Local { content, .. } = record.placement.storage {
                    return self.local.stage(&record, content, entry, request).await;
                }
                record
            }
            MountKey::ShareClient(id) => {
                capability.through_server().map_err(unsupported)?;
                record_to_stage(store, id).await?
            }
            MountKey::Granted { volume, .. } => record_to_stage(store, volume).await?,
            MountKey::Static(handle) => {
                let attributes = attributes.as_ref().ok_or_else(|| ModelError::NoSuchVolume(handle.clone()))?;
                capability.check_nfs().map_err(unsupported)?;
                if let Some((name, address)) = share::declared_server(handle, &attributes.server, &options) {
                    return self.nfs.stage_share(name, name, address, entry, &options).await;
                }
                let (source, noted) =
                    (attributes.source(), Entry { source: Some(attributes.source()), ..entry.clone() });
                return self.nfs.stage(&source, &noted, &options, attributes.mode).await;
            }
        };
        match &record.placement.storage {
            Storage::Local { .. } => self.nfs.stage_claimed_share(&record, entry, options).await,
            Storage::Nfs(directory) => {
                self.nfs.stage(&directory.source(), entry, &options, None).await?;
                note_directory_use(&self.cx.exports, &record, directory).await
            }
        }
    }

    /// Grows the filesystem to its device. A copy can be larger than its source, and a volume can grow while nothing
    /// has it mounted.
    async fn fit(&self, Stage { volume, path, capability, .. }: &Stage) -> Result<()> {
        if capability.access == Access::Block || capability.options().read_only() {
            return Ok(());
        }
        let Err(error) = expand_locked(&self.cx.marks, &self.ledger, volume, path.clone(), Bytes(0)).await else {
            return Ok(());
        };
        // A filesystem with errors cannot grow, and its data must stay in reach. NodeExpandVolume says why.
        match volume.own_id() {
            Some(id) if self.cx.marks.read(id).await?.is_some_and(|mark| mark.fitted.is_some()) => {
                tracing::warn!(volume = volume.to_string(), "it keeps its old size: {error}");
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// Looks at a staging path. Blocks.
    pub(super) fn sight(&self, mounts: &VolumeMounts, volume: &MountKey, staging: &Path) -> Result<Sighting> {
        let mount = match mounts.at(staging) {
            Occupant::ThisVolume(mount) => mount.clone(),
            Occupant::Nothing if self.ledger.at(staging).is_some_and(|noted| noted.volume == *volume) => {
                return Ok(Sighting::Gone);
            }
            _ => return Ok(Sighting::NotStaged),
        };
        if Device::of(&mount).is_some_and(|device| is_abandoned(&device)) {
            return Ok(Sighting::Abandoned);
        }
        let outgrown = match volume.own_id().zip(Device::of(&mount)).filter(|_| !mount.is_read_only()) {
            Some((id, device)) => self.cx.marks.fitted(id)? != Some(Bytes(device.size()?)),
            None => false,
        };
        Ok(Sighting::Mounted { mount, outgrown })
    }

    /// Grows or remounts a staging that needs it. `wanted` is the entry that `request` would get if it were staged
    /// now. Returns the mount, if it is still as it was seen.
    pub(super) async fn make_sound(&self, request: &Stage, wanted: &Entry, seen: Sighting) -> Result<Option<Mount>> {
        let (volume, noted) = (&wanted.volume, self.ledger.at(&wanted.path));
        if let Some(noted) = noted.as_ref().filter(|noted| noted.volume == *volume) {
            check_source(noted, request.attributes.as_ref())?;
            check_options(noted, wanted, &request.capability.options())?;
        }
        let probe_failure = match seen.mount_to_probe() {
            Some(mount) => self.probes.run(mount.clone(), measure).await.err(),
            None => None,
        };
        let needs_remount = |why| NodeError::NeedsRemount { volume: volume.to_string(), why };
        match seen.standing(probe_failure)? {
            Standing::NotStaged => {
                Err(NodeError::NotStaged { volume: volume.to_string(), path: wanted.path.display().to_string() })
            }
            Standing::Sound(mount) => Ok(Some(mount)),
            Standing::NeedsResize => self.fit(request).await.map(|()| None),
            // Only the options that the volume was staged with may mount it again.
            Standing::NeedsRemount(why) if noted.is_none_or(|noted| !noted.is_mount_of(wanted)) => {
                Err(needs_remount(why))
            }
            Standing::NeedsRemount(why) => {
                match self.unmounter.unmount_staging_everywhere(volume, wanted.path.clone()).await {
                    Err(NodeError::Model(ModelError::InUse { .. })) => return Err(needs_remount(why)),
                    unmounted => unmounted?,
                }
                tracing::warn!(volume = volume.to_string(), "mounting it afresh, since {why}");
                self.mount(request, wanted).await?;
                self.unmounter.health.set_condition(volume, None);
                self.fit(request).await.map(|()| None)
            }
        }
    }
}
