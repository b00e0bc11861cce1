//! Publishes trees in the target directory, as the kubelet's atomic writer does in a ConfigMap volume. Blocks.
//!
//! `..data` is a symlink to the current tree, and each top-level name a symlink through `..data`.
//! `..cistern` holds the lock, a manifest for each tree, what is kept between syncs, and the work in progress.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File, TryLockError},
    io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{fingerprint, limits::Limits, modes, version::Version};
use crate::{
    host::{
        dir::Dir,
        document::{self, Document},
        error::{HostError, IoContext, if_exists},
        tree,
    },
    model::{
        error::ModelError,
        id::{digest, random_token},
    },
    pods::error::Result,
    work::{clock, crash},
};

const DATA: &str = "..data";
const STATE: &str = "..cistern";
const TREE_PREFIX: &str = "..tree-";
const WORK: &str = "work";
const TREE: &str = "tree";
/// Holds one directory, with the downloads of a sync that has not succeeded yet.
const PARTIAL: &str = "partial1";
/// An NFS client may go on resolving `..data` to an old tree for a minute, and then be reading it.
const OLD_TREE_GRACE_SECONDS: i64 = 300;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    /// The source's fingerprint.
    source: String,
    #[serde(rename = "at")]
    version: Version,
    /// Tells whether the tree is still as it was published.
    fingerprint: String,
    /// When the tree was first seen not to be current, in seconds since 1970.
    replaced_at: Option<i64>,
}

impl Document for Manifest {
    const VERSION: u32 = 1;
}

/// A published tree.
pub struct Published {
    name: String,
    pub tree: Dir,
    pub version: Version,
}

pub struct AtomicWriter {
    root: Dir,
    /// Private, and kept between syncs. Fetchers cache things here.
    pub state: Dir,
    /// The kernel releases the lock when the process dies, so it never goes stale.
    _lock: File,
}

