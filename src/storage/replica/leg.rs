//! A leg as a primary gets it: the volume's own LV, between the two halves of a small LV for md's metadata.
//!
//! In one device, a flush reaches both LVs, so no region is marked clean while its data is still in a cache. And a
//! tenant's bytes are at neither end, where the primary's host would look for partitions and signatures.

use std::{net::SocketAddr, path::PathBuf};

use super::{bitmap::Bitmap, names, superblock};
use crate::{
    host::{
        device::Device,
        device_mapper::{Mapped, Target},
        direct::{ALIGNMENT, Buffer, Disk},
        error::{HostError, IoContext, Result},
        nvme::target,
    },
    model::{id::VolumeId, size::Bytes},
    work::crash,
};

pub const METADATA_SIZE: Bytes = Bytes::mib(4);
/// Where the data starts.
pub const DATA_OFFSET: u64 = METADATA_SIZE.0 / 2;
/// The metadata's last block starts with this, the format's version and the volume's id. It is written last.
const SEAL: &str = "cistern-leg";
const SEAL_OFFSET: u64 = METADATA_SIZE.0 - ALIGNMENT as u64;

pub struct LocalLeg(pub VolumeId);

impl LocalLeg {
    /// Whether `metadata` has been prepared for this volume.
    pub fn is_prepared(&self, metadata: &Device) -> Result<bool> {
        let (mut seal, what) = (Buffer::new(ALIGNMENT), format!("the replica metadata of {}", self.0));
        Disk::open(&metadata.path())
            .and_then(|disk| disk.read(&mut seal, SEAL_OFFSET))
            .doing(format!("read {what}"))?;
        let text = String::from_utf8_lossy(&seal);
        match text.strip_prefix(SEAL).and_then(|rest| rest.split_once(' ')?.0.parse().ok()) {
            Some(version @ 2..) => Err(HostError::Newer { what, version }),
            _ => Ok(text.starts_with(&self.seal())),
        }
    }

    /// Writes all of `metadata`, so that a full thin pool cannot refuse a later write to it.
    pub fn prepare(&self, metadata: &Device, bitmap: &Bitmap) -> Result<()> {
        let write = || {
            let (disk, mut block) = (Disk::open_for_writing(&metadata.path())?, Buffer::new(ALIGNMENT));
            disk.write(&block, SEAL_OFFSET).and_then(|()| disk.sync())?;
            let zeros = Buffer::new(usize::try_from(SEAL_OFFSET).unwrap_or_default());
            disk.write(&zeros, 0)?;
            bitmap.write_to(&disk, superblock::EVENTS).and_then(|()| disk.sync())?;
            block[..self.seal().len()].copy_from_slice(self.seal().as_bytes());
            disk.write(&block, SEAL_OFFSET).and_then(|()| disk.sync())
        };
        write().doing(format_args!("prepare the replica metadata of {}", self.0))
    }

    /// Makes the leg's device, or grows it to the size of `data`. Fails while `data` is mounted.
    pub fn open(&self, metadata: &Device, data: &Device) -> Result<Device> {
        let (metadata, size) = (metadata.major_minor()?, data.size()?);
        let table = [
            Target::linear(DATA_OFFSET, &metadata, 0),
            Target::linear(size, &data.major_minor()?, 0),
            Target::linear(DATA_OFFSET, &metadata, DATA_OFFSET),
        ];
        Ok(self.mapped().ensure(&table)?.device())
    }

    /// As tables name it; `None` if it is not open.
    pub fn number(&self) -> Result<Option<String>> {
        Ok(self.mapped().info()?.map(|info| info.number()))
    }

    /// What to suspend so that no primary's write reaches the leg; `None` if it is not open.
    pub fn path(&self) -> Result<Option<PathBuf>> {
        Ok(self.mapped().info()?.map(|info| info.device().path()))
    }

    pub fn export(&self, link: &str, device: &Device, address: SocketAddr) -> Result<()> {
        target::export(&names::subsystem(&self.0, link), device, address)
    }

    /// Ends every link but `kept`, and waits for the writes that came over them.
    pub fn fence(&self, kept: Option<&str>) -> Result<()> {
        let is_outdated = |name: &&String| names::link_of(&self.0, name).is_some_and(|link| Some(link) != kept);
        let subsystems = if crash::is_taken_out("fence") { Vec::new() } else { target::subsystems()? };
        subsystems.iter().filter(is_outdated).try_for_each(|name| target::unexport(name))
    }

    /// Fences the leg, and removes its device. Returns false if this node's own array still has it.
    pub fn close(&self) -> Result<bool> {
        self.fence(None)?;
        self.mapped().remove()
    }

    fn mapped(&self) -> Mapped {
        names::device(&self.0, "leg")
    }

    fn seal(&self) -> String {
        format!("{SEAL}1 {}\n", self.0)
    }
}
