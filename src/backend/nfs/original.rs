//! The source of an NFS snapshot, restore or clone. These functions block.

use std::{fs, io};

use super::directory::{self, workshop_of};
use crate::{
    host::{dir::Dir, ownership, tree, tree_copy::copy_tree},
    model::{
        error::{Error, IoContext, Result},
        id::VolumeId,
        nfs::NfsDirectory,
    },
    work::Stop,
};

pub struct Original {
    export: Dir,
    directory: NfsDirectory,
    id: VolumeId,
    stop: Stop,
}

impl Original {
    pub fn open(root: &Dir, directory: &NfsDirectory, id: VolumeId, stop: Stop) -> Result<Self> {
        Ok(Self { export: root.child(".").doing("open the source's export")?, directory: directory.clone(), id, stop })
    }

    /// Builds the copy in private, from the start each time, and gives it its name by one rename.
    /// The inner result is that of taking the name.
    pub(super) fn copy_to(&self, parent: &Dir, name: &str, copy: &VolumeId) -> Result<io::Result<()>> {
        let (workshop, action) = (workshop_of(copy), format!("copy {}", self.directory.source()));
        let source = self.still_there()?;
        let built = tree::remove(parent, &workshop).and_then(|()| {
            let workshop = parent.child_or_create(&workshop, 0o700)?;
            let (tree, links) = (workshop.child_or_create("tree", 0o700)?, workshop.child_or_create("links", 0o700)?);
            copy_tree(&source, &tree, &links, &self.stop).map(|()| workshop)
        });
        let built = match built {
            Err(error) if ownership::is_refusal(&error) => {
                return Err(
                    self.lost("the server denies reading it or keeping its owners; export it with no_root_squash")
                );
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                return Err(self.lost("the export is full"));
            }
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                return Err(self.lost("the target's export cannot hold its extended attributes or special files"));
            }
            built => built.doing(&action)?,
        };
        // A removal takes the directory from its path before it deletes anything in it.
        self.still_there()?;
        let named = if parent.contains(name).doing(&action)? {
            Err(io::ErrorKind::AlreadyExists.into())
        } else {
            fs::rename(built.entry("tree"), parent.entry(name))
        };
        drop(built);
        tree::remove(parent, &workshop).doing(action).map(|()| named)
    }

    fn still_there(&self) -> Result<Dir> {
        directory::open(&self.export, &self.directory, &self.id)?.ok_or_else(|| self.lost("its directory is gone"))
    }

    fn lost(&self, why: &'static str) -> Error {
        Error::CopyLost { source_volume: self.id.to_string(), why }
    }
}
