//! Loop devices: a file pool's volumes, LVs that are not managed, and read-only views of block volumes.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use nix::sys::stat::{Mode, SFlag, mknod};

use super::{
    command::Tool,
    device::{Device, IMAGE_EXTENSION},
    stable_pages,
};
use crate::{
    model::{
        error::{Error, IoContext, Result, if_exists},
        id::VolumeId,
    },
    work::tasks::blocking,
};

pub const LOSETUP: Tool = Tool { program: "losetup", package: "mount" };

pub async fn attach(file: &Path) -> Result<Device> {
    // A fixed sector size keeps a filesystem mountable if its file moves to another kind of disk.
    set_up(file, &["--sector-size", "512"]).await
}

/// Shows a device that Cistern may not rename as one that sysfs says is this volume's. The loop device remembers the
/// name of the node that it was opened through, and the node can then go.
pub async fn attach_as(id: &VolumeId, device: Device) -> Result<Device> {
    let node = PathBuf::from(format!("/dev/{id}.{IMAGE_EXTENSION}"));
    let (made, id) = (node.clone(), id.clone());
    let sector = blocking(move || {
        if device.is_claimed()? {
            return Err(Error::in_use(id, format!("something else has {device} mounted")));
        }
        let create = || {
            if_exists(fs::remove_file(&made))?;
            io::Result::Ok(mknod(
                &made,
                SFlag::S_IFBLK,
                Mode::S_IRUSR | Mode::S_IWUSR,
                device.path().metadata()?.rdev(),
            )?)
        };
        create().doing(format_args!("make {}", made.display())).and_then(|()| device.sector_size())
    });
    let attached = set_up(&node, &["--sector-size", &sector.await?.to_string()]).await;
    blocking(move || fs::remove_file(&node).doing(format_args!("remove {}", node.display()))).await.and(attached)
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
    let (probed, is_read_only) = (file.to_owned(), flags.contains(&"--read-only"));
    let is_safe = move |file: &Path| is_read_only || stable_pages::are_needed(file).is_ok_and(|needed| !needed);
    if blocking(move || Ok(takes_direct_io(&probed) && is_safe(&probed))).await? {
        // Otherwise every block is cached twice.
        command = command.arg("--direct-io=on");
    }
    let output = command.arg(file).run().await?;
    Device::at(Path::new(output.trim())).ok_or_else(|| Error::unreadable("losetup's output", output))
}

fn takes_direct_io(file: &Path) -> bool {
    File::options().read(true).custom_flags(nix::libc::O_DIRECT).open(file).is_ok()
}

/// Turns direct I/O off for the attached images of `directory`, if its storage needs stable pages.
pub async fn end_unsafe_direct_io(directory: PathBuf) -> Result<()> {
    let attached = blocking(move || {
        if !stable_pages::are_needed(&directory).doing(format_args!("look at {}", directory.display()))? {
            return Ok(Vec::new());
        }
        let direct = Device::all()?.into_iter().filter(|device| device.uses_direct_io() && !device.is_read_only());
        let is_here = |id: &VolumeId| directory.join(format!("{id}.{IMAGE_EXTENSION}")).exists();
        Ok(direct.filter_map(|device| Some((device.volume().filter(is_here)?, device))).collect())
    });
    let mut outcome = Ok(());
    for (id, device) in attached.await? {
        let path = device.path();
        let Ok(_pin) = blocking(move || device.pin(&id)).await else { continue };
        outcome = outcome.and(LOSETUP.command().arg("--direct-io=off").arg(path).run().await.map(drop));
    }
    outcome
}

/// Detaches the volume's loop devices, views first. One that stays open for more than a moment goes when it is closed.
pub async fn detach_all(id: &VolumeId) -> Result<()> {
    let devices = loops_of(id).await?;
    if devices.is_empty() {
        return Ok(());
    }
    for device in devices {
        let checked = (device.clone(), id.clone());
        // Pinned, so that a name which has just passed to another volume is not detached in its place.
        let Ok(_pin) = blocking(move || checked.0.pin(&checked.1)).await else { continue };
        LOSETUP.command().arg("--detach").arg(device.path()).run().await?;
    }
    wait_out(id, |_| true).await
}

/// Has the volume's loop devices take up a new size, the views last.
pub async fn resize_all(id: &VolumeId) -> Result<()> {
    for device in loops_of(id).await?.iter().rev() {
        LOSETUP.command().arg("--set-capacity").arg(device.path()).run().await?;
    }
    Ok(())
}

pub async fn confirm_detached(id: &VolumeId) -> Result<()> {
    let open = loops_of(id).await?.into_iter().next();
    open.map_or(Ok(()), |device| Err(Error::in_use(id, format!("a process has {device} open"))))
}

/// Gives devices that were detached while open the time to go.
pub async fn settle(id: &VolumeId) -> Result<()> {
    wait_out(id, Device::is_detaching).await
}

/// Waits out the moment for which udev, or another volume's losetup, holds a device open.
async fn wait_out(id: &VolumeId, should_go: fn(&Device) -> bool) -> Result<()> {
    for _ in 0..40 {
        if !loops_of(id).await?.iter().any(should_go) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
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
