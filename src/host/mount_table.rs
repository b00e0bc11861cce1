//! The kernel's mount table. Cistern learns from it what is mounted: an ordinary stat could hang on dead NFS.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    io::Read,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Instant,
};

use super::error::{HostError, IoContext, Result, if_exists};
use crate::work::tasks::locked;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u32,
    /// The device number, as `major:minor`.
    pub device: String,
    /// The directory of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The options of this mount point alone.
    pub options: String,
    /// Mounts made under this one propagate to its peer group, and to the mounts whose `master` is that group.
    pub peer_group: Option<u32>,
    pub master: Option<u32>,
    pub fs_type: String,
    pub source: PathBuf,
    /// The options of the filesystem, shared by all its mounts.
    pub fs_options: String,
}

impl Mount {
    pub fn is_shared(&self) -> bool {
        self.peer_group.is_some()
    }

    pub fn is_read_only(&self) -> bool {
        self.options.split(',').any(|option| option == "ro")
    }

    /// Whether this is a bind mount of a node in /dev, as a published block volume is.
    pub fn is_device_node(&self) -> bool {
        matches!(self.fs_type.as_str(), "devtmpfs" | "tmpfs")
    }

    /// Whether the mount is read-write but its filesystem has stopped taking writes, as after an I/O error.
    pub fn has_turned_read_only(&self) -> bool {
        !self.is_read_only()
            && self.fs_options.split(',').any(|option| matches!(option, "ro" | "emergency_ro" | "shutdown"))
    }

    /// The address and port of the NFS server.
    pub fn server(&self) -> String {
        self.fs_options.split(',').filter(|option| option.starts_with("addr=") || option.starts_with("port=")).collect()
    }

    /// Whether the two are one mount, which propagation shows under two paths. Blocks.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let parent = |mount: &Self| mount.point.parent()?.metadata().ok().map(|parent| (parent.dev(), parent.ino()));
        self.point.file_name() == other.point.file_name() && parent(self) == parent(other)
    }

    pub fn is_nfs(&self) -> bool {
        matches!(self.fs_type.as_str(), "nfs" | "nfs4")
    }
}

#[derive(Clone)]
pub struct MountTable(Arc<[Mount]>);

/// This process's table as it was last read, and when that read began.
static LAST_READ: Mutex<Option<(Instant, MountTable)>> = Mutex::new(None);

impl FromIterator<Mount> for MountTable {
    fn from_iter<I: IntoIterator<Item = Mount>>(mounts: I) -> Self {
        Self(mounts.into_iter().collect())
    }
}

impl MountTable {
    pub fn read() -> Result<Self> {
        let (began, table) = (Instant::now(), Self::of_process("self")?);
        let mut last = locked(&LAST_READ);
        if last.as_ref().is_none_or(|(other, _)| *other < began) {
            *last = Some((began, table.clone()));
        }
        Ok(table)
    }

    /// The outcome of the latest `read`.
    pub(super) fn last_read() -> Option<Self> {
        locked(&LAST_READ).as_ref().map(|(_, table)| table.clone())
    }

    pub fn of_process(process: impl std::fmt::Display) -> Result<Self> {
        // procfs reports no size, and a buffer that starts small takes a system call for each doubling.
        let mut text = Vec::with_capacity(1 << 16);
        fs::File::open(format!("/proc/{process}/mountinfo"))
            .and_then(|mut file| file.read_to_end(&mut text))
            .doing("read the mount table")?;
        Self::parse(&text)
    }

    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let mounts = lines.map(|line| {
            parse_line(line).ok_or_else(|| HostError::unreadable("the mount table", String::from_utf8_lossy(line)))
        });
        mounts.collect()
    }

    /// The topmost mount at `point`, which must come from `resolve`.
    pub fn at(&self, point: &Path) -> Option<&Mount> {
        self.0.iter().rfind(|mount| mount.point == point)
    }

    /// The topmost mount that contains `path`, which must be free of symlinks.
    pub fn above(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|point| self.at(point))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.0.iter()
    }
}

/// A path as the mount table would spell it. The last component is never examined, since it may be a dead mount.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(path.into()) };
    match if_exists(fs::canonicalize(parent)).doing(format_args!("resolve {}", parent.display()))? {
        Some(parent) => Ok(parent.join(name)),
        None => Ok(resolve(parent)?.join(name)),
    }
}

/// The statistics of the mounts that keep any, as NFS does, by mount point. No server is asked.
pub fn read_statistics() -> Result<HashMap<PathBuf, String>> {
    Ok(parse_statistics(&fs::read("/proc/self/mountstats").doing("read the mounts' statistics")?))
}

