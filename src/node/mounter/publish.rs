//! Publishing: binds a staged volume to a pod's path.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    fs_group::apply_fs_group,
    ledger::{Entry, Ledger, Role},
    points::{self, Scratch},
    probes::Probes,
    request::{Publish, Stage},
    stage::Stager,
    stageable::limit_to_grant,
    standing::Sighting,
    unmount::Unmounter,
    volume_mounts::{Occupant, VolumeMounts},
};
use crate::{
    host::{
        mount,
        mount_table::{self, Mount},
        propagation,
    },
    model::{
        capability::{Access, Sharing},
        error::ModelError,
        mount_key::MountKey,
        mount_options::MountOptions,
        passphrase::Secret,
    },
    node::{
        context::NodeContext,
        encryption::Unlocker,
        error::{NodeError, Result},
    },
    storage::stack::{DeviceStack, layer::is_abandoned},
    work::tasks::{blocking, blocking_with},
};

/// A publish that has passed its checks and is not in place yet.
struct Plan {
    staging: PathBuf,
    entry: Entry,
    options: MountOptions,
    seen: Sighting,
}

pub struct Publisher {
    pub(super) cx: Arc<NodeContext>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) probes: Arc<Probes>,
    pub(super) scratch: Scratch,
    pub(super) stager: Arc<Stager>,
    pub(super) unmounter: Arc<Unmounter>,
    pub(super) unlocker: Arc<Unlocker>,
}

impl Publisher {
    /// NodePublishVolume. `caller` is kubelet's process id, if it is known.
    pub async fn publish(self: &Arc<Self>, mut request: Publish, caller: Option<i32>) -> Result<()> {
        let target = request.target.clone();
        blocking(move || propagation::check_again(&target, caller)).await?;
        limit_to_grant(&*self.cx.store, &mut request.staged).await?;
        let (volume, secret, this) = (request.staged.volume.clone(), request.staged.secret.clone(), self.clone());
        self.cx.exclusively(volume.to_string(), async move { this.publish_locked(Arc::new(request)).await }).await?;
        self.follow_secret(&volume, &secret).await;
        Ok(())
    }

    /// Whether the volume is at `target` already, with whatever options. Takes no lock and reads no record.
    pub async fn is_published(&self, volume: &MountKey, target: &Path) -> Result<bool> {
        let (volume, target) = (volume.clone(), target.to_owned());
        blocking_with(&self.ledger, move |ledger| {
            let target = mount_table::resolve(&target)?;
            Ok(match VolumeMounts::read_at(&volume, ledger, &target, None)?.at(&target) {
                Occupant::ThisVolume(_) => true,
                // The pod itself may have mounted something on top.
                Occupant::Foreign(_) => ledger.at(&target).is_some_and(|noted| noted.volume == volume),
                Occupant::Nothing | Occupant::AnotherVolume => false,
            })
        })
        .await
    }

    /// Rotates the passphrase of an encrypted volume, if the node-publish Secret asks for that.
    pub async fn follow_secret(&self, volume: &MountKey, secret: &Secret) {
        if let Some(id) = volume.own_id() {
            self.unlocker.follow_while_open(id, secret).await;
        }
    }

    async fn publish_locked(self: &Arc<Self>, request: Arc<Publish>) -> Result<()> {
        let checked = request.clone();
        let Some(plan) = blocking_with(self, move |this| this.plan_publishing(&checked)).await? else { return Ok(()) };
        match request.staged.capability.access {
            Access::Block => self.publish_device(plan).await,
            Access::Mount { group, .. } => self.publish_filesystem(&request.staged, plan, group).await,
        }
    }

