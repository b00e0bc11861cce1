//! Creates, grows and trims filesystems. Features are pinned to what Linux 5.10 mounts, whatever the
//! tools' defaults are.

use std::{os::unix::fs::FileExt, path::Path, time::Duration};

use super::{
    error::Result,
    pool::Pool,
    stack::{self, DeviceStack},
};
use crate::{
    host::{
        command::Tool,
        device::Device,
        error::{HostError, IoContext},
    },
    model::{capability::Content, error::ModelError, id::VolumeId, settings::Settings},
    work::tasks::blocking,
};

pub const MKFS_EXT4: Tool = Tool { program: "mkfs.ext4", package: "e2fsprogs" };
pub const MKFS_XFS: Tool = Tool { program: "mkfs.xfs", package: "xfsprogs" };
pub const MKFS_BTRFS: Tool = Tool { program: "mkfs.btrfs", package: "btrfs-progs" };
const DEADLINE: Duration = Duration::from_mins(10);

const EXT4_FEATURES: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,\
                             sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum";

type Version = (u32, u32);

pub fn mkfs_tool(content: Content) -> Option<Tool> {
    match content {
        Content::Block => None,
        Content::Ext4 => Some(MKFS_EXT4),
        Content::Xfs => Some(MKFS_XFS),
        Content::Btrfs => Some(MKFS_BTRFS),
    }
}

/// Runs mkfs, overwriting whatever is there. Only the volume's format mark may permit this call.
pub async fn format(device: &Device, content: Content, settings: &Settings) -> Result<()> {
    let Some(tool) = mkfs_tool(content) else { return Ok(()) };
    let version = if content == Content::Ext4 { (0, 0) } else { version_of(tool).await? };
    let arguments = all_arguments(content, version, settings);
    tool.command().args(arguments).arg(device.path()).deadline(DEADLINE).run().await?;
    Ok(())
}

/// The class's options win over Cistern's defaults, and a `blockSize` that was chosen wins over both.
fn all_arguments(content: Content, version: Version, settings: &Settings) -> Vec<String> {
    let sized = |size: u16| match content {
        Content::Ext4 => vec!["-b".into(), size.to_string()],
        Content::Xfs => vec!["-b".into(), format!("size={size}")],
        Content::Btrfs | Content::Block => Vec::new(),
    };
    let mut all: Vec<String> = arguments(content, version).into_iter().map(String::from).chain(sized(4096)).collect();
    all.extend(settings.mkfs_options.iter().flat_map(|options| options.split(' ')).map(String::from));
    all.extend(settings.block_size.into_iter().flat_map(sized));
    if content == Content::Xfs { without_repeats(&all) } else { all }
}

/// Keeps the last value of each `-FLAG KEY=VALUE`. The other tools do that themselves, and mkfs.xfs refuses a repeat.
fn without_repeats(words: &[String]) -> Vec<String> {
    let (mut options, mut words): (Vec<(&str, Option<&str>)>, _) = (Vec::new(), words.iter().peekable());
    while let Some(word) = words.next() {
        let (flag, joined) = word.split_at_checked(2).filter(|_| word.starts_with('-')).unwrap_or((word, ""));
        let values =
            if joined.is_empty() { words.next_if(|next| !next.starts_with('-')).map(|it| &**it) } else { Some(joined) };
        let key = |value: Option<&str>| value.and_then(|value| value.split('=').next().map(String::from));
        for value in values.map_or(vec![None], |values| values.split(',').map(Some).collect()) {
            options.retain(|earlier| (earlier.0, key(earlier.1)) != (flag, key(value)));
            options.push((flag, value));
        }
    }
    options.into_iter().flat_map(|(flag, value)| [Some(flag), value]).flatten().map(String::from).collect()
}

/// The filesystem on a device, if it is one that Cistern mounts. `None` never permits a format.
pub async fn identify(device: &Device) -> Result<Option<Content>> {
    let blkid = Tool { program: "blkid", package: "util-linux" }.command();
    match blkid.args(["--probe", "--output", "value", "--match-tag", "TYPE"]).arg(device.path()).query().await {
        // blkid fails silently when it finds nothing.
        Err(HostError::Command { output, .. }) if output.is_empty() => Ok(None),
        found => Ok(Content::filesystem(found?.trim()).ok()),
    }
}

/// Grows the filesystem mounted at `point` to fill its device, if it does not already.
pub async fn grow(device: &Device, content: Content, point: &Path) -> Result<()> {
    let command = match content {
        Content::Block => return Ok(()),
        Content::Ext4 => Tool { program: "resize2fs", package: "e2fsprogs" }.command().arg(device.path()),
        Content::Xfs => Tool { program: "xfs_growfs", package: "xfsprogs" }.command().arg("-d").arg(point),
        Content::Btrfs => {
            Tool { program: "btrfs", package: "btrfs-progs" }.command().args(["filesystem", "resize", "max"]).arg(point)
        }
    };
    match command.deadline(DEADLINE).run().await {
        Err(HostError::Command { output, .. }) if output.contains("Permission denied to resize") => {
            let problem = "the kernel will not grow its ext4: Cistern needs CAP_SYS_RESOURCE, \
                           and the filesystem must have no errors";
            Err(ModelError::wrong_use(device, problem).into())
        }
        Err(error) => Err(error.into()),
        Ok(_) => Ok(()),
    }
}

