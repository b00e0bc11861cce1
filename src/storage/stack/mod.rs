//! The device stack: the block devices between a volume's bytes in its pool and the pod that uses them. Runs in
//! the node agent.
//!
//! Code that copies or wipes a volume uses [`DeviceStack::raw`]. Code that formats, mounts or limits one uses
//! [`DeviceStack::top`]. Stacks are opened bottom first and closed top first. The kernel is the only record of a
//! stack, so a restarted agent finds what an earlier one opened.

pub mod layer;

use std::{fs::File, time::Duration};

use self::layer::{IMAGE_EXTENSION, Layer, LayerKind};
use super::{error::Result, pool::Pool};
use crate::{
    host::{device::Device, error::IoContext, freeze::FreezeTarget, loop_device, zero},
    model::{error::ModelError, id::VolumeId},
    work::tasks::blocking,
};

/// Together, how long udev or another volume's `losetup` may keep a detached device open.
const SETTLE_CHECKS: usize = 40;
const SETTLE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct DeviceStack {
    base: Layer,
    /// The layers above the base, bottom first.
    upper: Vec<Layer>,
}

impl DeviceStack {
    /// Opens a volume of `pool`, or finds it open.
    pub async fn open(pool: &dyn Pool, volume: &VolumeId) -> Result<Self> {
        let device = pool.attach(volume).await?;
        let kind = if device.is_loop() { LayerKind::Loop } else { LayerKind::LogicalVolume };
        let base = Layer { volume: volume.clone(), kind, device };
        blocking(move || Ok(Self::on(base))).await
    }

    /// Opens an LV that Cistern may not rename, behind a loop device whose backing file names the volume.
    pub async fn open_unmanaged(volume: &VolumeId, lv: Device) -> Result<Self> {
        let checked = lv.clone();
        if blocking(move || checked.is_claimed()).await? {
            return Err(ModelError::in_use(volume, format!("something else has {lv} mounted")).into());
        }
        let device = loop_device::attach_as(format!("/dev/{volume}.{IMAGE_EXTENSION}").into(), lv).await?;
        Ok(Self { base: Layer { volume: volume.clone(), kind: LayerKind::Loop, device }, upper: Vec::new() })
    }

    /// The volume's writable stack, if it is open. Blocks.
    pub fn find(volume: &VolumeId) -> Result<Option<Self>> {
        Ok(Layer::base_of(volume)?.map(Self::on))
    }

    /// Blocks.
    fn on(base: Layer) -> Self {
        Self { upper: Vec::from_iter(base.mapping()), base }
    }

    /// Looks again for the layers above the base.
    pub async fn refreshed(self) -> Result<Self> {
        blocking(move || Ok(Self::on(self.base))).await
    }

    /// Whether the top device shows the plaintext of an encrypted volume.
    pub fn is_unlocked(&self) -> bool {
        self.upper.iter().any(|layer| layer.kind == LayerKind::Crypt)
    }

    pub fn is_replicated(&self) -> bool {
        self.base.kind == LayerKind::Replicated
    }

    /// Closes the dm-crypt mapping, if there is one, and fails if something still has it open.
    pub async fn locked(self) -> Result<Self> {
        let Some(mapping) = self.upper.first().filter(|_| self.is_unlocked()).cloned() else { return Ok(self) };
        mapping.close().await?;
        wait_while(&mapping.volume, |layer| layer.kind == LayerKind::Crypt).await?;
        match self.refreshed().await? {
            stack if stack.is_unlocked() => Err(still_open(&mapping).into()),
            stack => Ok(stack),
        }
    }

    /// Puts a device that refuses writes on top. A read-only bind mount of a device node would not refuse them.
    pub async fn read_only(mut self) -> Result<Self> {
        let device = loop_device::read_only_view(self.top()).await?;
        self.upper.push(Layer { volume: self.base.volume.clone(), kind: LayerKind::ReadOnlyView, device });
        Ok(self)
    }

    /// The device that has the bytes as the pool stores them.
    pub fn raw(&self) -> &Device {
        &self.base.device
    }

    /// The device that a filesystem or a pod is given.
    pub fn top(&self) -> &Device {
        &self.top_layer().device
    }

    /// Opens the top device. While the file is open, no device of the stack can pass to another volume.
    pub async fn pin(&self) -> Result<File> {
        self.top_layer().pin().await
    }

    /// Like `pin`, for the raw device alone. The layers above it can still be opened and closed.
    pub async fn pin_raw(&self) -> Result<File> {
        self.base.pin().await
    }

    /// Whether both ends of the stored bytes are zeros. Through dm-crypt, unwritten sectors would read as noise.
    pub async fn edges_are_blank(&self) -> Result<bool> {
        let (pin, device) = (self.pin_raw().await?, self.raw().clone());
        Ok(blocking(move || zero::edges_are_blank(&pin, device.size()?).doing(format_args!("read {device}"))).await?)
    }

    /// What to freeze so that nothing is written to the pool; `None` if no layer can be suspended.
    pub fn suspend(&self) -> Option<FreezeTarget> {
        self.upper.iter().rev().chain([&self.base]).find_map(Layer::suspend)
    }

    fn top_layer(&self) -> &Layer {
        self.upper.last().unwrap_or(&self.base)
    }
}

/// Grows every open layer of the volume to the size that the pool has given it.
pub async fn grow(volume: &VolumeId) -> Result<()> {
    for layer in layers_of(volume).await? {
        layer.grow().await?;
    }
    Ok(())
}

/// Closes the volume's layers. A device that stays in use for more than a moment goes when its last user closes it.
pub async fn close(volume: &VolumeId) -> Result<()> {
    let layers = layers_of(volume).await?;
    if layers.is_empty() {
        return Ok(());
    }
    for layer in layers.iter().rev() {
        layer.close().await?;
    }
    wait_while(volume, |_| true).await
}

/// Fails if a layer has outlasted `close`.
pub async fn confirm_closed(volume: &VolumeId) -> Result<()> {
    layers_of(volume).await?.last().map_or(Ok(()), |layer| Err(still_open(layer).into()))
}

fn still_open(layer: &Layer) -> ModelError {
    ModelError::in_use(&layer.volume, format!("a process has {} open", layer.device))
}

/// Waits briefly for layers that were closed while in use to go.
pub async fn settle(volume: &VolumeId) -> Result<()> {
    wait_while(volume, |layer| layer.device.is_detaching()).await
}

async fn wait_while(volume: &VolumeId, is_going: fn(&Layer) -> bool) -> Result<()> {
    for _ in 0..SETTLE_CHECKS {
        if !layers_of(volume).await?.iter().any(is_going) {
            break;
        }
        tokio::time::sleep(SETTLE_PAUSE).await;
    }
    Ok(())
}

async fn layers_of(volume: &VolumeId) -> Result<Vec<Layer>> {
    let volume = volume.clone();
    blocking(move || Layer::closable_of(&volume)).await
}
