//! Where one volume really is mounted: the kernel's table, read together with the ledger.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::ledger::{Entry, Ledger, Role};
use crate::{
    host::{
        device::Device,
        mount_table::{Mount, MountTable},
    },
    model::{
        error::ModelError,
        id::{Kind, VolumeId},
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    storage::stack::layer::volume_on,
};

pub enum Occupant<'a> {
    Nothing,
    ThisVolume(&'a Mount),
    AnotherVolume,
    Stranger(&'a Mount),
}

/// Its methods block. Paths must have been through `mount_table::resolve`.
pub struct Actual<'a> {
    volume: &'a str,
    ledger: &'a Ledger,
    table: MountTable,
}

impl<'a> Actual<'a> {
    pub fn read(volume: &'a str, ledger: &'a Ledger) -> Result<Self> {
        Ok(Self { volume, ledger, table: MountTable::read()? })
    }

    pub fn at(&self, path: &Path) -> Occupant<'_> {
        let Some(mount) = self.table.at(path) else { return Occupant::Nothing };
        let local = VolumeId::parse(self.volume).is_some_and(|id| id.key().kind == Kind::Local);
        let noted = self.ledger.at(path).map(|entry| entry.volume);
        let owner = if mount.is_nfs() {
            // With no note, the caller's word is all there is.
            noted.or_else(|| (!local).then(|| self.volume.into()))
        } else if mount.root.as_os_str().as_encoded_bytes().ends_with(b"//deleted") {
            // The node of a device that has since gone.
            noted
        } else {
            volume_of(mount)
        };
        match owner {
            Some(owner) if owner == self.volume => Occupant::ThisVolume(mount),
            Some(_) => Occupant::AnotherVolume,
            None => Occupant::Stranger(mount),
        }
    }

    pub fn mount_at(&self, path: &Path) -> Option<&Mount> {
        match self.at(path) {
            Occupant::ThisVolume(mount) => Some(mount),
            _ => None,
        }
    }

    /// Whether `wanted` is in place already. Anything else at its path is an error.
    pub fn has(&self, wanted: &Entry, read_only: bool) -> Result<bool> {
        let difference = match self.at(&wanted.path) {
            Occupant::Nothing => return Ok(false),
            Occupant::ThisVolume(mount) => match self.ledger.at(&wanted.path) {
                Some(noted) if noted == *wanted => return Ok(true),
                Some(noted) if noted.context != wanted.context => return Err(context_mismatch(&noted, wanted)),
                None if mount.is_read_only() == read_only => return self.ledger.record(wanted.clone()).map(|()| true),
                _ => "other mount options".into(),
            },
            Occupant::AnotherVolume => "another volume".into(),
            Occupant::Stranger(mount) => format!("a {} filesystem that is not this volume", mount.fs_type),
        };
        Err(ModelError::Exists { what: format!("a mount at {}", wanted.path.display()), difference }.into())
    }

    /// The paths in that role that have a mount, even if a stranger's lies on top.
    pub fn live(&self, role: Role) -> Vec<PathBuf> {
        let is_live = |entry: &Entry| matches!(self.at(&entry.path), Occupant::ThisVolume(_) | Occupant::Stranger(_));
        let entries = self.ledger.of(self.volume).into_iter();
        entries.filter(|entry| entry.role == role && is_live(entry)).map(|entry| entry.path).collect()
    }

    /// Where pods have the volume that is staged at `staging`. The kernel's word is enough, if the notes are lost.
    pub fn holders(&self, staging: &Path) -> Vec<PathBuf> {
        let mut holders = self.live(Role::Target);
        if let Some(staged) = self.mount_at(staging) {
            let is_bound = |mount: &&Mount| {
                mount.device == staged.device && self.ledger.at(&mount.point).is_none() && !mount.is_twin_of(staged)
            };
            holders.extend(self.table.iter().filter(is_bound).map(|mount| mount.point.clone()));
        }
        holders
    }

    /// Any mount of a local volume, whoever made it.
    pub fn anywhere(&self) -> Option<&Mount> {
        self.everywhere().next()
    }

    /// A mount through which a local volume's filesystem can be changed.
    pub fn writable(&self) -> Option<&Mount> {
        self.everywhere().find(|mount| !mount.is_device_node() && !mount.is_read_only())
    }

    fn everywhere(&self) -> impl Iterator<Item = &Mount> {
        let is_ours = |mount: &&Mount| !mount.is_nfs() && volume_of(mount).is_some_and(|id| id == self.volume);
        self.table.iter().filter(is_ours)
    }
}

impl Node {
    pub(in crate::node) async fn any_mount_of(self: &Arc<Self>, id: &VolumeId) -> Result<Option<PathBuf>> {
        let volume = id.to_string();
        self.on_host(move |node| Ok(Actual::read(&volume, &node.ledger)?.anywhere().map(|mount| mount.point.clone())))
            .await
    }

    /// Who, on this node, stands in the way of deleting the volume. A staging mount alone does not,
    /// nor do the readers of a snapshot.
    pub(in crate::node) async fn user_of(self: &Arc<Self>, id: &VolumeId) -> Result<Option<String>> {
        if id.key().kind.is_snapshot() {
            return Ok(None);
        }
        let volume = id.to_string();
        self.on_host(move |node| {
            let actual = Actual::read(&volume, &node.ledger)?;
            let point = match actual.live(Role::Staging).first() {
                Some(staging) => actual.holders(staging).pop(),
                None => actual.live(Role::Target).pop().or_else(|| actual.anywhere().map(|mount| mount.point.clone())),
            };
            Ok(point.map(|point| format!("it is mounted at {} on node {}", point.display(), node.name)))
        })
        .await
    }
}

pub fn context_mismatch(mounted: &Entry, wanted: &Entry) -> NodeError {
    let [mounted_with, wanted] = [mounted, wanted].map(|entry| entry.context.clone().unwrap_or_else(|| "none".into()));
    NodeError::ContextMismatch { volume: mounted.volume.clone(), mounted: mounted_with, wanted }
}

fn volume_of(mount: &Mount) -> Option<String> {
    volume_on(&Device::of(mount)?).map(String::from)
}
