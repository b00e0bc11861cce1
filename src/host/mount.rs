//! Mounts, bind mounts and unmounts.

use std::{fs, io, path::Path, time::Duration};

use nix::libc;
use sys_mount::{MountBuilder, MountFlags, UnmountFlags};

use super::{
    command::Tool,
    error::{IoContext, Result, if_exists},
    mount_table::{Mount, MountTable},
};
use crate::work::{crash, tasks::blocking};

const UMOUNT: Tool = Tool { program: "umount", package: "mount" };
const NFS_UNMOUNT_CHECK_INTERVAL: Duration = Duration::from_secs(5);

const NOSYMFOLLOW: MountFlags = MountFlags::from_bits_retain(256);
const ATIME: MountFlags = MountFlags::NOATIME.union(MountFlags::RELATIME).union(MountFlags::STRICTATIME);

/// The options that belong to one mount point: the word that sets each, and the word that clears it.
const POINT_FLAGS: [(MountFlags, &str, &str); 9] = [
    (MountFlags::RDONLY, "ro", "rw"),
    (MountFlags::NOSUID, "nosuid", "suid"),
    (MountFlags::NODEV, "nodev", "dev"),
    (MountFlags::NOEXEC, "noexec", "exec"),
    (MountFlags::NOATIME, "noatime", "atime"),
    (MountFlags::NODIRATIME, "nodiratime", "diratime"),
    (MountFlags::RELATIME, "relatime", "norelatime"),
    (MountFlags::STRICTATIME, "strictatime", "nostrictatime"),
    (NOSYMFOLLOW, "nosymfollow", "symfollow"),
];

/// Options for fstab, which mean nothing to the kernel.
const FSTAB_WORDS: [&str; 5] = ["defaults", "auto", "noauto", "nofail", "_netdev"];

/// Splits options into the mount point's flags and the text that the filesystem reads.
fn split<'a>(options: impl Iterator<Item = &'a str>) -> (MountFlags, String) {
    let (mut flags, mut data) = (MountFlags::empty(), Vec::new());
    for option in options.filter(|option| !FSTAB_WORDS.contains(option)) {
        match POINT_FLAGS.iter().find(|(_, set, clear)| option == *set || option == *clear) {
            Some((flag, set, _)) if option == *set && ATIME.contains(*flag) => flags = flags.difference(ATIME) | *flag,
            Some((flag, set, _)) => flags.set(*flag, option == *set),
            None => data.push(option),
        }
    }
    (flags, data.join(","))
}

/// Whether the option belongs to the filesystem, so that a bind mount cannot change it.
pub fn is_filesystem_option(option: &str) -> bool {
    !split(std::iter::once(option)).1.is_empty()
}

pub fn mount_filesystem<'a>(
    device: &Path,
    fs_type: &str,
    point: &Path,
    options: impl Iterator<Item = &'a str>,
) -> io::Result<()> {
    let (flags, data) = split(options);
    MountBuilder::default().fstype(fs_type).flags(flags).data(&data).mount(device, point).map(|_| crash::point("mount"))
}

pub fn bind(source: &Path, point: &Path) -> Result<()> {
    call(source, point, MountFlags::BIND).doing(format_args!("bind {} to {}", source.display(), point.display()))
}

/// Binds `source` to `point` with `options` on top of its own flags.
///
/// A remount changes one mount, not the copies that have already propagated to the host. So when the flags differ
/// they are set on `scratch`, and that is bound: `point` is never, anywhere, writable by mistake.
pub fn bind_with(source: &Mount, point: &Path, options: &[&str], scratch: &Path) -> Result<()> {
    let (own, _) = split(source.options.split(','));
    let (wanted, _) = split(source.options.split(',').chain(options.iter().copied()));
    let wanted = wanted | (own & MountFlags::RDONLY);
    if wanted == own {
        return bind(&source.point, point);
    }
    clear_scratch(scratch)?;
    fs::create_dir(scratch).doing(format_args!("create {}", scratch.display()))?;
    let bound = bind(&source.point, scratch)
        .and_then(|()| call(scratch, scratch, MountFlags::BIND | MountFlags::REMOUNT | wanted).doing("set mount flags"))
        .and_then(|()| bind(scratch, point));
    clear_scratch(scratch).and(bound)
}

/// Detaches and removes a temporary mount point. Open handles keep working.
pub fn clear_scratch(scratch: &Path) -> Result<()> {
    while detach(scratch).is_ok() {}
    if_exists(fs::remove_dir(scratch)).map(drop).doing(format_args!("remove {}", scratch.display()))
}

/// Unmounts, never lazily or by force: a busy filesystem stays mounted, and the call fails.
pub fn unmount(point: &Path) -> io::Result<()> {
    sys_mount::unmount(point, UnmountFlags::from_bits_retain(libc::UMOUNT_NOFOLLOW))
        .inspect(|()| crash::point("unmount"))
}

/// Unmounts what may be the last mount of a flushed NFS filesystem. The kernel then closes its session, which hangs
/// while the server is down. So a child process unmounts, and is left running once the mount has left the table.
pub async fn unmount_nfs(point: &Path) -> Result<()> {
    let umount =
        UMOUNT.command().args(["--lazy", "--no-canonicalize", "--internal-only", "--no-mtab", "--"]).arg(point);
    let mut unmounting = tokio::spawn(umount.deadline(Duration::from_hours(24)).dying_with_us().run());
    loop {
        if let Ok(outcome) = tokio::time::timeout(NFS_UNMOUNT_CHECK_INTERVAL, &mut unmounting).await {
            return outcome.doing("wait for umount")?.map(drop);
        }
        // On a busy node `umount` may not have detached the mount yet, and the next caller to unmount it would hang.
        if blocking(MountTable::read).await?.at(point).is_none() {
            tracing::warn!(point = %point.display(), "not waiting for the NFS server to acknowledge the unmount");
            return Ok(());
        }
    }
}

/// Unmounts lazily: the mount point is free at once, and open files keep the filesystem alive.
pub fn detach(point: &Path) -> io::Result<()> {
    sys_mount::unmount(point, UnmountFlags::DETACH | UnmountFlags::from_bits_retain(libc::UMOUNT_NOFOLLOW))
}

fn call(source: &Path, point: &Path, flags: MountFlags) -> io::Result<()> {
    MountBuilder::default().fstype("none").flags(flags).mount(source, point).map(|_| crash::point("bind"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_words_override_earlier_ones_and_the_rest_is_data() {
        let options = ["defaults", "ro", "noatime", "discard", "nosuid", "rw", "relatime", "context=\"a,b\""];
        let (flags, data) = split(options.into_iter());
        assert_eq!(flags, MountFlags::NOSUID | MountFlags::RELATIME);
        assert_eq!(data, "discard,context=\"a,b\"");
    }
}
