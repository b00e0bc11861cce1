//! Walks a directory tree that a tenant wrote, and may still be writing.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::fs::MetadataExt,
};

use super::{dir::Dir, error::if_exists};

pub trait Visitor {
    /// Called for each entry that is not a directory.
    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()>;

    /// Whether to leave an entry out, with everything beneath it.
    fn skips(&mut self, _entry: &fs::DirEntry) -> bool {
        false
    }

    /// Called on the way into a directory.
    fn enter(&mut self, _name: &OsStr) -> io::Result<()> {
        Ok(())
    }

    /// Called on the way out of a directory, after everything in it.
    fn leave(&mut self, _directory: &Dir) -> io::Result<()> {
        Ok(())
    }

    /// Called after `leave`, once the walk is back in the directory's parent.
    fn directory(&mut self, _parent: &Dir, _name: &OsStr) -> io::Result<()> {
        Ok(())
    }
}

struct Level {
    name: OsString,
    identity: (u64, u64),
    unvisited: Vec<OsString>,
}

/// Visits everything beneath `root`. The walk neither recurses nor keeps upper levels open, so any depth is safe.
/// Entries that vanish meanwhile are skipped; a mount point is an error.
pub fn walk(root: Dir, visitor: &mut impl Visitor) -> io::Result<()> {
    let mut current = root;
    let mut level = scan(&current, OsString::new(), visitor)?;
    let mut above = Vec::new();
    loop {
        if let Some(name) = level.unvisited.pop() {
            if let Some(child) = if_exists(current.child(&name))? {
                visitor.enter(&name)?;
                above.push(std::mem::replace(&mut level, scan(&child, name, visitor)?));
                current = child;
            }
        } else if let Some(upper) = above.pop() {
            visitor.leave(&current)?;
            current = current.parent()?;
            if identity(&current)? != upper.identity {
                return Err(io::Error::new(
                    io::ErrorKind::StaleNetworkFileHandle,
                    "a directory was moved during the walk",
                ));
            }
            if_exists(visitor.directory(&current, &std::mem::replace(&mut level, upper).name))?;
        } else {
            return Ok(());
        }
    }
}

fn scan(dir: &Dir, name: OsString, visitor: &mut impl Visitor) -> io::Result<Level> {
    let mut unvisited = Vec::new();
    for entry in dir.entries()? {
        let entry = entry?;
        match if_exists(entry.file_type())? {
            Some(_) if visitor.skips(&entry) => {}
            Some(kind) if kind.is_dir() => unvisited.push(entry.file_name()),
            Some(_) => drop(if_exists(visitor.file(dir, &entry.file_name()))?),
            None => {}
        }
    }
    Ok(Level { name, identity: identity(dir)?, unvisited })
}

fn identity(dir: &Dir) -> io::Result<(u64, u64)> {
    dir.file().metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Removes a directory tree. This is Cistern's only recursive removal, and the caller must have proved that `name`
/// belongs to one volume alone. An entry that is in use or not ours to remove is an error, but the others go first.
pub fn remove(parent: &Dir, name: impl AsRef<OsStr>) -> io::Result<()> {
    let Some(root) = if_exists(parent.child(&name))? else { return Ok(()) };
    let mut remover = Remover { first_refusal: None };
    walk(root, &mut remover)?;
    remover.directory(parent, name.as_ref())?;
    remover.first_refusal.map_or(Ok(()), Err)
}

struct Remover {
    first_refusal: Option<io::Error>,
}

impl Remover {
    fn pass_over_refusal(&mut self, removed: io::Result<()>) -> io::Result<()> {
        use io::ErrorKind::{DirectoryNotEmpty, PermissionDenied, ResourceBusy};
        match if_exists(removed) {
            Err(error) if matches!(error.kind(), PermissionDenied | ResourceBusy | DirectoryNotEmpty) => {
                self.first_refusal.get_or_insert(error);
                Ok(())
            }
            removed => removed.map(drop),
        }
    }
}

impl Visitor for Remover {
    fn skips(&mut self, entry: &fs::DirEntry) -> bool {
        let is_closed = entry.file_type().is_ok_and(|kind| kind.is_dir())
            && fs::read_dir(entry.path()).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        is_closed && self.pass_over_refusal(fs::remove_dir(entry.path())).is_ok()
    }

    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        self.pass_over_refusal(fs::remove_file(parent.entry(name)))
    }

    fn directory(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        self.pass_over_refusal(fs::remove_dir(parent.entry(name)))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn removal_follows_no_symlink() {
        let base = tempfile::tempdir().unwrap();
        let path = |name| base.path().join(name);
        fs::create_dir_all(path("volume/inner")).unwrap();
        fs::create_dir(path("other")).unwrap();
        fs::write(path("other/canary"), "alive").unwrap();
        symlink(path("other"), path("volume/inner/link")).unwrap();
        symlink(path("other"), path("alias")).unwrap();

        let base = Dir::open(base.path()).unwrap();
        remove(&base, "volume").unwrap();
        assert!(remove(&base, "alias").is_err());
        assert!(remove(&base, "..").is_err());
        assert!(!path("volume").exists());
        assert_eq!(fs::read_to_string(path("other/canary")).unwrap(), "alive");
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_removed() {
        let scratch = tempfile::tempdir().unwrap();
        let base = Dir::open(scratch.path()).unwrap();
        (0..3000).fold(base.child(".").unwrap(), |dir, _| dir.child_or_create("deep", 0o700).unwrap());
        remove(&base, "deep").unwrap();
        assert!(!base.contains("deep").unwrap());
    }
}
