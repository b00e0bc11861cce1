//! Keeps file handles good when the volume comes back as another device.
//!
//! Ganesha puts an id of the filesystem into each handle, whatever `Filesystem_Id` says: its UUID if libblkid knows
//! one, and else what statfs gives. On XFS that is the device's number. The pod may not read the device, and libblkid
//! then trusts its cache, so the UUID is put there.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::sys::{
    stat::{Mode, SFlag, mknod},
    statfs::{XFS_SUPER_MAGIC, statfs},
};

use crate::model::error::{IoContext, Result, if_exists};

const NODE: &str = "/dev/cistern-share";
/// It is part of every handle, so it never changes.
const UUID: &str = "c157e4a1-0000-4000-8000-000000000001";

/// Returns the variable that Ganesha needs, if it needs one. It blocks.
pub fn pin(volume: &Path, run_directory: &Path) -> Result<Option<(&'static str, PathBuf)>> {
    let pin = || {
        if statfs(volume)?.filesystem_type() != XFS_SUPER_MAGIC {
            return Ok(None);
        }
        let (device, cache) = (volume.metadata()?.dev(), run_directory.join("blkid.tab"));
        if_exists(fs::remove_file(NODE))?;
        mknod(NODE, SFlag::S_IFBLK, Mode::empty(), device)?;
        let entry = format!(r#"<device DEVNO="{device:#06x}" TIME="1.0" UUID="{UUID}" TYPE="xfs">{NODE}</device>"#);
        fs::write(&cache, entry + "\n").map(|()| Some(("BLKID_FILE", cache)))
    };
    pin().doing("give the filesystem a lasting id")
}
