//! What a share keeps on its volume: `cistern-share1/data` is exported, and the lock and the list of clients
//! lie beside it, out of clients' reach. The digit is the version of the layout. These functions block.

use std::{
    fs::{self, Permissions, TryLockError},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use nix::sys::statfs::{NFS_SUPER_MAGIC, fstatfs};

use crate::{
    host::{
        dir::Dir,
        error::{IoContext, if_exists},
    },
    model::error::ModelError,
    pods::error::Result,
};

pub const SNAPSHOT_DIRECTORY: &str = ".snapshot";

const HOME: &str = "cistern-share1";
const DATA: &str = "data";
/// The data directory's name until it is complete.
const DRAFT: &str = "data.draft";

pub struct Layout {
    pub data: PathBuf,
    /// Ganesha 4's list of clients, if Ganesha 4 has served this very share. File handles must then keep their form.
    pub format1_recovery: Option<PathBuf>,
    /// The directory `cistern-share1`, locked for as long as the share is served.
    pub home: Dir,
}

impl Layout {
    /// Locks the layout, and creates it on first use.
    /// With `adopt`, what a volume holds before it is first served becomes the share's contents.
    pub fn open(volume: &Path, name: &str, adopt: bool, mode: u32) -> Result<Self> {
        let action = format!("set up {}", volume.join(HOME).display());
        let root = Dir::open(volume).doing(&action)?;
        if fstatfs(root.file()).doing(&action)?.filesystem_type() == NFS_SUPER_MAGIC {
            return Err(ModelError::wrong_use(
                name,
                "an NFS volume cannot be served again; use a class of block storage, or nfsServer.url",
            )
            .into());
        }
        let home = root.child_or_create(HOME, 0o700).doing(&action)?;
        // A pod that was deleted by force may still be running.
        match home.file().try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(ModelError::in_use(name, "an earlier server is still running").into());
            }
            locked => locked.doing(&action)?,
        }
        if !home.contains(DATA).doing(&action)? {
            make_data(&root, &home, adopt, mode).doing(&action)?;
        }
        // A tenant can have written the copy's source, and Ganesha would follow a symlink.
        home.child(DATA).doing(&action)?;
        let (path, recovery) = (volume.join(HOME), format!("recovery-{name}"));
        let format1_recovery = if_exists(home.child(&recovery)).doing(&action)?.map(|_| path.join(recovery));
        Ok(Self { data: path.join(DATA), format1_recovery, home })
    }

    /// Creates `.snapshot`, since Ganesha dies without a real directory to put an export on. Fails if the directory
    /// holds a tenant's files, which the export would hide.
    pub fn make_snapshot_directory(&self) -> io::Result<()> {
        match Dir::open(&self.data)?.child_or_create(SNAPSHOT_DIRECTORY, 0o555)?.entries()?.next() {
            Some(_) => Err(io::ErrorKind::DirectoryNotEmpty.into()),
            None => Ok(()),
        }
    }
}

/// Returns the exported directory on a copy of a share's volume.
pub fn data_on(volume: &Path) -> io::Result<PathBuf> {
    Dir::open(volume)?.child(HOME)?.child(DATA).map(|_| volume.join(HOME).join(DATA))
}

fn make_data(root: &Dir, home: &Dir, adopt: bool, mode: u32) -> io::Result<()> {
    let draft = home.child_or_create(DRAFT, 0o700)?;
    for entry in root.entries()?.collect::<io::Result<Vec<_>>>()? {
        let name = entry.file_name();
        if adopt && name != HOME && name != "lost+found" {
            fs::rename(root.entry(&name), draft.entry(&name))?;
        }
    }
    draft.file().set_permissions(Permissions::from_mode(mode))?;
    fs::rename(home.entry(DRAFT), home.entry(DATA))?;
    Ok(rustix::fs::syncfs(home.file())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_a_plain_volume_keeps_its_files_and_a_copy_of_a_share_gets_handles_of_its_own() {
        let volume = tempfile::tempdir().unwrap();
        fs::create_dir_all(volume.path().join("lost+found")).unwrap();
        fs::create_dir_all(volume.path().join("cistern-share1/data.draft/moved-already")).unwrap();
        fs::write(volume.path().join("data"), "mine").unwrap();
        let first = Layout::open(volume.path(), "first", true, 0o777).unwrap();
        assert_eq!(fs::read_to_string(first.data.join("data")).unwrap(), "mine");
        assert!(first.data.join("moved-already").is_dir() && !first.data.join("lost+found").exists());
        assert!(matches!(
            Layout::open(volume.path(), "first", true, 0o777),
            Err(crate::pods::error::PodError::Model(ModelError::InUse { .. }))
        ));

        first.home.file().unlock().unwrap();
        fs::create_dir(volume.path().join("cistern-share1/recovery-first")).unwrap();
        let copy = Layout::open(volume.path(), "copy", true, 0o777).unwrap();
        assert_eq!((&copy.data, &copy.format1_recovery), (&first.data, &None));
        copy.home.file().unlock().unwrap();
        assert!(Layout::open(volume.path(), "first", true, 0o777).unwrap().format1_recovery.is_some());
    }

    #[test]
    fn snapshots_never_hide_a_tenants_files() {
        let volume = tempfile::tempdir().unwrap();
        let layout = Layout::open(volume.path(), "share", false, 0o777).unwrap();
        layout.make_snapshot_directory().unwrap();
        fs::write(layout.data.join(".snapshot/mine"), "").unwrap();
        assert!(layout.make_snapshot_directory().is_err());
    }

    #[test]
    fn a_symlink_is_never_exported() {
        let volume = tempfile::tempdir().unwrap();
        fs::create_dir(volume.path().join("cistern-share1")).unwrap();
        std::os::unix::fs::symlink("/", volume.path().join("cistern-share1/data")).unwrap();
        assert!(Layout::open(volume.path(), "copy", true, 0o777).is_err());
    }

    #[test]
    fn the_sample_volume_is_served_as_it_is() {
        let volume = tempfile::tempdir().unwrap();
        let sample = crate::formats::sample("share/volume/.");
        assert!(std::process::Command::new("cp").arg("-r").arg(sample).arg(volume.path()).status().unwrap().success());
        let layout = Layout::open(volume.path(), "share", true, 0o777).unwrap();
        assert_eq!(fs::read_to_string(layout.data.join("file")).unwrap(), "old\n");
    }
}
