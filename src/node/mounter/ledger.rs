//! What Cistern meant to put at each path, written before it mounts.
//!
//! The kernel says what is mounted. The ledger adds what the kernel cannot: which mount is the staging one,
//! whose an NFS mount is, and which options were asked for.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Not,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    host::{
        document::{self, Document},
        mount,
        mount_table::MountTable,
    },
    model::{id::digest, mount_key::MountKey, mount_options::MountOptions},
    node::error::{NodeError, Result},
    storage::stack::DeviceStack,
    work::tasks::locked,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Staging,
    /// Nothing is mounted on a block volume's staging path.
    BlockStaging,
    Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    pub volume: MountKey,
    pub role: Role,
    /// A fingerprint of the mount options.
    pub options: String,
    /// A fingerprint of each option that belongs to the filesystem.
    pub filesystem_options: BTreeSet<String>,
    /// The SELinux context.
    pub context: Option<String>,
    /// For the staging of a hand-written PersistentVolume, the directory that was mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// For a staging, whether its volume is of use only while it is unlocked.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub encrypted: bool,
    /// For a staging, whether its volume is of use only through all its legs.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub replicated: bool,
}

impl Entry {
    pub fn new(path: PathBuf, volume: &MountKey, role: Role, options: &MountOptions) -> Self {
        Self {
            path,
            volume: volume.clone(),
            role,
            options: options.fingerprint(),
            filesystem_options: options
                .iter()
                .filter(|option| mount::is_filesystem_option(option))
                .map(|option| digest(&[option]))
                .collect(),
            context: options.context().map(String::from),
            source: None,
            encrypted: false,
            replicated: false,
        }
    }

    /// Whether this is the entry that `wanted` became when it was mounted.
    pub fn is_mount_of(&self, wanted: &Self) -> bool {
        let Self { encrypted, replicated, .. } = *wanted;
        Self { source: wanted.source.clone(), encrypted, replicated, ..self.clone() } == *wanted
    }

    pub fn context_mismatch(&self, wanted: &Self) -> NodeError {
        let [mounted, wanted] = [self, wanted].map(|entry| entry.context.clone().unwrap_or_else(|| "none".into()));
        NodeError::ContextMismatch { volume: self.volume.to_string(), mounted, wanted }
    }

    /// Whether the kernel's state still matches the entry. A staging that kubelet still counts on can be mounted again.
    fn still_holds(&self, table: &MountTable) -> Result<bool> {
        Ok(match self.role {
            Role::Target => table.at(&self.path).is_some(),
            Role::Staging => table.at(&self.path).is_some() || self.path.exists(),
            Role::BlockStaging => self.staged_stack()?.is_some(),
        })
    }

    /// The stack of a staged block volume, if it is open. An LV outlasts a reboot, and the layers on it do not. Blocks.
    pub fn staged_stack(&self) -> Result<Option<DeviceStack>> {
        let stack = self.volume.own_id().map(DeviceStack::find).transpose()?.flatten();
        Ok(stack
            .filter(|stack| (stack.is_unlocked() || !self.encrypted) && (stack.is_replicated() || !self.replicated)))
    }

    /// The id of the volume, if this is a pod's mount of one that another node may be asked to delete.
    fn remote_target(&self) -> Option<String> {
        self.volume.remote_volume().filter(|_| self.role == Role::Target).map(ToString::to_string)
    }
}

impl Document for Entry {
    const VERSION: u32 = 1;
    /// A power cut takes the mounts with it.
    const DURABLE: bool = false;
}

/// The entries, in memory and as one file each. The methods that write block.
pub struct Ledger {
    directory: PathBuf,
    entries: Mutex<HashMap<PathBuf, Entry>>,
    published: watch::Sender<BTreeSet<String>>,
}

impl Ledger {
    /// Reads the entries, and drops those that a reboot or a crash has outdated.
    pub fn open(directory: PathBuf) -> Result<Self> {
        let (table, mut entries) = (MountTable::read()?, HashMap::new());
        for file in document::open_directory(&directory)? {
            match document::read::<Entry>(&file) {
                Ok(Some(entry)) if entry.still_holds(&table)? => drop(entries.insert(entry.path.clone(), entry)),
                outdated => {
                    if let Err(error) = outdated {
                        tracing::warn!("going by the kernel's mount table instead: {error}");
                    }
                    document::remove::<Entry>(&file)?;
                }
            }
        }
        let ledger = Self { directory, entries: Mutex::new(entries), published: watch::Sender::default() };
        ledger.note_published(&locked(&ledger.entries));
        Ok(ledger)
    }

    /// The NFS volumes and shares that are published here.
    pub fn published(&self) -> watch::Receiver<BTreeSet<String>> {
        self.published.subscribe()
    }

    pub fn at(&self, path: &Path) -> Option<Entry> {
        locked(&self.entries).get(path).cloned()
    }

    pub fn of(&self, volume: &MountKey) -> Vec<Entry> {
        locked(&self.entries).values().filter(|entry| entry.volume == *volume).cloned().collect()
    }

    pub fn in_role(&self, role: Role) -> Vec<Entry> {
        locked(&self.entries).values().filter(|entry| entry.role == role).cloned().collect()
    }

    pub fn record(&self, entry: Entry) -> Result<()> {
        document::write(&self.file(&entry.path), &entry)?;
        // Publishing adds an entry, and must not cost more as entries grow in number.
        let (mut entries, published) = (locked(&self.entries), entry.remote_target());
        if entries.insert(entry.path.clone(), entry).is_some() {
            self.note_published(&entries);
        } else if let Some(volume) = published {
            self.published.send_if_modified(|known| known.insert(volume));
        }
        Ok(())
    }

    /// Removes the entry for `path`, unless it is another volume's.
    pub fn forget(&self, volume: &MountKey, path: &Path) -> Result<()> {
        if self.at(path).is_none_or(|entry| entry.volume == *volume) {
            document::remove::<Entry>(&self.file(path))?;
            let mut entries = locked(&self.entries);
            entries.remove(path);
            self.note_published(&entries);
        }
        Ok(())
    }

    fn note_published(&self, entries: &HashMap<PathBuf, Entry>) {
        let now = entries.values().filter_map(Entry::remote_target).collect();
        self.published.send_if_modified(|known| std::mem::replace(known, now) != *known);
    }

    fn file(&self, path: &Path) -> PathBuf {
        self.directory.join(format!("{}.json", digest(&[&path.to_string_lossy()])))
    }
}
