//! Mounts and unmounts.

use std::{fs, io, path::Path, time::Duration};

use nix::libc;
use sys_mount::{MountBuilder, MountFlags, UnmountFlags};

use super::{
    command::Tool,
    device::Device,
    mount_table::{Mount, MountTable},
};
use crate::{
    model::{
        capability::Content,
        error::{Error, IoContext, Result, if_exists},
        mount_options::MountOptions,
    },
    work::{crash, tasks::blocking},
};

pub const MOUNT_NFS: Tool = Tool { program: "mount.nfs", package: "nfs-common" };
const UMOUNT: Tool = Tool { program: "umount", package: "mount" };
const NFS_DEADLINE: Duration = Duration::from_secs(40);
const NFS_UNMOUNT_PATIENCE: Duration = Duration::from_secs(5);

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

/// Words for fstab, which mean nothing to the kernel.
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

/// The options that belong to the filesystem, and that a bind mount therefore cannot change.
pub fn filesystem_options(options: &MountOptions) -> impl Iterator<Item = &str> {
    options.iter().filter(|option| !split(std::iter::once(*option)).1.is_empty())
}

pub fn mount_device(device: &Device, content: Content, point: &Path, options: &MountOptions) -> Result<()> {
    // XFS refuses a second filesystem with the same UUID, and a tenant can choose its UUID.
    let all = if content == Content::Xfs { options.clone().with_default("nouuid") } else { options.clone() };
    let (flags, data) = split(all.iter());
    let mounted = MountBuilder::default().fstype(content.name()).flags(flags).data(&data).mount(device.path(), point);
    let problem = match mounted.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::EINVAL) if options.is_empty() => format!("it holds no sound {content} filesystem"),
        Some(libc::EINVAL) => format!("{content} rejects one of the options {options}, or the filesystem is not sound"),
        Some(libc::EROFS) => "its journal must be replayed, and the device is read-only".into(),
        Some(libc::ENODEV) => format!("this node's kernel has no {content}"),
        _ => {
            return mounted.map(|_| crash::point("mount")).doing(format_args!("mount {device} on {}", point.display()));
        }
    };
    Err(Error::MountRefused { what: device.to_string(), problem: format!("{problem}; the node's kernel log has more") })
}

pub async fn mount_nfs(source: &str, point: &Path, options: &MountOptions) -> Result<()> {
    // The caller retries, and can say why; mount.nfs would try for two minutes in silence.
    // With a shared superblock, two volumes of one export look like one in the mount table, and kubelet then
    // unstages neither. They could not have different SELinux contexts either.
    let all = options.clone().with_default("retry=0").with_default("nosharecache");
    let command = MOUNT_NFS.command().arg(source).arg(point).args(["-n", "-o", &all.joined()]).deadline(NFS_DEADLINE);
    match command.dying_with_us().run().await {
        Err(Error::Command { output, .. }) => Err(Error::MountRefused {
            what: source.into(),
            problem: format!("{output}; check the server, its exports and the mount options {options}"),
        }),
        Err(Error::Timeout { limit, .. }) => Err(Error::Timeout { what: format!("mounting {source}"), limit }),
        outcome => outcome.map(drop),
    }
}

pub fn bind(source: &Path, point: &Path) -> Result<()> {
    call(source, point, MountFlags::BIND).doing(format_args!("bind {} to {}", source.display(), point.display()))
}

/// Binds `source` to `point` with `options` on top of its own flags.
///
/// A remount changes one mount, not the copies that have already propagated to the host. So when the flags differ
/// they are set on `scratch`, and that is bound: `point` is never, anywhere, writable by mistake.
pub fn bind_with(source: &Mount, point: &Path, options: &MountOptions, scratch: &Path) -> Result<()> {
    let (own, _) = split(source.options.split(','));
    let (wanted, _) = split(source.options.split(',').chain(options.iter()));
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

/// Takes away a temporary mount point. Open handles keep working.
pub fn clear_scratch(scratch: &Path) -> Result<()> {
    while detach(scratch).is_ok() {}
    if_exists(fs::remove_dir(scratch)).map(drop).doing(format_args!("remove {}", scratch.display()))
}

/// Never lazy or forced: a filesystem that is busy stays mounted, and the caller hears of it.
pub fn unmount(point: &Path) -> io::Result<()> {
    sys_mount::unmount(point, UnmountFlags::from_bits_retain(libc::UMOUNT_NOFOLLOW))
        .inspect(|()| crash::point("unmount"))
}

/// Takes away what may be the last mount of a flushed NFS filesystem. The kernel then takes leave of the server, which
/// lasts as long as the server is away; so a process does that, and is left to it after a while.
pub async fn unmount_nfs(point: &Path) -> Result<()> {
    let umount =
        UMOUNT.command().args(["--lazy", "--no-canonicalize", "--internal-only", "--no-mtab", "--"]).arg(point);
    let mut unmounting = tokio::spawn(umount.deadline(Duration::from_hours(24)).dying_with_us().run());
    loop {
        if let Ok(outcome) = tokio::time::timeout(NFS_UNMOUNT_PATIENCE, &mut unmounting).await {
            return outcome.doing("wait for umount")?.map(drop);
        }
        // On a busy node the process may not have got that far, and whoever unmounted in its place would hang.
        if blocking(MountTable::read).await?.at(point).is_none() {
            tracing::warn!(point = %point.display(), "not waiting for the NFS server to acknowledge the unmount");
            return Ok(());
        }
    }
}

/// Takes the mount away at once; whatever still has it open keeps it until it lets go.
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