/// Each mount has a line `device SOURCE mounted on POINT ...`, and its statistics follow that line, indented.
fn parse_statistics(text: &[u8]) -> HashMap<PathBuf, String> {
    let (mut all, mut point) = (HashMap::<PathBuf, String>::new(), None);
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if !line.first().is_some_and(u8::is_ascii_whitespace) {
            point = line.split(|byte| *byte == b' ').nth(4).map(unescape);
            // A mount hides the earlier one at its point.
            point.as_ref().and_then(|point| all.remove(point));
        } else if let Some(point) = &point {
            all.entry(point.clone()).or_default().push_str(&String::from_utf8_lossy(line));
        }
    }
    all
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    let number = |field: &[u8]| str::from_utf8(field).ok()?.parse().ok();
    let mut fields = line.split(|byte| *byte == b' ');
    let (id, device) = (number(fields.next()?)?, fields.nth(1)?);
    let (root, point, options) = (fields.next()?, fields.next()?, fields.next()?);
    let [peer_group, master] = [b"shared:", b"master:"].map(|tag| {
        fields.clone().take_while(|field| *field != b"-").find_map(|field| number(field.strip_prefix(tag)?))
    });
    let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
    Some(Mount {
        id,
        device: text(device),
        root: unescape(root),
        point: unescape(point),
        options: text(options),
        peer_group,
        master,
        fs_type: text(fields.next()?),
        source: unescape(fields.next()?),
        fs_options: text(fields.next()?),
    })
}

/// Decodes a path, in which the kernel writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        field = if let (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..]) = (first, rest) {
            bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
            rest
        } else {
            bytes.push(*first);
            rest
        };
    }
    OsString::from_vec(bytes).into()
}

pub fn is_on_root_mount(path: &Path) -> Result<bool> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let mount_of = |path: &Path| {
        statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID)
            .map(|found| found.stx_mnt_id)
            .doing(format_args!("look at {}", path.display()))
    };
    Ok(mount_of(path)? == mount_of(Path::new("/"))?)
}

#[cfg(test)]
impl Mount {
    /// A writable mount at `/mnt`.
    pub fn example(fs_type: &str, fs_options: &str) -> Self {
        parse_line(format!("1 0 8:0 / /mnt rw - {fs_type} source {fs_options}").as_bytes()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_directory_is_on_the_root_mount_unless_another_is_above_it() {
        assert!(
            is_on_root_mount(Path::new("/proc/..")).unwrap() && !is_on_root_mount(Path::new("/proc/self")).unwrap()
        );
    }

    #[test]
    fn the_top_of_a_stack_is_found() {
        let table = MountTable::parse(
            b"30 1 253:3 / /mnt/a\\040b rw,noatime shared:1 master:2 - ext4 /dev/dm-3 rw\n\
              31 30 0:40 /sub /mnt/a\\040b ro - nfs4 nas:/x rw,vers=4.2\n\
              32 1 0:41 / /mnt/c rw - tmpfs  rw\n",
        )
        .unwrap();
        let top = table.at(Path::new("/mnt/a b")).unwrap();
        assert!(top.is_nfs() && top.is_read_only());
        assert_eq!((top.root.to_str(), top.source.to_str()), (Some("/sub"), Some("nas:/x")));
        assert_eq!(table.at(Path::new("/mnt/c")).unwrap().source, PathBuf::new());
        assert_eq!(table.at(Path::new("/mnt")), None);
        assert_eq!(table.above(Path::new("/mnt/a b/c")), Some(top));
        assert_eq!(table.iter().map(Mount::is_shared).collect::<Vec<_>>(), [true, false, false]);
    }

    #[test]
    fn statistics_are_those_of_the_topmost_mount() {
        let all = parse_statistics(
            b"device nas:/x mounted on /mnt/a\\040b with fstype nfs statvers=1.1\n\tage:\t9\n\n\
              device /dev/vda mounted on /srv with fstype ext4\n\
              device nas:/y\\040z mounted on /mnt/a\\040b with fstype nfs4 statvers=1.1\n\tage:\t1\n\tREAD: 2\n",
        );
        assert_eq!(all, HashMap::from([("/mnt/a b".into(), "\tage:\t1\n\tREAD: 2\n".into())]));
    }

    #[test]
    fn a_truncated_line_is_an_error_not_an_empty_table() {
        assert!(MountTable::parse(b"30 1 253:3 / /mnt rw").is_err());
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_path_survives_the_kernels_escaping(path in prop::collection::vec(prop::sample::select(b" \t\n\\-0147a\xff"), 1..20)) {
            let escape = |byte: &u8| if b" \t\n\\".contains(byte) { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] };
            let line = [b"1 1 0:1 / ".to_vec(), path.iter().flat_map(escape).collect(), b" rw - xfs x rw".to_vec()].concat();
            prop_assert_eq!(parse_line(&line).unwrap().point.into_os_string().into_vec(), path);
        }
    }
}
