//! The clients that may reclaim their locks after a restart.
//!
//! Ganesha keeps a directory for each, which a full volume has no room for. So those are on a tmpfs, and are
//! copied into a preallocated file on the volume. The file has two slots, written in turn, so a
//! power cut spoils at most the newer list. A slot is a CRC-32, a length and JSON. These functions block.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
};

use rustix::fs::{FallocateFlags, IFlags, fallocate, ioctl_setflags};
use serde::{Deserialize, Serialize};

use crate::host::{
    dir::{Dir, path_of},
    error::if_exists,
};

/// The digit is the version of the format.
const FILE: &str = "clients1";
/// Enough for some 2,000 clients.
const SLOT_BYTES: usize = 256 << 10;
/// Ganesha's lists, in the order in which it moves clients between them, so that a listing misses none.
const LISTS: [&str; 2] = ["v4recov", "v4old"];
/// Ganesha lets a client of NFS 4.1 or later reclaim only if its directory has this file.
const RECLAIMED: &str = "reclaim_complete";

/// Each client's directory, and whether it has finished its last reclaim.
type Clients = BTreeMap<PathBuf, bool>;

#[derive(Default, Serialize, Deserialize)]
struct Slot {
    sequence: u64,
    /// The share that saved the slot. A copy of the volume must not wait for its source's clients.
    share: String,
    clients: Clients,
}

pub struct Recovery {
    home: Dir,
    share: String,
    /// Ganesha's `RecoveryRoot`.
    directory: PathBuf,
    saved: Slot,
}

impl Recovery {
    /// Restores the saved clients into `directory`, unless that has outlasted the last server.
    /// `format1` is where the volume has Ganesha 4's list.
    pub fn open(home: Dir, share: &str, directory: PathBuf, format1: Option<&Path>) -> io::Result<Self> {
        let saved = read(&home)?;
        if !directory.exists() {
            let clients = match format1 {
                _ if saved.share == share => saved.clients.clone(),
                Some(format1) => list_format1(format1)?,
                None => Clients::new(),
            };
            let draft = directory.with_extension("draft");
            restore(&draft, &clients).and_then(|()| fs::rename(draft, &directory))?;
        }
        Ok(Self { home, share: share.into(), directory, saved })
    }

    /// Copies Ganesha's lists to the volume, if they have changed.
    pub fn save(&mut self) -> io::Result<()> {
        let mut clients = Clients::new();
        for name in LISTS {
            list(&self.directory.join(name), Path::new(name), &mut clients)?;
        }
        if (&self.saved.share, &self.saved.clients) == (&self.share, &clients) {
            return Ok(());
        }
        let slot = Slot { sequence: self.saved.sequence.wrapping_add(1), share: self.share.clone(), clients };
        write(&self.home, &slot).map(|()| self.saved = slot)
    }
}

impl Drop for Recovery {
    fn drop(&mut self) {
        if let Err(error) = self.save() {
            tracing::warn!("the newest clients may lose their locks: {error}");
        }
    }
}

/// Collects the clients under `directory`. Ganesha splits a long name into nested directories, so each leaf is
/// one client.
fn list(directory: &Path, name: &Path, clients: &mut Clients) -> io::Result<()> {
    for entry in if_exists(fs::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            let (name, before) = (name.join(entry.file_name()), clients.len());
            list(&entry.path(), &name, clients)?;
            if clients.len() == before {
                clients.insert(name, entry.path().join(RECLAIMED).exists());
            }
        }
    }
    Ok(())
}

/// Reads Ganesha 4's list, which has one more level of directories and lets every listed client reclaim.
fn list_format1(root: &Path) -> io::Result<Clients> {
    let mut clients = Clients::new();
    for name in LISTS {
        list(&root.join(name).join("node0"), Path::new(LISTS[0]), &mut clients)?;
    }
    Ok(clients.into_keys().map(|name| (name, true)).collect())
}

fn restore(root: &Path, clients: &Clients) -> io::Result<()> {
    fs::create_dir_all(root)?;
    // A tenant can have written the list, on the volume that the share was copied from.
    let is_inside = |name: &Path| name.components().all(|part| matches!(part, Component::Normal(_)));
    for (name, has_reclaimed) in clients.iter().filter(|(name, _)| is_inside(name)) {
        fs::create_dir_all(root.join(name))?;
        if *has_reclaimed {
            File::create(root.join(name).join(RECLAIMED))?;
        }
    }
    Ok(())
}

fn open(home: &Dir) -> io::Result<Option<File>> {
    let Some(pinned) = if_exists(home.pin(FILE.as_ref()))? else { return Ok(None) };
    if !pinned.metadata()?.is_file() {
        return Err(io::Error::other(format!("{FILE} is not a file")));
    }
    File::options().read(true).write(true).open(path_of(&pinned)).map(Some)
}

