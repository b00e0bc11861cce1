//! What is mounted at a path, at a cost that does not grow with the number of mounts.
//!
//! The kernel says which mount a path is on without asking the filesystem's server, and the table as it was last read
//! describes that mount. Whenever the two leave a doubt, the caller has to read the table.

use std::{fs, io, path::Path};

use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, Statx, StatxAttributes, StatxFlags, statvfs, statx};

use super::{
    device::Device,
    error::if_exists,
    mount_table::{Mount, MountTable},
};

pub enum Glance {
    Nothing,
    /// A filesystem that is mounted for writing, and still takes writes.
    Writable(Mount),
    Unknown,
}

/// `point` must come from `mount_table::resolve`. Blocks.
pub fn glance(point: &Path) -> Glance {
    match if_exists(look_up(point)) {
        Ok(None) => Glance::Nothing,
        Ok(Some(found)) if !found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => Glance::Unknown,
        Ok(Some(found)) if !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => Glance::Nothing,
        Ok(Some(found)) => last_seen(point, &found).filter(takes_writes).map_or(Glance::Unknown, Glance::Writable),
        Err(_) => Glance::Unknown,
    }
}

/// The id of the mount that has `path`, or else its nearest ancestor that exists. Blocks.
pub fn mount_id(path: &Path) -> Option<u64> {
    path.ancestors().find_map(|path| if_exists(look_up(path)).transpose())?.ok().map(|found| found.stx_mnt_id)
}

fn look_up(path: &Path) -> io::Result<Statx> {
    Ok(statx(
        CWD,
        path,
        AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC,
        StatxFlags::MNT_ID,
    )?)
}

/// The kernel reuses the ids of mounts, so the place and the device must agree too.
fn last_seen(point: &Path, found: &Statx) -> Option<Mount> {
    let table = MountTable::last_read()?;
    let mount = table.iter().find(|mount| u64::from(mount.id) == found.stx_mnt_id)?;
    let device = format!("{}:{}", found.stx_dev_major, found.stx_dev_minor);
    (mount.point == point && mount.device == device).then(|| mount.clone())
}

/// A filesystem turns read-only after an error without any change to the mounts, so this asks afresh.
fn takes_writes(mount: &Mount) -> bool {
    let is_writable = || statvfs(&mount.point).is_ok_and(|stats| !stats.f_flag.contains(StatVfsMountFlags::RDONLY));
    !mount.is_read_only()
        && !mount.has_turned_read_only()
        && match mount.fs_type.as_str() {
            "xfs" => is_writable(),
            "ext4" => {
                is_writable()
                    && ext4_options(mount)
                        .is_some_and(|fs_options| !Mount { fs_options, ..mount.clone() }.has_turned_read_only())
            }
            _ => mount.is_nfs(),
        }
}

/// From Linux 6.15 on, an ext4 that has stopped says so only in its options.
fn ext4_options(mount: &Mount) -> Option<String> {
    let file = Path::new("/proc/fs/ext4").join(Device::of(mount)?.path().file_name()?).join("options");
    Some(fs::read_to_string(file).ok()?.replace('\n', ","))
}
