//! Publishing: binds a staged volume to a pod's path.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Publish, Stage,
    actual::Actual,
    ledger::{Entry, Role},
    points,
    standing::Sighting,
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
        id::VolumeId,
        mount_options::MountOptions,
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    storage::stack::DeviceStack,
    work::tasks::blocking,
};

/// A publish that has passed its checks and is not in place yet.
struct Plan {
    staging: PathBuf,
    entry: Entry,
    options: MountOptions,
    seen: Sighting,
}

impl Node {
    pub async fn publish(self: &Arc<Self>, mut request: Publish, caller: Option<i32>) -> Result<()> {
        let target = request.target.clone();
        blocking(move || propagation::check(&target, caller)).await?;
        self.hold_to_grant(&mut request.staged).await?;
        let request = Arc::new(request);
        self.exclusively(request.staged.volume.clone(), |node| async move {
            let checked = request.clone();
            match (node.on_host(move |node| node.plan_publishing(&checked)).await?, &request.staged.capability.access) {
                (None, _) => Ok(()),
                (Some(plan), Access::Block) => node.publish_device(plan).await,
                (Some(plan), Access::Mount { group, .. }) => {
                    node.publish_filesystem(&request.staged, plan, *group).await
                }
            }
        })
        .await
    }

    fn plan_publishing(&self, request: &Publish) -> Result<Option<Plan>> {
        let Stage { volume, capability, path, .. } = &request.staged;
        let (staging, options) = (mount_table::resolve(path)?, capability.options().read_only_if(request.read_only));
        let entry = Entry::new(mount_table::resolve(&request.target)?, volume, Role::Target, &options);
        if entry.path.starts_with(&staging) {
            return Err(ModelError::invalid("target_path", "it must lie outside the staging path").into());
        }
        let actual = Actual::read(volume, &self.ledger)?;
        if actual.has(&entry, options.read_only())? {
            return Ok(None);
        }
        // The volume may have been staged before its mirror was promoted.
        if let Some(record) = VolumeId::parse(volume).and_then(|id| self.store.cache().find(&id)) {
            record.check_not_replaced()?;
        }
        if let (Sharing::OneTarget, Some(other)) = (capability.sharing, actual.holders(&staging).first()) {
            return Err(ModelError::in_use(
                volume,
                format!("its access mode allows one target, and it is at {}", other.display()),
            )
            .into());
        }
        let seen = self.sight(&actual, volume, &staging)?;
        Ok(Some(Plan { staging, entry, options, seen }))
    }

    async fn publish_device(self: &Arc<Self>, Plan { staging, entry, options, .. }: Plan) -> Result<()> {
        let volume = entry.volume.clone();
        let stack = self.on_host(move |node| {
            let is_staged = match node.ledger.at(&staging) {
                Some(noted) => noted.volume == volume && noted.role == Role::BlockStaging,
                None => Actual::read(&volume, &node.ledger)?.anywhere().is_some_and(Mount::is_device_node),
            };
            let stack = VolumeId::parse(&volume).filter(|_| is_staged).map(|id| DeviceStack::find(&id)).transpose()?;
            stack.flatten().ok_or_else(|| NodeError::NotStaged { volume, path: staging.display().to_string() })
        });
        let stack = stack.await?;
        let stack = if options.read_only() { stack.read_only().await? } else { stack };
        self.on_host(move |node| {
            node.bind_noted(entry, |target| {
                points::create_file(target)
                    .and_then(|()| mount::bind(&stack.top().path(), target).map_err(NodeError::from))
            })
        })
        .await
    }

    async fn publish_filesystem(self: &Arc<Self>, request: &Stage, plan: Plan, group: Option<u32>) -> Result<()> {
        let (Plan { staging, entry, options, seen }, volume) = (plan, request.volume.clone());
        let wanted = Entry::new(staging.clone(), &volume, Role::Staging, &request.capability.options());
        let look_again = move |node: &Self| {
            let staged = Actual::read(&volume, &node.ledger)?.mount_at(&staging).cloned();
            staged.ok_or_else(|| NodeError::NotStaged { volume, path: staging.display().to_string() })
        };
        let staged = match self.make_sound(request, &wanted, seen).await? {
            Some(unchanged) => unchanged,
            None => self.on_host(look_again).await?,
        };
        if staged.is_read_only() && !options.read_only() {
            return Err(ModelError::wrong_use(
                &entry.volume,
                "it is staged read-only, so it cannot be published for writing",
            )
            .into());
        }
        if let Some(group) = group.filter(|_| !options.read_only()) {
            self.apply_fs_group(request, staged.clone(), group).await?;
        }
        self.on_host(move |node| {
            let scratch = node.scratch.point_for(&entry.volume);
            node.bind_noted(entry, |target| {
                points::create_directory(target).and_then(|()| {
                    mount::bind_with(&staged, target, &options.iter().collect::<Vec<_>>(), &scratch)
                        .map_err(NodeError::from)
                })
            })
        })
        .await
    }

    fn bind_noted(&self, entry: Entry, bind: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (volume, target) = (entry.volume.clone(), entry.path.clone());
        self.ledger.record(entry)?;
        bind(&target).inspect_err(|_| {
            if let Err(error) = self.unpublish_locked(&volume, &target) {
                tracing::warn!(volume, "cannot undo a failed publish: {error}");
            }
        })
    }
}
