//! Writes a source's entries into a new tree. No name leads out of it, and no symlink is followed. It blocks.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use crate::{
    host::{dir::Dir, error::if_exists},
    model::size::Bytes,
};

const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy)]
pub struct Limits {
    pub size: Bytes,
    pub entries: u64,
}

impl Limits {
    pub const NONE: Self = Self { size: Bytes::MAX, entries: u64::MAX };
}

/// Counts towards the limits, and fails past them.
#[derive(Clone, Copy)]
pub struct Tally {
    limits: Limits,
    size: Bytes,
    entries: u64,
}

impl Tally {
    pub fn new(limits: Limits) -> Self {
        Self { limits, size: Bytes(0), entries: 0 }
    }

    pub fn add_entry(&mut self, path: &Path) -> io::Result<()> {
        self.entries += 1;
        if path.components().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is more than {MAX_DEPTH} directories deep")));
        }
        if self.entries > self.limits.entries {
            return Err(io::Error::other(format!(
                "it has more than {} entries; see --max-entries",
                self.limits.entries
            )));
        }
        Ok(())
    }

    pub fn add_bytes(&mut self, count: u64) -> io::Result<()> {
        self.size = self.size.plus(Bytes(count));
        if self.size > self.limits.size {
            return Err(io::Error::other(format!("it is larger than {}; see --max-size", self.limits.size)));
        }
        Ok(())
    }

    /// Stops at the limit, whatever size the source has announced.
    pub fn copy(&mut self, from: impl Read, to: &mut impl io::Write) -> io::Result<u64> {
        let count = io::copy(&mut from.take(self.limits.size.minus(self.size).0 + 1), to)?;
        self.add_bytes(count).map(|()| count)
    }
}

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

    /// Returns how many bytes it wrote.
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

    /// Its target means something only to the pods that read the tree.
    pub fn symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (_parent, place) = self.make_room(path)?;
        symlink(target, place)
    }

    /// Another name for the entry `original` of `tree`, which may be this one.
    pub fn hard_link(&mut self, path: &Path, tree: Option<&Dir>, original: &Path) -> io::Result<()> {
        let names = names_of(original)?;
        // That is how tar stores a file that it was given twice.
        if tree.is_none() && names == names_of(path)? {
            return self.tally.add_entry(path);
        }
        let (name, parents) = names.split_last().ok_or(io::ErrorKind::IsADirectory)?;
        let from = directory_at(tree.unwrap_or(self.root), &parents.iter().collect::<PathBuf>())?;
        let (_parent, place) = self.make_room(path)?;
        fs::hard_link(from.entry(name), place)
    }

    /// A later entry replaces an earlier one of its name, as in tar. The path is good while the directory is open.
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
                    // Those that an entry only implies count too, or each could bring a hundred.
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

/// The same for all names that lead to one place in a tree.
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
