//! Loop devices, through `losetup`. Direct I/O is used wherever the storage beneath makes it safe.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::sys::stat::{Mode, SFlag, mknod};

use super::{
    command::Tool,
    device::Device,
    error::{HostError, IoContext, Result, if_exists},
    stable_pages,
};
use crate::work::tasks::blocking;

pub const LOSETUP: Tool = Tool { program: "losetup", package: "mount" };

pub async fn attach(file: &Path) -> Result<Device> {
    // A fixed sector size keeps a filesystem mountable if its file moves to another kind of disk.
    set_up(file, &["--sector-size", "512"]).await
}

/// Finds or attaches a read-only loop device over `device`. A read-only bind mount of a device node
/// would not stop writes.
pub async fn read_only_view(device: &Device) -> Result<Device> {
    let viewed = device.clone();
    let is_view = move |view: &Device| view.view_of().as_ref() == Some(&viewed) && !view.is_detaching();
    let existing = blocking(move || Device::all().map(|all| all.into_iter().find(is_view)));
    if let Some(view) = existing.await? {
        return Ok(view);
    }
    let viewed = device.clone();
    let sector = blocking(move || viewed.sector_size()).await?;
    set_up(&device.path(), &["--read-only", "--sector-size", &sector.to_string()]).await
}

async fn set_up(file: &Path, flags: &[&str]) -> Result<Device> {
    let mut command = LOSETUP.command().args(["--find", "--show"]).args(flags);
    let (probed, is_read_only) = (file.to_owned(), flags.contains(&"--read-only"));
    let is_safe = move |file: &Path| is_read_only || stable_pages::are_needed(file).is_ok_and(|needed| !needed);
    if blocking::<_, HostError>(move || Ok(takes_direct_io(&probed) && is_safe(&probed))).await? {
        // Without direct I/O, every block is cached twice.
        command = command.arg("--direct-io=on");
    }
    let output = command.arg(file).run().await?;
    Device::at(Path::new(output.trim())).ok_or_else(|| HostError::unreadable("losetup's output", output))
}

fn takes_direct_io(file: &Path) -> bool {
    File::options().read(true).custom_flags(nix::libc::O_DIRECT).open(file).is_ok()
}

/// Attaches `device` through a temporary device node at `alias`. Sysfs goes on showing that path as the backing file.
pub async fn attach_as(alias: PathBuf, device: Device) -> Result<Device> {
    let node = alias.clone();
    let sector = blocking(move || {
        let create = || {
            if_exists(fs::remove_file(&node))?;
            let number = device.path().metadata()?.rdev();
            io::Result::Ok(mknod(&node, SFlag::S_IFBLK, Mode::S_IRUSR | Mode::S_IWUSR, number)?)
        };
        create().doing(format_args!("make {}", node.display())).and_then(|()| device.sector_size())
    });
    let attached = set_up(&alias, &["--sector-size", &sector.await?.to_string()]).await;
    blocking(move || fs::remove_file(&alias).doing(format_args!("remove {}", alias.display()))).await.and(attached)
}

/// Detaches a loop device. One that is still open goes when its last user closes it.
pub async fn detach(device: &Device) -> Result<()> {
    change(device, "--detach").await
}

/// Makes the device as large as its backing file is now.
pub async fn resize(device: &Device) -> Result<()> {
    change(device, "--set-capacity").await
}

pub async fn turn_off_direct_io(device: &Device) -> Result<()> {
    change(device, "--direct-io=off").await
}

async fn change(device: &Device, option: &str) -> Result<()> {
    LOSETUP.command().arg(option).arg(device.path()).run().await.map(drop)
}
