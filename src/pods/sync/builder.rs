//! Writes a source's entries into a new tree. No path leads out of the tree, and no symlink is followed. Blocks.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use super::limits::Tally;
use crate::host::{dir::Dir, error::if_exists};

pub struct Builder<'a> {
    root: &'a Dir,
    pub tally: Tally,
}

impl<'a> Builder<'a> {
    pub fn new(root: &'a Dir, tally: Tally) -> Self {
        Self { root, tally }
    }

    pub fn directory(&mut self, path: &Path) -> io::Result<()> {
        // Some programs list the root itself.
        if path == Path::new("/") {
            return Ok(());
        }
        let names = names_of(path)?;
        self.tally.add_entry(path)?;
        self.descend(&names).map(drop)
    }

    /// Writes a file, and returns its size.
    pub fn file(
        &mut self,
        path: &Path,
        contents: impl Read,
        executable: bool,
        modified: Option<SystemTime>,
    ) -> io::Result<u64> {
        let (_parent, place) = self.make_room(path)?;
        let mut file =
            File::options().write(true).create_new(true).mode(if executable { 0o755 } else { 0o644 }).open(place)?;
        let count = self.tally.copy(contents, &mut file)?;
        modified.map_or(Ok(()), |time| file.set_modified(time)).map(|()| count)
    }

    /// Makes a symlink. `target` is not checked, since only the pods that read the tree ever follow it.
    pub fn symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (_parent, place) = self.make_room(path)?;
        symlink(target, place)
    }

    /// Links `path` to the entry `original` of `tree`, or of the new tree if `tree` is `None`.
    pub fn hard_link(&mut self, path: &Path, tree: Option<&Dir>, original: &Path) -> io::Result<()> {
        let names = names_of(original)?;
        // tar stores a file that it was given twice as a link to itself.
        if tree.is_none() && names == names_of(path)? {
            return self.tally.add_entry(path);
        }
        let (name, parents) = names.split_last().ok_or(io::ErrorKind::IsADirectory)?;
        let from = directory_at(tree.unwrap_or(self.root), &parents.iter().collect::<PathBuf>())?;
        let (_parent, place) = self.make_room(path)?;
        fs::hard_link(from.entry(name), place)
    }

    /// Creates the parents of `path` and, as tar does, removes an earlier entry of that name. Returns the parent, and a
    /// path to the entry that is valid while the parent stays open.
    fn make_room(&mut self, path: &Path) -> io::Result<(Dir, PathBuf)> {
        let names = names_of(path)?;
        let (name, parents) = names.split_last().ok_or(io::ErrorKind::IsADirectory)?;
        self.tally.add_entry(path)?;
        let parent = self.descend(parents)?;
        let place = parent.entry(name);
        if_exists(fs::remove_file(&place)).map(|_| (parent, place))
    }

    fn descend(&mut self, names: &[&OsStr]) -> io::Result<Dir> {
        let mut directory = self.root.child(".")?;
        for (depth, name) in names.iter().enumerate() {
            directory = match if_exists(directory.child(name)) {
                Ok(Some(child)) => child,
                Ok(None) => {
                    // Implied parents count too, or each entry could create a hundred directories for free.
                    if depth + 1 < names.len() {
                        self.tally.add_entry(Path::new(name))?;
                    }
                    directory.create_child(name, 0o755).and_then(|()| directory.child(name))?
                }
                Err(error) if matches!(error.raw_os_error(), Some(nix::libc::ELOOP | nix::libc::ENOTDIR)) => {
                    return Err(io::Error::other("its path runs through a file or a symlink"));
                }
                Err(error) => return Err(error),
            };
        }
        Ok(directory)
    }
}

/// Opens a directory of a tree, through no symlink.
pub fn directory_at(tree: &Dir, path: &Path) -> io::Result<Dir> {
    names_of(path)?.iter().try_fold(tree.child(".")?, |directory, name| directory.child(name))
}

/// Returns the one spelling shared by all paths to the same place in a tree.
pub fn normal_form(path: &Path) -> io::Result<PathBuf> {
    names_of(path).map(PathBuf::from_iter)
}

fn names_of(path: &Path) -> io::Result<Vec<&OsStr>> {
    let name = |part| match part {
        Component::Normal(name) => Ok(name),
        _ => Err(io::Error::other("its path is absolute or holds .., and so would lead out of the volume")),
    };
    path.components().filter(|part| *part != Component::CurDir).map(name).collect()
}
