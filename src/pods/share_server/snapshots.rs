//! The snapshots that the node's agent has mounted for this server. Each becomes an export under `.snapshot`.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::layout;
use crate::model::{id::digest, names::is_plain_name};

/// Lower ids are those of the share and of `.snapshot` itself.
const FIRST_EXPORT_ID: u16 = 16;
/// This bound must never change: export ids are hashed modulo it, and are in file handles.
const END_OF_EXPORT_IDS: u16 = 0x7000;

pub struct Snapshot {
    pub name: String,
    pub data: PathBuf,
    pub device: u64,
    /// Part of every file handle, and therefore derived from the name, to outlast a restart.
    pub export_id: u16,
}

/// Lists the snapshots in `directory`. Those listed `before` keep their export ids, which no other is given. Blocks.
pub fn list(directory: &Path, before: &[Snapshot]) -> io::Result<Vec<Snapshot>> {
    let mut names: Vec<String> = Vec::new();
    for entry in fs::read_dir(directory)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_plain_name(name, 63)));
    }
    names.sort();
    let mut snapshots: Vec<Snapshot> = Vec::new();
    for name in names {
        // Skips a snapshot that is not mounted just now, or was taken before the share was first served.
        let Ok((data, device)) = layout::data_on(&directory.join(&name)).and_then(with_device) else { continue };
        let is_taken = |id| before.iter().chain(&snapshots).any(|other| other.export_id == id);
        let known = before.iter().find(|known| known.name == name);
        let export_id = known.map_or_else(|| free_id(&name, is_taken), |known| known.export_id);
        snapshots.push(Snapshot { name, data, device, export_id });
    }
    Ok(snapshots)
}

fn with_device(data: PathBuf) -> io::Result<(PathBuf, u64)> {
    let device = data.metadata()?.dev();
    Ok((data, device))
}

fn free_id(name: &str, is_taken: impl Fn(u16) -> bool) -> u16 {
    let wanted = digest(&[name]).get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok()).unwrap_or_default();
    let start = (wanted % END_OF_EXPORT_IDS).max(FIRST_EXPORT_ID);
    (start..END_OF_EXPORT_IDS).chain(FIRST_EXPORT_ID..start).find(|id| !is_taken(*id)).unwrap_or(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_data_directories_with_plain_names_are_listed() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        for path in ["good/cistern-share1/data", "a\"b/cistern-share1/data", "unmounted", "forged/cistern-share1"] {
            fs::create_dir_all(root.join(path)).unwrap();
        }
        std::os::unix::fs::symlink("/", root.join("forged/cistern-share1/data")).unwrap();
        assert_eq!(list(root, &[]).unwrap().into_iter().map(|snapshot| snapshot.name).collect::<Vec<_>>(), ["good"]);
    }

    #[test]
    fn a_snapshot_keeps_its_export_id_when_its_rival_goes() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir_all(directory.path().join("name/cistern-share1/data")).unwrap();
        let mut before = list(directory.path(), &[]).unwrap();
        before[0].export_id += 1;
        assert_eq!(list(directory.path(), &before).unwrap()[0].export_id, before[0].export_id);
    }

    #[test]
    fn two_snapshots_never_have_one_export_id() {
        let first = free_id("name", |_| false);
        assert_ne!(free_id("name", |id| id == first), first);
        assert_eq!(free_id("name", |id| id > FIRST_EXPORT_ID), FIRST_EXPORT_ID);
    }
}
