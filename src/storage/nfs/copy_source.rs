//! Copies a directory for an NFS snapshot, restore or clone. The copy appears whole or not at all. All functions block.

use std::{fs, io};

use crate::{
    host::{
        dir::Dir,
        error::{IoContext, if_exists},
        ownership, tree,
        tree_copy::{Consistency, copy_in_passes},
    },
    model::{
        id::{VolumeId, random_token},
        nfs::RESERVED_PREFIX,
    },
    storage::error::{Result, StorageError},
    work::{crash, stop::Stop},
};

const NEVER_STILL: &str = "its files never held still, so no copy would show one point in time; pause its writers, \
                           or give the copy's class the parameter allowInconsistentCopy: \"true\"";

/// Fills an empty directory. The second is for the names of hard links, as in `copy_in_passes`.
pub type Fill = Box<dyn Fn(&Dir, &Dir) -> Result<io::Result<()>> + Send>;

pub struct CopySource {
    pub id: VolumeId,
    pub contents: Contents,
}

pub enum Contents {
    Directory(SourceDirectory),
    /// Anything else. Failures to write the directory are the inner result.
    Other(Fill),
}

pub struct SourceDirectory {
    /// Opens the source's directory; `None` if it is gone. Each call must mount the export afresh: a mount that has
    /// read a file may hold a delegation for it, and would never hear of writes by this node's pods.
    pub open: Box<dyn Fn() -> Result<Option<Dir>> + Send>,
    pub consistency: Consistency,
    pub stop: Stop,
}

impl CopySource {
    /// Builds the copy in a private directory, from the start each time, and then renames it to `name`. The inner
    /// result is that of the rename.
    pub(super) fn copy_to(&self, parent: &Dir, name: &str, copy: &VolumeId) -> Result<io::Result<()>> {
        let outcome = self.build_and_name(parent, name, copy);
        // Clear up after a failure too: a half-made copy may be what has filled the export.
        let cleared = clear_build_dir(parent, copy).doing(format_args!("clear up after copying {}", self.id));
        let named = outcome?;
        cleared?;
        Ok(named)
    }

    fn build_and_name(&self, parent: &Dir, name: &str, copy: &VolumeId) -> Result<io::Result<()>> {
        let (attempt, action) = (random_token(), format!("copy {}", self.id));
        let made = clear_build_dir(parent, copy).and_then(|()| {
            let build_dir = parent.child_or_create(&build_dir_of(copy), 0o700)?;
            let tree = build_dir.child_or_create(&attempt, 0o700)?;
            Ok((build_dir.child_or_create(&format!("{attempt}-links"), 0o700)?, tree, build_dir))
        });
        let built = match made {
            Ok((links, tree, build_dir)) => self.fill(&tree, &links)?.map(|whole| whole.then_some(build_dir)),
            Err(error) => Err(error),
        };
        let build_dir = match built {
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
            built => built.doing(&action)?.ok_or_else(|| self.lost(NEVER_STILL))?,
        };
        crash::point("copying the tree");
        // A removal renames the source before it deletes any file, so a source that is still at its path was whole.
        if let Contents::Directory(source) = &self.contents {
            self.still_there(source)?;
        }
        if parent.contains(name).doing(action)? {
            return Ok(Err(io::ErrorKind::AlreadyExists.into()));
        }
        Ok(fs::rename(build_dir.entry(attempt), parent.entry(name)))
    }

    /// The inner result is false if the source never stopped changing.
    fn fill(&self, tree: &Dir, links: &Dir) -> Result<io::Result<bool>> {
        let source = match &self.contents {
            Contents::Directory(source) => source,
            Contents::Other(fill) => return Ok(fill(tree, links)?.map(|()| true)),
        };
        let mut first = Some(self.still_there(source)?);
        let open = || first.take().map_or_else(|| self.still_there(source).map_err(io::Error::other), Ok);
        Ok(copy_in_passes(open, tree, links, source.consistency, &source.stop))
    }

    fn still_there(&self, source: &SourceDirectory) -> Result<Dir> {
        (source.open)()?.ok_or_else(|| self.lost("its directory is gone"))
    }

    fn lost(&self, why: &'static str) -> StorageError {
        StorageError::CopyLost { source_volume: self.id.to_string(), why }
    }
}

/// Removes a copy's build directory. Each tree is renamed before it loses a file, so an agent that has been replaced
/// but is still copying can never publish a part of one.
pub(super) fn clear_build_dir(parent: &Dir, copy: &VolumeId) -> io::Result<()> {
    let Some(build_dir) = if_exists(parent.child(build_dir_of(copy)))? else { return Ok(()) };
    for entry in build_dir.entries()?.collect::<io::Result<Vec<_>>>()? {
        if_exists(fs::rename(build_dir.entry(entry.file_name()), build_dir.entry(format!("old-{}", random_token()))))?;
    }
    tree::remove(parent, build_dir_of(copy))
}

/// The name of the directory in which a copy is built, beside its final place.
fn build_dir_of(copy: &VolumeId) -> String {
    format!("{RESERVED_PREFIX}-copy-{copy}")
}
