//! Keeps file handles good when a filesystem comes back as another device, and tells a share from its snapshots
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
use crate::{host::error::IoContext, model::id::digest, pods::error::Result};

/// libblkid's own. It ignores a variable that names another once Ganesha has acted as a client's user.
pub const CACHE_DIRECTORY: &str = "/run/blkid";

const NODE_PREFIX: &str = "/dev/cistern-";
/// In the handles of every share on XFS that format 1 has served. Nodes keep those for as long as they stay mounted.
const FORMAT1_UUID: Uuid = Uuid::from_u128(0xc157_e4a1_0000_4000_8000_0000_0000_0001);

/// It blocks.
pub fn pin(volume: &Path, name: &str, is_format1: bool, snapshots: &[Snapshot]) -> Result<()> {
    let uuid_of = |name: &str| digest(&[name]).parse::<Uuid>().map_err(io::Error::other);
    let pin = || {
        let (mut filesystems, device) = (Vec::new(), volume.metadata()?.dev());
        if is_format1 {
            let is_xfs = statfs(volume)?.filesystem_type() == XFS_SUPER_MAGIC;
            filesystems.extend(is_xfs.then_some((device, FORMAT1_UUID)));
        } else if major(device) != 0 {
            // btrfs shows no device, and each copy of it has a lasting id of its own.
            filesystems.push((device, uuid_of(name)?));
        }
        for snapshot in snapshots {
            filesystems.push((snapshot.device, uuid_of(&snapshot.name)?));
        }
        let entries = filesystems.into_iter().map(|(device, uuid)| entry(device, uuid));
        fs::write(Path::new(CACHE_DIRECTORY).join("blkid.tab"), entries.collect::<io::Result<String>>()?)
    };
    Ok(pin().doing("give the filesystems lasting ids")?)
}

/// libblkid first looks for a node with the device's number.
fn entry(device: u64, uuid: Uuid) -> io::Result<String> {
    let node = format!("{NODE_PREFIX}{device}");
    if !Path::new(&node).exists() {
        mknod(node.as_str(), SFlag::S_IFBLK, Mode::empty(), device)?;
    }
    Ok(format!("<device DEVNO=\"{device:#06x}\" TIME=\"1.0\" UUID=\"{uuid}\" TYPE=\"xfs\">{node}</device>\n"))
}