fn read(home: &Dir) -> io::Result<Slot> {
    let Some(file) = open(home)? else { return Ok(Slot::default()) };
    let slot = |index: usize| {
        let mut bytes = vec![0; SLOT_BYTES];
        file.read_exact_at(&mut bytes, (index * SLOT_BYTES) as u64).ok()?;
        let (checksum, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let text = rest.get(..u32::from_be_bytes(*length) as usize)?;
        serde_json::from_slice::<Slot>(text).ok().filter(|_| crc32fast::hash(text).to_be_bytes() == *checksum)
    };
    Ok((0..2).filter_map(slot).max_by_key(|slot| slot.sequence).unwrap_or_default())
}

fn write(home: &Dir, slot: &Slot) -> io::Result<()> {
    let text = serde_json::to_vec(slot)?;
    let length = u32::try_from(text.len()).map_err(io::Error::other)?;
    let bytes = [&crc32fast::hash(&text).to_be_bytes()[..], &length.to_be_bytes(), &text].concat();
    if bytes.len() > SLOT_BYTES {
        return Err(io::Error::other(format!("{} clients are too many to list", slot.clients.len())));
    }
    let file = open(home)?.map_or_else(|| File::create_new(home.entry(FILE)), Ok)?;
    if file.metadata()?.len() < 2 * SLOT_BYTES as u64 {
        // Only btrfs knows the flag, and without it needs new room for every write.
        let _ = ioctl_setflags(&file, IFlags::NOCOW);
        fallocate(&file, FallocateFlags::empty(), 0, 2 * SLOT_BYTES as u64)?;
        // XFS needs room to note a first write to a block that was only allocated.
        file.write_all_at(&vec![0; 2 * SLOT_BYTES], 0)?;
        file.sync_all().and_then(|()| home.file().sync_all())?;
    }
    file.write_all_at(&bytes, slot.sequence % 2 * SLOT_BYTES as u64).and_then(|()| file.sync_data())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Volume(tempfile::TempDir);

    impl Volume {
        fn new() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        /// A server in a new pod, and the directories and files that Ganesha finds there.
        fn serve(&self, share: &str, format1: Option<&Path>) -> (Recovery, Clients) {
            let directory = self.0.path().join(uuid::Uuid::new_v4().to_string());
            let recovery = Recovery::open(Dir::open(self.0.path()).unwrap(), share, directory, format1).unwrap();
            let mut found = Clients::new();
            list(&recovery.directory, Path::new(""), &mut found).unwrap();
            (recovery, found)
        }
    }

    fn clients(names: &[(&str, bool)]) -> Clients {
        names.iter().map(|(name, has_reclaimed)| (name.into(), *has_reclaimed)).collect()
    }

    #[test]
    fn the_next_server_knows_the_clients_and_a_copy_does_not() {
        let (volume, known) = (Volume::new(), clients(&[("v4recov/one", true), ("v4recov/long/name", false)]));
        let (first, _) = volume.serve("share", None);
        restore(&first.directory, &known).unwrap();
        drop(first);
        assert_eq!(volume.serve("share", None).1, known);
        assert_eq!(volume.serve("copy", None).1, Clients::new());
    }

    #[test]
    fn a_torn_write_leaves_the_list_before_it() {
        let volume = Volume::new();
        let (mut server, _) = volume.serve("share", None);
        for name in ["v4recov/one", "v4recov/two"] {
            restore(&server.directory, &clients(&[(name, true)])).unwrap();
            server.save().unwrap();
        }
        open(&server.home).unwrap().unwrap().write_all_at(b"torn", 20).unwrap();
        assert_eq!(volume.serve("share", None).1, clients(&[("v4recov/one", true)]));
    }

    #[test]
    fn the_clients_of_format_1_may_reclaim_once() {
        let (volume, old) = (Volume::new(), tempfile::tempdir().unwrap());
        fs::create_dir_all(old.path().join("v4recov/node0/::ffff:10.0.0.1-(20:Linux NFSv4.2 node-1)")).unwrap();
        let (server, found) = volume.serve("share", Some(old.path()));
        assert_eq!(found, clients(&[("v4recov/::ffff:10.0.0.1-(20:Linux NFSv4.2 node-1)", true)]));
        fs::remove_dir_all(server.directory.join("v4recov")).unwrap();
        drop(server);
        assert_eq!(volume.serve("share", Some(old.path())).1, Clients::new());
    }

    #[test]
    fn a_forged_list_writes_nothing_outside() {
        let volume = Volume::new();
        let forged = Slot { sequence: 1, share: "share".into(), clients: clients(&[("../outside", true)]) };
        write(&Dir::open(volume.0.path()).unwrap(), &forged).unwrap();
        assert_eq!(volume.serve("share", None).1, Clients::new());
        assert!(!volume.0.path().join("outside").exists());
    }
}