pub async fn trim(point: &Path) -> Result<()> {
    Tool { program: "fstrim", package: "util-linux" }.command().arg(point).deadline(DEADLINE).run().await?;
    Ok(())
}

/// Like `renew_btrfs_id_on`, for a volume that is not open. Closes its stack again.
pub async fn renew_btrfs_id(pool: &dyn Pool, id: &VolumeId) -> Result<()> {
    renew_btrfs_id_on(&DeviceStack::open(pool, id).await?).await?;
    stack::close(id).await
}

/// Gives a copied btrfs a filesystem id of its own. The kernel takes two devices with one id for the same filesystem.
pub async fn renew_btrfs_id_on(stack: &DeviceStack) -> Result<()> {
    const LOG_ROOT_OFFSET: u64 = 0x1_0060;
    let (device, pin) = (stack.top(), stack.pin().await?);
    let (pin, has_log) = blocking(move || {
        let mut log_root = [0; 8];
        pin.read_exact_at(&mut log_root, LOG_ROOT_OFFSET)
            .doing("read the superblock")
            .map(|()| (pin, log_root != [0; 8]))
    })
    .await?;
    if has_log {
        // The source crashed and has not been mounted since. Writing now would lose the synced data in the log.
        tracing::warn!(%device, "the copy keeps its source's id, so the two cannot be mounted at the same time");
    } else {
        let btrfstune = Tool { program: "btrfstune", package: "btrfs-progs" }.command();
        btrfstune.args(["-f", "-m"]).arg(device.path()).run().await?;
    }
    drop(pin);
    Ok(())
}

/// The arguments of mkfs. A tool refuses to switch off a feature that it does not know, so each switch
/// has a first version.
fn arguments(content: Content, version: Version) -> Vec<&'static str> {
    let groups: &[(Version, &[&str])] = match content {
        Content::Block => &[],
        // The sizes suit a volume that starts small and grows; no blocks are reserved for root.
        Content::Ext4 => &[
            ((0, 0), &["-q", "-F", "-T", "default", "-I", "256", "-m", "0"]),
            ((0, 0), &["-E", "nodiscard", "-O", EXT4_FEATURES]),
        ],
        Content::Xfs => &[
            ((0, 0), &["-q", "-f", "-K", "-m", "crc=1,finobt=1,reflink=1,rmapbt=0"]),
            ((5, 10), &["-m", "bigtime=1,inobtcount=1"]),
            ((5, 19), &["-i", "nrext64=0"]),
            ((6, 10), &["-i", "exchange=0", "-n", "parent=0"]),
            ((6, 13), &["-m", "metadir=0"]),
        ],
        Content::Btrfs => &[
            ((0, 0), &["-q", "-f", "-K", "-O", "extref,skinny-metadata,no-holes"]),
            ((6, 3), &["-O", "^block-group-tree"]),
        ],
    };
    groups.iter().filter(|(since, _)| version >= *since).flat_map(|(_, arguments)| arguments.iter().copied()).collect()
}

async fn version_of(tool: Tool) -> Result<Version, HostError> {
    let output = tool.command().arg("-V").query().await?;
    parse_version(&output).ok_or_else(|| HostError::unreadable(format!("the version of {}", tool.program), output))
}

fn parse_version(output: &str) -> Option<Version> {
    output.split_whitespace().find_map(|word| {
        let mut numbers = word.trim_start_matches('v').split(['.', '-']).map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_in_each_tools_banner() {
        assert_eq!(parse_version("mkfs.xfs version 6.13.0\n"), Some((6, 13)));
        assert_eq!(parse_version("mkfs.btrfs, part of btrfs-progs v6.2\n"), Some((6, 2)));
        assert_eq!(parse_version("usage: mkfs.xfs"), None);
    }

    #[test]
    fn a_classs_options_replace_the_defaults_of_xfs_that_they_name() {
        let mkfs_options = Some("-mreflink=0 -b size=2048 -i size=512,maxpct=5 -f".into());
        let settings = Settings { mkfs_options, block_size: Some(1024), ..Settings::default() };
        assert_eq!(
            all_arguments(Content::Xfs, (5, 0), &settings).join(" "),
            "-q -K -m crc=1 -m finobt=1 -m rmapbt=0 -m reflink=0 -i size=512 -i maxpct=5 -f -b size=1024"
        );
    }

    #[test]
    fn a_feature_is_switched_off_only_in_tools_that_know_it() {
        assert!(!arguments(Content::Xfs, (5, 13)).contains(&"nrext64=0"));
        assert!(arguments(Content::Xfs, (6, 5)).contains(&"nrext64=0"));
    }
}