impl AtomicWriter {
    /// Creates the target if needed, and locks it against other syncs.
    pub fn open(target: &Path) -> Result<Self> {
        let action = format!("use {}", target.display());
        let root = fs::create_dir_all(target).and_then(|()| Dir::open(target)).doing(&action)?;
        let state = root.child_or_create(STATE, 0o700).doing(&action)?;
        let lock = File::create(state.entry("lock")).doing(&action)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(ModelError::Busy { volume: target.display().to_string(), with: "another sync is running" }.into())
            }
            locked => {
                locked.doing(action)?;
                Ok(Self { root, state, _lock: lock })
            }
        }
    }

    /// Returns the current tree, if it is unmodified and came from the source whose fingerprint is `source`.
    pub fn current(&self, source: &str) -> Result<Option<Published>> {
        let Some(name) = self.current_name()? else { return Ok(None) };
        let Some(manifest) = self.manifest(&name).filter(|manifest| manifest.source == source) else { return Ok(None) };
        let Some(tree) = if_exists(self.root.child(&name)).doing("open the current tree")? else { return Ok(None) };
        let is_intact = fingerprint::matches(&tree, &manifest.fingerprint);
        Ok(is_intact.then_some(Published { name, tree, version: manifest.version }))
    }

    /// Creates and returns the work directory, and the directory for the new tree inside it.
    pub fn start_work(&self) -> Result<(Dir, Dir)> {
        // Old trees go first, since the new one may need their room. Those that stay are reported at the end.
        drop(self.remove_old_trees());
        self.remove_work()?;
        let work = self.state.child_or_create(WORK, 0o700).doing("make a directory to work in")?;
        let tree = work.child_or_create(TREE, 0o700).doing("make the new tree")?;
        Ok((work, tree))
    }

    /// Returns a directory whose files are kept until a sync succeeds. They are not flushed, so after a reboot it starts
    /// empty, as it does for another `source`.
    pub fn partial_downloads(&self, source: &str) -> Result<Dir> {
        let open = || {
            let name = digest(&[source, &fs::read_to_string("/proc/sys/kernel/random/boot_id")?]);
            if !self.state.contains(&format!("{PARTIAL}/{name}"))? {
                tree::remove(&self.state, PARTIAL)?;
            }
            self.state.child_or_create(PARTIAL, 0o700)?.child_or_create(&name, 0o700)
        };
        Ok(open().doing("make a directory for the downloads")?)
    }

    /// Makes `tree`, from `start_work`, the current tree.
    pub fn publish(&self, tree: &Dir, source: &str, version: Version, limits: Limits) -> Result<()> {
        modes::normalize(tree)?;
        let fingerprint = fingerprint::of_tree(tree, limits)?;
        let names = names_in(tree).doing("list the new tree")?;
        for name in &names {
            if name.as_bytes().starts_with(b"..") {
                return Err(
                    ModelError::invalid(name.display(), "top-level names that start with .. are reserved").into()
                );
            }
            if self.root.entry(name).symlink_metadata().is_ok() && !self.is_link(name) {
                return Err(ModelError::not_ours(
                    name.display(),
                    "the target has it already, and no sync put it there; move it away",
                )
                .into());
            }
        }
        let name = format!("{TREE_PREFIX}{}", random_token());
        self.write_manifest(&name, &Manifest { source: source.into(), version, fingerprint, replaced_at: None })?;
        let switch = || {
            let (work, next) = (self.state.child(WORK)?, "next");
            // Flush before anything links to the tree, so that a power failure cannot leave part of it published.
            rustix::fs::syncfs(tree.file())?;
            fs::rename(work.entry(TREE), self.root.entry(&name))?;
            crash::point("naming the tree");
            symlink(&name, work.entry(next))?;
            fs::rename(work.entry(next), self.root.entry(DATA))?;
            crash::point("switching trees");
            self.link(&names)
        };
        switch().doing("publish the new tree")?;
        Ok(())
    }

    /// Keeps the current tree, and updates its manifest. Also repairs the links, in case the last sync was interrupted.
    pub fn keep(&self, current: &Published, version: Version) -> Result<()> {
        if let Some(manifest) = self.manifest(&current.name).filter(|manifest| manifest.version != version) {
            self.write_manifest(&current.name, &Manifest { version, ..manifest })?;
        }
        names_in(&current.tree).and_then(|names| self.link(&names)).doing("link the current tree")?;
        Ok(())
    }

    /// Removes what is no longer needed, as far as it can, and returns the first failure.
    pub fn tidy(&self, has_succeeded: bool) -> Result<()> {
        let partial = if has_succeeded { tree::remove(&self.state, PARTIAL) } else { Ok(()) };
        self.remove_work().and(self.remove_old_trees()).and(partial.doing("remove the downloads").map_err(Into::into))
    }

    fn remove_work(&self) -> Result<()> {
        Ok(tree::remove(&self.state, WORK).doing("remove unfinished work")?)
    }

    /// Removes the trees that were replaced more than `OLD_TREE_GRACE_SECONDS` ago. One that stays holds up no other.
    fn remove_old_trees(&self) -> Result<()> {
        let (current, mut outcome) = (self.current_name()?, Ok(()));
        for path in document::list(&self.state.entry("."))? {
            let name = path.file_stem().and_then(|name| name.to_str()).filter(|name| name.starts_with(TREE_PREFIX));
            let Some(name) = name.filter(|name| Some(*name) != current.as_deref()) else { continue };
            let Some(manifest) = self.manifest(name) else { continue };
            // A time in the future is from before the clock went back.
            outcome = outcome.and(match manifest.replaced_at.filter(|then| *then <= clock::now()) {
                None => self.write_manifest(name, &Manifest { replaced_at: Some(clock::now()), ..manifest }),
                Some(then) if clock::now() - then >= OLD_TREE_GRACE_SECONDS => tree::remove(&self.root, name)
                    .doing(format_args!("remove the old tree {name}, which a reader has written to or holds open"))
                    .and_then(|()| document::remove::<Manifest>(&path)),
                Some(_) => Ok(()),
            });
        }
        Ok(outcome?)
    }

    fn current_name(&self) -> Result<Option<String>> {
        let name = if_exists(fs::read_link(self.root.entry(DATA))).doing(format_args!("read the link {DATA}"))?;
        Ok(name
            .and_then(|name| name.into_os_string().into_string().ok())
            .filter(|name| name.starts_with(TREE_PREFIX) && !name.contains('/')))
    }

    fn manifest(&self, tree: &str) -> Option<Manifest> {
        document::read(&self.state.entry(format!("{tree}.json"))).ok().flatten()
    }

    fn write_manifest(&self, tree: &str, manifest: &Manifest) -> Result<(), HostError> {
        document::write(&self.state.entry(format!("{tree}.json")), manifest)
    }

    fn is_link(&self, name: &OsString) -> bool {
        fs::read_link(self.root.entry(name)).is_ok_and(|target| target == Path::new(DATA).join(name))
    }

    /// Leaves a link for each of `names` and no other. Whatever is not such a link is left alone.
    fn link(&self, names: &BTreeSet<OsString>) -> io::Result<()> {
        let present = names_in(&self.root)?;
        for name in names.difference(&present) {
            symlink(Path::new(DATA).join(name), self.root.entry(name))?;
        }
        for name in present.difference(names).filter(|name| self.is_link(name)) {
            fs::remove_file(self.root.entry(name))?;
        }
        self.root.file().sync_all()
    }
}

fn names_in(directory: &Dir) -> io::Result<BTreeSet<OsString>> {
    directory.entries()?.map(|entry| Ok(entry?.file_name())).collect()
}
