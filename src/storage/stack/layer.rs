//! One block device of a volume's stack. A layer is recognised from sysfs alone, with no LVM command, record or
//! API call, so a node can find and close its volumes whatever else is down.

use std::{fs::File, path::PathBuf};

use crate::{
    host::{device::Device, error::IoContext, freeze::FreezeTarget, loop_device},
    model::{error::ModelError, id::VolumeId},
    storage::error::Result,
    work::tasks::blocking,
};

pub const IMAGE_EXTENSION: &str = "img";

/// Ordered from the bottom of a stack to its top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LayerKind {
    /// An LV that is named by the volume's id.
    LogicalVolume,
    /// A loop device whose backing file is named by the volume's id: an image, or the alias of an unmanaged LV.
    Loop,
    /// A loop device that refuses writes, over another layer.
    ReadOnlyView,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub volume: VolumeId,
    pub kind: LayerKind,
    pub device: Device,
}

impl Layer {
    /// The layer that `device` is; `None` if it is no part of a volume. Blocks.
    pub fn identify(device: &Device) -> Option<Self> {
        let (volume, kind) =
            identify_base(device).or_else(|| Some((identify_base(&device.view_of()?)?.0, LayerKind::ReadOnlyView)))?;
        Some(Self { volume, kind, device: device.clone() })
    }

    /// The volume's loop devices, bottom first. Only these have to be closed or grown. Blocks.
    pub fn loops_of(volume: &VolumeId) -> Result<Vec<Self>> {
        let mut layers: Vec<Self> =
            Device::all()?.iter().filter(|device| device.is_loop()).filter_map(Self::identify).collect();
        layers.retain(|layer| layer.volume == *volume);
        layers.sort_by_key(|layer| layer.kind);
        Ok(layers)
    }

    /// The volume's bottom layer, if it is open. Blocks.
    pub fn base_of(volume: &VolumeId) -> Result<Option<Self>> {
        let as_base = |device: Device| {
            let (volume, kind) = identify_base(&device).filter(|(found, _)| found == volume)?;
            Some(Self { volume, kind, device })
        };
        match Device::likely_of_logical_volume(&volume.to_string()).and_then(as_base) {
            Some(layer) => Ok(Some(layer)),
            None => Ok(Device::all()?.into_iter().find_map(as_base)),
        }
    }

    /// Whether `close` takes the device away. An LV stays active for as long as it exists.
    pub fn is_closable(&self) -> bool {
        self.kind != LayerKind::LogicalVolume
    }

    pub async fn close(&self) -> Result<()> {
        match self.kind {
            LayerKind::LogicalVolume => Ok(()),
            LayerKind::Loop | LayerKind::ReadOnlyView => {
                let Ok(_pin) = self.pin().await else { return Ok(()) };
                Ok(loop_device::detach(&self.device).await?)
            }
        }
    }

    /// Grows the layer to the size of what lies beneath. `lvextend` has already done so for an LV.
    pub async fn grow(&self) -> Result<()> {
        match self.kind {
            LayerKind::LogicalVolume => Ok(()),
            LayerKind::Loop | LayerKind::ReadOnlyView => Ok(loop_device::resize(&self.device).await?),
        }
    }

    /// What to freeze so that no write passes this layer. Only device-mapper devices can be suspended.
    pub fn suspend(&self) -> Option<FreezeTarget> {
        (self.kind == LayerKind::LogicalVolume).then(|| FreezeTarget::Device(self.device.path()))
    }

    /// See [`pin`].
    pub async fn pin(&self) -> Result<File> {
        let Self { device, volume, .. } = self.clone();
        blocking(move || pin(&device, &volume)).await
    }
}

fn identify_base(device: &Device) -> Option<(VolumeId, LayerKind)> {
    if let Some(name) = device.logical_volume() {
        return Some((VolumeId::parse(&name)?, LayerKind::LogicalVolume));
    }
    let file = device.backing_file()?;
    let stem = file.file_name()?.to_str()?.strip_suffix(IMAGE_EXTENSION)?.strip_suffix('.')?;
    Some((VolumeId::parse(stem)?, LayerKind::Loop))
}

/// The volume that `device` is a layer of. Blocks.
pub fn volume_on(device: &Device) -> Option<VolumeId> {
    Layer::identify(device).map(|layer| layer.volume)
}

/// Whether `device` is a loop device whose image has been removed from its pool. The data then lasts only until the
/// device is detached. Blocks.
pub fn has_lost_its_image(device: &Device, volume: &VolumeId) -> bool {
    // The alias of an unmanaged LV is removed on purpose.
    let is_alias =
        |file: PathBuf| file.starts_with("/dev") || file.parent().is_some_and(|parent| parent.parent().is_none());
    device.is_backing_file_deleted()
        && volume_on(device).as_ref() == Some(volume)
        && !device.backing_file().is_some_and(is_alias)
}

/// Opens a device of `volume`. While the file is open, the kernel cannot give the device's name to another volume.
/// Blocks.
pub fn pin(device: &Device, volume: &VolumeId) -> Result<File> {
    let file = File::open(device.path()).doing(format_args!("open {device}"))?;
    if volume_on(device).as_ref() != Some(volume) {
        return Err(ModelError::Busy { volume: volume.to_string(), with: "its device was being detached" }.into());
    }
    Ok(file)
}

/// Whether a loop device shows a tenant's data: a layer of a volume, or kubelet's own over a block volume. Blocks.
pub fn is_tenants_loop(device: &Device) -> bool {
    let is_kubelets = |file: PathBuf| file.iter().any(|part| part == "volumeDevices");
    device.is_loop() && (volume_on(device).is_some() || device.backing_file().is_some_and(is_kubelets))
}
