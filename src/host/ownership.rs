//! Gives a pod's `fsGroup` access to a volume.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use nix::{
    fcntl::AtFlags,
    unistd::{Gid, fchownat},
};

use super::{
    dir::{Dir, path_of},
    tree::{self, Visitor},
};

/// Read and write for owner and group. Directories also get search and set-group-ID, so that new files
/// inherit the group.
const FILE_BITS: u32 = 0o660;
const DIRECTORY_BITS: u32 = 0o2770;

/// What a walk does at an entry that it may not change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnRefusal {
    /// Skips the entry: an immutable file or a read-only subvolume must not keep the pod from starting.
    PassOver,
    /// Fails the walk: an NFS server that refuses one change would refuse the rest, at a round trip each.
    Stop,
}

struct Grant {
    group: u32,
    on_refusal: OnRefusal,
}

impl Visitor for Grant {
    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        match grant(&parent.pin(name)?, self.group) {
            Err(error) if is_refusal(&error) && self.on_refusal == OnRefusal::PassOver => Ok(()),
            outcome => outcome,
        }
    }

    fn directory(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        self.file(parent, name)
    }
}

/// Gives `group` access to the whole tree. The root changes last, so a correct root proves that an
/// earlier walk finished.
pub fn grant_tree(root: &Dir, group: u32, on_refusal: OnRefusal) -> io::Result<()> {
    let metadata = root.file().metadata()?;
    if metadata.gid() == group && metadata.mode() & DIRECTORY_BITS == DIRECTORY_BITS {
        return Ok(());
    }
    tree::walk(root.child(".")?, &mut Grant { group, on_refusal })?;
    grant(root.file(), group)
}

pub fn grant(file: &File, group: u32) -> io::Result<()> {
    let metadata = file.metadata()?;
    let regrouped = metadata.gid() != group;
    if regrouped {
        fchownat(file, "", None, Some(Gid::from_raw(group)), AtFlags::AT_EMPTY_PATH)?;
    }
    let mode = metadata.mode() & 0o7777;
    let wanted = mode | if metadata.is_dir() { DIRECTORY_BITS } else { FILE_BITS };
    // A change of group clears the set-ID bits, so the mode is set again after one.
    if !metadata.is_symlink() && (regrouped || wanted != mode) {
        fs::set_permissions(path_of(file), Permissions::from_mode(wanted))?;
    }
    Ok(())
}

pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}
