//! The target directory, laid out as a ConfigMap volume is. These functions block.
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

use super::{builder::Limits, inspect};
use crate::{
    host::{
        dir::Dir,
        document::{self, Document},
        error::{IoContext, if_exists},
        tree,
    },
    model::{error::ModelError, id::random_token},
    pods::error::{PodError, Result},
    work::{clock, crash},
};

const DATA: &str = "..data";
const STATE: &str = "..cistern";
const TREE_PREFIX: &str = "..tree-";
const WORK: &str = "work";
const TREE: &str = "tree";
/// An NFS client may go on resolving `..data` to an old tree for a minute, and then be reading it.
const OLD_TREE_SECONDS: i64 = 300;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    pub revision: String,
    /// The header, and its value, that asks an HTTP server whether anything has changed.
    pub condition: Option<(String, String)>,
    /// A digest of where the redirects ended. The condition means nothing elsewhere.
    pub found_at: Option<String>,
    /// Unset by a release that could publish a wrong tree for the right revision. Such a tree is built once more.
    pub checked: bool,
    /// The tree holds submodules or LFS files, and so differs from its commit alone.
    pub expanded: bool,
}

impl Version {
    pub fn at(revision: String) -> Self {
        Self { revision, checked: true, ..Self::default() }
    }

    pub fn has_tree_of(&self, other: &Self) -> bool {
        (&self.revision, self.expanded) == (&other.revision, other.expanded)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    source: String,
    #[serde(rename = "at")]
    version: Version,
    /// Tells whether the tree is still as it was published.
    fingerprint: String,
    /// When it was first seen not to be current, in seconds since 1970.
    replaced_at: Option<i64>,
}

impl Document for Manifest {
    const VERSION: u32 = 1;
}

/// A published tree.
pub struct Edition {
    name: String,
    pub tree: Dir,
    pub version: Version,
}

pub struct Shelf {
    root: Dir,
    pub state: Dir,
    /// The kernel lets go of it when the process dies, so none is ever left over.
    _lock: File,
}

impl Shelf {
    pub fn open(target: &Path) -> Result<Self> {
        let action = format!("use {}", target.display());
        let root = fs::create_dir_all(target).and_then(|()| Dir::open(target)).doing(&action)?;
        let state = root.child_or_create(STATE, 0o700).doing(&action)?;
        let lock = File::create(state.entry("lock")).doing(&action)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(ModelError::Busy { volume: target.display().to_string(), with: "another sync is running" }.into())
            }
            locked => locked.doing(action).map(|()| Self { root, state, _lock: lock }).map_err(PodError::from),
        }
    }

    /// `None` unless the current tree came from `source` and is as it was published.
    pub fn current(&self, source: &str) -> Result<Option<Edition>> {
        let Some(name) = self.current_name()? else { return Ok(None) };
        let Some(manifest) = self.manifest(&name).filter(|manifest| manifest.source == source) else { return Ok(None) };
        let Some(tree) = if_exists(self.root.child(&name)).doing("open the current tree")? else { return Ok(None) };
        let is_whole = inspect::fingerprint(&tree, Limits::NONE).is_ok_and(|found| found == manifest.fingerprint);
        Ok(is_whole.then_some(Edition { name, tree, version: manifest.version }))
    }

    /// A directory for the sync's own files, and in it one for the new tree.
    pub fn start_work(&self) -> Result<(Dir, Dir)> {
        // Old trees go first, since the new one may need their room.
        self.tidy()?;
        let work = self.state.child_or_create(WORK, 0o700).doing("make a directory to work in")?;
        let tree = work.child_or_create(TREE, 0o700).doing("make the new tree")?;
        Ok((work, tree))
    }

    pub fn publish(&self, tree: &Dir, source: &str, version: Version, limits: Limits) -> Result<()> {
        inspect::open_to_all(tree)?;
        let fingerprint = inspect::fingerprint(tree, limits)?;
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
            // Before anything leads to the tree, so that a power cut cannot leave a part of it published.
            rustix::fs::syncfs(tree.file())?;
            fs::rename(work.entry(TREE), self.root.entry(&name))?;
            crash::point("naming the tree");
            symlink(&name, work.entry(next))?;
            fs::rename(work.entry(next), self.root.entry(DATA))?;
            crash::point("switching trees");
            self.link(&names)
        };
        Ok(switch().doing("publish the new tree")?)
    }

    /// The source has not changed, but the last sync may have been cut short.
    pub fn keep(&self, current: &Edition, version: Version) -> Result<()> {
        if let Some(manifest) = self.manifest(&current.name).filter(|manifest| manifest.version != version) {
            self.write_manifest(&current.name, &Manifest { version, ..manifest })?;
        }
        Ok(names_in(&current.tree).and_then(|names| self.link(&names)).doing("link the current tree")?)
    }

    /// Removes unfinished work, and trees that no reader can still be finding.
    pub fn tidy(&self) -> Result<()> {
        tree::remove(&self.state, WORK).doing("remove unfinished work")?;
        let current = self.current_name()?;
        for path in document::list(&self.state.entry("."))? {
            let name = path.file_stem().and_then(|name| name.to_str()).filter(|name| name.starts_with(TREE_PREFIX));
            let Some(name) = name.filter(|name| Some(*name) != current.as_deref()) else { continue };
            let Some(manifest) = self.manifest(name) else { continue };
            match manifest.replaced_at {
                None => self.write_manifest(name, &Manifest { replaced_at: Some(clock::now()), ..manifest })?,
                Some(then) if clock::now() - then >= OLD_TREE_SECONDS => {
                    tree::remove(&self.root, name).doing("remove an old tree")?;
                    document::remove::<Manifest>(&path)?;
                }
                Some(_) => {}
            }
        }
        Ok(())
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

    fn write_manifest(&self, tree: &str, manifest: &Manifest) -> Result<()> {
        Ok(document::write(&self.state.entry(format!("{tree}.json")), manifest)?)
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
