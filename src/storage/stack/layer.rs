//! One block device of a volume's stack. A layer is recognised from sysfs alone, with no LVM command, record or
//! API call, so a node can find and close its volumes whatever else is down.

use std::{fs::File, path::PathBuf};

use crate::{
    host::{device::Device, error::IoContext, freeze::FreezeTarget, loop_device, luks::mapping},
    model::{error::ModelError, id::VolumeId},
    storage::{
        error::Result,
        replica::{array::Array, names::volume_of_top},
    },
    work::tasks::blocking,
};

pub const IMAGE_EXTENSION: &str = "img";
pub const MAPPING_PREFIX: &str = "cistern-";

/// The name of the volume's dm-crypt mapping.
pub fn mapping_name(volume: &VolumeId) -> String {
    format!("{MAPPING_PREFIX}{volume}")
}

/// The node in /dev/mapper of one of the dm-crypt mappings, if there is any. Blocks.
pub fn any_mapping_node() -> Option<PathBuf> {
    let is_mapping = |name: &str| name.strip_prefix(MAPPING_PREFIX).and_then(VolumeId::parse).is_some();
    let mut nodes = std::fs::read_dir("/dev/mapper").ok()?.flatten();
    Some(nodes.find(|node| node.file_name().to_str().is_some_and(is_mapping))?.path())
}

/// Ordered from the bottom of a stack to its top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LayerKind {
    /// An LV that is named by the volume's id.
    LogicalVolume,
    /// A loop device whose backing file is named by the volume's id: an image, or the alias of an unmanaged LV.
    Loop,
    /// The top device of a replicated volume, on its primary. It takes the place of the LV, which is then one leg.
    Replicated,
    /// A dm-crypt mapping that is named after the volume's id, and shows the plaintext.
    Crypt,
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
        let as_view = || Some((identify_writable(&device.view_of()?)?.0, LayerKind::ReadOnlyView));
        let (volume, kind) = identify_writable(device).or_else(as_view)?;
        Some(Self { volume, kind, device: device.clone() })
    }

    /// The volume's layers but for an LV, bottom first. Only these have to be closed or grown. Blocks.
    pub fn closable_of(volume: &VolumeId) -> Result<Vec<Self>> {
        let mut layers: Vec<Self> =
            Device::all()?.iter().filter(|device| device.is_loop()).filter_map(Self::identify).collect();
        layers.retain(|layer| layer.volume == *volume);
        let base = match layers.iter().find(|layer| layer.kind == LayerKind::Loop) {
            Some(base) => Some(base.clone()),
            None => Self::base_of(volume)?,
        };
        layers.extend(base.as_ref().and_then(Self::mapping));
        layers.extend(base.filter(|base| base.kind == LayerKind::Replicated));
        layers.sort_by_key(|layer| layer.kind);
        Ok(layers)
    }

    /// The dm-crypt mapping on this layer, if it is open. Blocks.
    pub fn mapping(&self) -> Option<Self> {
        Self::identify(&self.device.holder()?)
            .filter(|above| above.kind == LayerKind::Crypt && above.volume == self.volume)
    }

    /// The volume's bottom layer, if it is open. Blocks.
    pub fn base_of(volume: &VolumeId) -> Result<Option<Self>> {
        let as_base = |device: Device| {
            let (volume, kind) = identify_base(&device).filter(|(found, _)| found == volume)?;
            Some(Self { volume, kind, device })
        };
        let likely =
            Array(volume.clone()).top_device().or_else(|| Device::likely_of_logical_volume(&volume.to_string()));
        match likely.and_then(as_base) {
            Some(layer) => Ok(Some(layer)),
            None => Ok(Device::all()?.into_iter().find_map(as_base)),
        }
    }

    /// Takes the device away. An LV stays active for as long as it exists.
    pub async fn close(&self) -> Result<()> {
        match self.kind {
            LayerKind::LogicalVolume => Ok(()),
            LayerKind::Replicated => {
                let array = Array(self.volume.clone());
                Ok(blocking(move || array.dismantle()).await.map(drop)?)
            }
            LayerKind::Crypt => Ok(mapping::close(&mapping_name(&self.volume)).await?),
            LayerKind::Loop | LayerKind::ReadOnlyView => {
                let Ok(_pin) = self.pin().await else { return Ok(()) };
                Ok(loop_device::detach(&self.device).await?)
            }
        }
    }

    /// Grows the layer to the size of what lies beneath. `lvextend` does so for an LV, and an assembly for replicas.
    pub async fn grow(&self) -> Result<()> {
        match self.kind {
            LayerKind::LogicalVolume | LayerKind::Replicated => Ok(()),
            LayerKind::Crypt => Ok(mapping::resize(&self.device).await?),
            LayerKind::Loop | LayerKind::ReadOnlyView => Ok(loop_device::resize(&self.device).await?),
        }
    }

    /// What to freeze so that no write passes this layer. Only an LV is ever suspended.
    pub fn suspend(&self) -> Option<FreezeTarget> {
        (self.kind == LayerKind::LogicalVolume).then(|| FreezeTarget::Device(self.device.path()))
    }

    /// See [`pin`].
    pub async fn pin(&self) -> Result<File> {
        let Self { device, volume, .. } = self.clone();
        blocking(move || pin(&device, &volume)).await
    }
}

fn identify_writable(device: &Device) -> Option<(VolumeId, LayerKind)> {
    identify_base(device).or_else(|| {
        let volume = VolumeId::parse(device.mapper_name()?.strip_prefix(MAPPING_PREFIX)?)?;
        device.mapper_uuid()?.starts_with("CRYPT-").then_some((volume, LayerKind::Crypt))
    })
}

fn identify_base(device: &Device) -> Option<(VolumeId, LayerKind)> {
    if let Some(name) = device.logical_volume() {
        return Some((VolumeId::parse(&name)?, LayerKind::LogicalVolume));
    }
    let Some(file) = device.backing_file() else {
        return Some((volume_of_top(&device.mapper_name()?)?, LayerKind::Replicated));
    };
    let stem = file.file_name()?.to_str()?.strip_suffix(IMAGE_EXTENSION)?.strip_suffix('.')?;
    Some((VolumeId::parse(stem)?, LayerKind::Loop))
}

/// The volume that `device` is a layer of. Blocks.
pub fn volume_on(device: &Device) -> Option<VolumeId> {
    Layer::identify(device).map(|layer| layer.volume)
}

/// Whether `device` is a layer of a replicated volume that this node has lost, so that all its I/O fails. Blocks.
pub fn is_abandoned(device: &Device) -> bool {
    let top = volume_on(device).and_then(|volume| Array(volume).top_device());
    top.is_some_and(|top| top.beneath().is_none())
}

/// Whether `device` is, or lies on, a loop device whose image has been removed from its pool. The data then lasts only
/// until the device is detached. Blocks.
pub fn has_lost_its_image(device: &Device, volume: &VolumeId) -> bool {
    let device = &device.beneath().unwrap_or_else(|| device.clone());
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
