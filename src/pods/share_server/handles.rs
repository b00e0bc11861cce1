//! Keeps file handles valid when a filesystem comes back as another device, and tells a share from its snapshots
//! and from other shares: a node that reaches the wrong server gets "stale file handle", not another's files.
//!
//! Ganesha puts an id of the filesystem into each handle, whatever `Filesystem_Id` says: its UUID if libblkid knows
//! one, and else what statfs gives. On XFS that is the device's number, and on ext4 it is the same for all copies.
//! The pod may not read the devices, and libblkid then trusts its cache, so the UUIDs are put there.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use nix::sys::{
    stat::{Mode, SFlag, major, mknod},
    statfs::{XFS_SUPER_MAGIC, statfs},
};
use uuid::Uuid;

use super::snapshots::Snapshot;
use crate::model::{id::digest, share::BLKID_DIRECTORY};

const NODE_PREFIX: &str = "/dev/cistern-";
/// The UUID in the handles of every share on XFS that Ganesha 4 (format 1) has served. Nodes keep those handles for
/// as long as they stay mounted.
const FORMAT1_UUID: Uuid = Uuid::from_u128(0xc157_e4a1_0000_4000_8000_0000_0000_0001);

/// Writes a lasting UUID for the volume and for each snapshot into libblkid's cache. Blocks.
pub fn pin(volume: &Path, name: &str, is_format1: bool, snapshots: &[Snapshot]) -> io::Result<()> {
    let uuid_of = |name: &str| digest(&[name]).parse::<Uuid>().map_err(io::Error::other);
    let (mut filesystems, device) = (Vec::new(), volume.metadata()?.dev());
    if is_format1 {
        let is_xfs = statfs(volume)?.filesystem_type() == XFS_SUPER_MAGIC;
        filesystems.extend(is_xfs.then_some((device, FORMAT1_UUID)));
    } else if major(device) != 0 {
        // Major 0 is btrfs, which shows no device, and whose copies each have a lasting id already.
        filesystems.push((device, uuid_of(name)?));
    }
    for snapshot in snapshots {
        filesystems.push((snapshot.device, uuid_of(&snapshot.name)?));
    }
    let entries = filesystems.into_iter().map(|(device, uuid)| entry(device, uuid));
    fs::write(Path::new(BLKID_DIRECTORY).join("blkid.tab"), entries.collect::<io::Result<String>>()?)
}

/// Returns a line of the cache, and makes the device node that libblkid looks for first.
fn entry(device: u64, uuid: Uuid) -> io::Result<String> {
    let node = format!("{NODE_PREFIX}{device}");
    if !Path::new(&node).exists() {
        mknod(node.as_str(), SFlag::S_IFBLK, Mode::empty(), device)?;
    }
    Ok(format!("<device DEVNO=\"{device:#06x}\" TIME=\"1.0\" UUID=\"{uuid}\" TYPE=\"xfs\">{node}</device>\n"))
}
