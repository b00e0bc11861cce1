//! An open dm-crypt mapping. Nothing here needs a passphrase.

use super::tool::{CRYPTSETUP, without_udev};
use crate::{
    host::{
        device::{DMSETUP, Device},
        error::{HostError, Result},
    },
    work::tasks::blocking,
};

/// Removes the mapping, and with it the key. One that is still open goes when its last user closes it.
pub async fn close(name: &str) -> Result<()> {
    without_udev(DMSETUP).args(["remove", "--deferred", name]).run().await.map(drop)
}

/// Takes back a `close` that still waits for the mapping's last user.
pub async fn keep_open(name: &str) -> Result<()> {
    without_udev(DMSETUP).args(["message", name, "0", "@cancel_deferred_remove"]).run().await?;
    without_udev(DMSETUP).args(["mknodes", name]).run().await.map(drop)
}

/// Makes the mapping fill the device beneath it.
pub async fn resize(mapping: &Device) -> Result<()> {
    let upper = mapping.clone();
    let names = blocking::<_, HostError>(move || {
        Ok([upper.mapper_name(), upper.beneath().and_then(|lower| lower.mapper_name())])
    });
    let [Some(name), beneath] = names.await? else { return Err(HostError::unreadable(mapping, "it is gone")) };
    // cryptsetup finds both devices by their nodes in /dev/mapper, and fails without a word if one is missing.
    without_udev(DMSETUP).args(["mknodes", &name]).args(beneath).query().await?;
    without_udev(CRYPTSETUP).args(["resize", "--disable-keyring", &name]).run().await.map(drop)
}
