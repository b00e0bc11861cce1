//! Publishing: binds a staged volume to a pod's path.

use std::{io, path::Path, sync::Arc};

use super::{
    Publish,
    actual::Actual,
    ledger::{Entry, Role},
    points,
};
use crate::{
    host::{
        device::Device,
        dir::Dir,
        loop_device, mount,
        mount_table::{self, Mount},
        ownership,
    },
    model::{
        capability::{Access, Sharing},
        error::{Error, IoContext, Result},
        id::VolumeId,
    },
    node::Node,
};

/// What is left to do once the checks have passed.
enum Step {
    Done,
    BindDevice(Device, Entry),
}

impl Node {
    pub async fn publish(self: &Arc<Self>, request: Publish) -> Result<()> {
        self.exclusively(request.volume.clone(), |node| async move {
            let read_only = request.capability.options().read_only();
            let Step::BindDevice(device, entry) = node.on_host(move |node| node.check_and_publish(&request)).await?
            else {
                return Ok(());
            };
            let device = if read_only { loop_device::read_only_view(&device).await? } else { device };
            node.on_host(move |node| {
                node.bind_noted(entry, |target| {
                    points::create_file(target).and_then(|()| mount::bind(&device.path(), target))
                })
            })
            .await
        })
        .await
    }

    fn check_and_publish(&self, request: &Publish) -> Result<Step> {
        let Publish { volume, capability, .. } = request;
        let (staging, options) = (mount_table::resolve(&request.staging)?, capability.options());
        let path = mount_table::resolve(&request.target)?;
        if path.starts_with(&staging) {
            return Err(Error::invalid("target_path", "it must lie outside the staging path"));
        }
        let entry = Entry { path, volume: volume.clone(), role: Role::Target, options: options.fingerprint() };
        let actual = Actual::read(volume, &self.ledger)?;
        if actual.has(&entry, options.read_only())? {
            return Ok(Step::Done);
        }
        if let (Sharing::OneTarget, Some(other)) = (capability.sharing, actual.live(Role::Target).first()) {
            return Err(Error::in_use(
                volume,
                format!("its access mode allows one target, and it is at {}", other.display()),
            ));
        }

        let not_staged = || Error::NotStaged { volume: volume.clone(), path: staging.display().to_string() };
        let Access::Mount { group, .. } = capability.access else {
            let noted =
                self.ledger.at(&staging).filter(|noted| noted.volume == *volume && noted.role == Role::BlockStaging);
            let id = noted.and_then(|_| VolumeId::parse(volume)).ok_or_else(not_staged)?;
            return Ok(Step::BindDevice(Device::find(&id)?.ok_or_else(not_staged)?, entry));
        };
        let staged = actual.mount_at(&staging).ok_or_else(not_staged)?;
        if staged.is_read_only() && !options.read_only() {
            return Err(Error::wrong_use(volume, "it is staged read-only, so it cannot be published for writing"));
        }
        if let Some(group) = group.filter(|_| !options.read_only()) {
            grant_group(staged, group).doing(format_args!("give group {group} access to the volume"))?;
        }
        self.bind_noted(entry, |target| {
            points::create_directory(target)?;
            mount::bind_with(staged, target, &options, &self.scratch.point_for(volume))
        })?;
        Ok(Step::Done)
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

/// Others may share an NFS tree, so there only the root changes, and only if the server lets it.
fn grant_group(staged: &Mount, group: u32) -> io::Result<()> {
    let root = Dir::open(&staged.point)?;
    if !staged.is_nfs() {
        return ownership::grant_tree(&root, group);
    }
    match ownership::grant(root.file(), group) {
        Err(error) if ownership::is_refusal(&error) => {
            tracing::warn!(export = %staged.source.display(), "the server does not let fsGroup be applied: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}