    /// Checks the request. `None` if the volume is published that way already. Blocks.
    fn plan_publishing(&self, request: &Publish) -> Result<Option<Plan>> {
        let Stage { volume, capability, path, .. } = &request.staged;
        let (staging, options) = (mount_table::resolve(path)?, capability.options().read_only_if(request.read_only));
        let entry = Entry::new(mount_table::resolve(&request.target)?, volume, Role::Target, &options);
        if entry.path.starts_with(&staging) {
            return Err(ModelError::invalid("target_path", "it must lie outside the staging path").into());
        }
        let mounts = if capability.sharing == Sharing::OneTarget {
            VolumeMounts::read(volume, &self.ledger)?
        } else {
            VolumeMounts::read_at(volume, &self.ledger, &staging, Some(&entry.path))?
        };
        if mounts.has(&entry, options.read_only())? {
            return Ok(None);
        }
        // The volume may have been staged before its mirror was promoted, or its revert began.
        if let Some(record) = volume.own_id().and_then(|id| self.cx.store.cache().find(id)) {
            record.check_not_replaced()?;
            if record.is_reverting() {
                record.check_whole()?;
            }
        }
        if capability.sharing == Sharing::OneTarget
            && let Some(other) = mounts.holders(&staging).first()
        {
            let by = format!("its access mode allows one target, and it is at {}", other.display());
            return Err(ModelError::in_use(volume, by).into());
        }
        let seen = self.stager.sight(&mounts, volume, &staging)?;
        Ok(Some(Plan { staging, entry, options, seen }))
    }

    async fn publish_device(self: &Arc<Self>, Plan { staging, entry, options, .. }: Plan) -> Result<()> {
        let volume = entry.volume.clone();
        let stack = blocking_with(self, move |this| {
            let stack = match (this.ledger.at(&staging), volume.own_id()) {
                (Some(noted), _) if noted.volume == volume && noted.role == Role::BlockStaging => {
                    noted.staged_stack()?
                }
                (None, Some(id))
                    if VolumeMounts::read(&volume, &this.ledger)?.anywhere().is_some_and(Mount::is_device_node) =>
                {
                    DeviceStack::find(id)?
                }
                _ => None,
            };
            stack
                .filter(|stack| !is_abandoned(stack.top()))
                .ok_or_else(|| NodeError::NotStaged { volume: volume.to_string(), path: staging.display().to_string() })
        });
        let stack = stack.await?;
        let stack = if options.read_only() { stack.read_only().await? } else { stack };
        blocking_with(self, move |this| {
            this.bind_noted(entry, |target| {
                points::create_file(target)?;
                Ok(mount::bind(&stack.top().path(), target)?)
            })
        })
        .await
    }

    async fn publish_filesystem(self: &Arc<Self>, request: &Stage, plan: Plan, group: Option<u32>) -> Result<()> {
        let (Plan { staging, entry, options, seen }, volume) = (plan, request.volume.clone());
        let wanted = Entry::new(staging.clone(), &volume, Role::Staging, &request.capability.options());
        let look_again = move |this: &Self| {
            let staged = VolumeMounts::read(&volume, &this.ledger)?.mount_at(&staging).cloned();
            staged
                .ok_or_else(|| NodeError::NotStaged { volume: volume.to_string(), path: staging.display().to_string() })
        };
        let staged = match self.stager.make_sound(request, &wanted, seen).await? {
            Some(unchanged) => unchanged,
            None => blocking_with(self, look_again).await?,
        };
        if staged.is_read_only() && !options.read_only() {
            let problem = "it is staged read-only, so it cannot be published for writing";
            return Err(ModelError::wrong_use(&entry.volume, problem).into());
        }
        if let Some(group) = group.filter(|_| !options.read_only()) {
            apply_fs_group(&*self.cx.store, &self.probes, request, staged.clone(), group).await?;
        }
        blocking_with(self, move |this| {
            let scratch = this.scratch.point_for(&entry.volume);
            this.bind_noted(entry, |target| {
                points::create_directory(target)?;
                Ok(mount::bind_with(&staged, target, &options.iter().collect::<Vec<_>>(), &scratch)?)
            })
        })
        .await
    }

    /// Writes the ledger entry and then runs `bind`. Undoes both if `bind` fails. Blocks.
    fn bind_noted(&self, entry: Entry, bind: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (volume, target) = (entry.volume.clone(), entry.path.clone());
        self.ledger.record(entry)?;
        bind(&target).inspect_err(|_| {
            if let Err(error) = self.unmounter.unpublish_locked(&volume, &target) {
                tracing::warn!(volume = volume.to_string(), "cannot undo a failed publish: {error}");
            }
        })
    }
}
