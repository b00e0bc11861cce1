//! Mounts a volume's filesystem or an NFS export, and turns the kernel's refusals into errors that name the cause.

use std::{io, path::Path, time::Duration};

use nix::libc;

use super::error::Result;
use crate::{
    host::{
        command::Tool,
        device::Device,
        error::{HostError, IoContext},
        mount::mount_filesystem,
    },
    model::{capability::Content, mount_options::MountOptions},
};

pub const MOUNT_NFS: Tool = Tool { program: "mount.nfs", package: "nfs-common" };

const NFS_DEADLINE: Duration = Duration::from_secs(40);

pub fn mount_device(device: &Device, content: Content, point: &Path, options: &MountOptions) -> Result<()> {
    // XFS refuses a second filesystem with the same UUID, and a tenant can choose its UUID.
    let all = if content == Content::Xfs { options.clone().with_default("nouuid") } else { options.clone() };

    let mounted = mount_filesystem(&device.path(), content.name(), point, all.iter());
    let problem = match mounted.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::EINVAL) if options.is_empty() => format!("it holds no sound {content} filesystem"),
        Some(libc::EINVAL) => format!("{content} rejects one of the options {options}, or the filesystem is not sound"),
        Some(libc::EROFS) => "its journal must be replayed, and the device is read-only".into(),
        Some(libc::ENODEV) => format!("this node's kernel has no {content}"),
        _ => return Ok(mounted.doing(format_args!("mount {device} on {}", point.display()))?),
    };
    let problem = format!("{problem}; the node's kernel log has more");
    Err(HostError::MountRefused { what: device.to_string(), problem }.into())
}

pub async fn mount_nfs(source: &str, point: &Path, options: &MountOptions) -> Result<()> {
    // `retry=0`: the caller retries and can say why, while mount.nfs would try for two minutes in silence.
    // `nosharecache`: with a shared superblock, two volumes of one export look like one in the mount table, and kubelet
    // then unstages neither. Nor could they have different SELinux contexts.
    let all = options.clone().with_default("retry=0").with_default("nosharecache");
    let command = MOUNT_NFS.command().arg(source).arg(point).args(["-n", "-o", &all.joined()]).deadline(NFS_DEADLINE);
    match command.dying_with_us().run().await {
        Err(HostError::Command { output, .. }) => Err(HostError::MountRefused {
            what: source.into(),
            problem: format!("{output}; check the server, its exports and the mount options {options}"),
        }
        .into()),
        Err(HostError::Timeout { limit, .. }) => {
            Err(HostError::Timeout { what: format!("mounting {source}"), limit }.into())
        }
        Err(error) => Err(error.into()),
        Ok(_) => Ok(()),
    }
}
