//! Loop devices: a file pool's volumes, and read-only views of block volumes.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use super::{command::Tool, device::Device};
use crate::{
    model::{
        error::{Error, Result},
        id::VolumeId,
    },
    work::blocking,
};

pub const LOSETUP: Tool = Tool { program: "losetup", package: "mount" };

pub async fn attach(file: &Path) -> Result<Device> {
    // A fixed sector size keeps a filesystem mountable if its file moves to another kind of disk.
    set_up(file, &["--sector-size", "512"]).await
}

/// A device that refuses writes. A read-only bind mount of a device node would not.
pub async fn read_only_view(device: &Device) -> Result<Device> {
    let viewed = device.clone();
    let existing = blocking(move || {
        Ok(Device::all()?.into_iter().find(|view| view.view_of().as_ref() == Some(&viewed) && !view.is_detaching()))
    });
    if let Some(view) = existing.await? {
        return Ok(view);
    }
    let viewed = device.clone();
    let sector = blocking(move || viewed.sector_size()).await?;
    set_up(&device.path(), &["--read-only", "--sector-size", &sector.to_string()]).await
}

async fn set_up(file: &Path, flags: &[&str]) -> Result<Device> {
    let mut command = LOSETUP.command().args(["--find", "--show"]).args(flags);
    let probed = file.to_owned();
    if blocking(move || Ok(takes_direct_io(&probed))).await? {
        // Otherwise every block is cached twice.
        command = command.arg("--direct-io=on");
    }
    let output = command.arg(file).run().await?;
    Device::at(Path::new(output.trim())).ok_or_else(|| Error::unreadable("losetup's output", output))
}

fn takes_direct_io(file: &Path) -> bool {
    File::options().read(true).custom_flags(nix::libc::O_DIRECT).open(file).is_ok()
}

/// Detaches the volume's loop devices, views first. One that is still open goes when it is closed.
pub async fn detach_all(id: &VolumeId) -> Result<()> {
    for device in loops_of(id).await? {
        let checked = (device.clone(), id.clone());
        // Pinned, so that a name which has just passed to another volume is not detached in its place.
        let Ok(_pin) = blocking(move || checked.0.pin(&checked.1)).await else { continue };
        LOSETUP.command().arg("--detach").arg(device.path()).run().await?;
    }
    Ok(())
}

/// Has the volume's loop devices take up a new size, the views last.
pub async fn resize_all(id: &VolumeId) -> Result<()> {
    for device in loops_of(id).await?.iter().rev() {
        LOSETUP.command().arg("--set-capacity").arg(device.path()).run().await?;
    }
    Ok(())
}

/// Waits out the moment for which udev holds a device open after any change.
pub async fn confirm_detached(id: &VolumeId) -> Result<()> {
    let mut remaining = loops_of(id).await?;
    for _ in 0..40 {
        if remaining.is_empty() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        remaining = loops_of(id).await?;
    }
    remaining.first().map_or(Ok(()), |device| Err(Error::in_use(id, format!("a process has {device} open"))))
}

async fn loops_of(id: &VolumeId) -> Result<Vec<Device>> {
    let id = id.clone();
    blocking(move || {
        let mut devices = Device::all()?;
        devices.retain(|device| device.is_loop() && device.volume().as_ref() == Some(&id));
        devices.sort_by_key(|device| device.view_of().is_none());
        Ok(devices)
    })
    .await
}
