//! The array that writes to all legs, and the top device that pods have.
//!
//! An array is never changed. For another set of legs or another size, the top device holds its I/O for a moment while
//! a new array is assembled. All that one array leaves to the next is the legs' bitmaps.

use std::fmt::Write;

use super::{
    bitmap::{Bitmap, REGION},
    gate::{Gate, remove_when_closed},
    names,
    superblock::{self, Superblock},
};
use crate::{
    host::{
        device::Device,
        device_mapper::{Mapped, SECTOR, Target},
        direct::Disk,
        error::{IoContext, Result},
    },
    model::{id::VolumeId, size::Bytes},
};

/// The rate that a resync keeps although pods are using the volume, unless its limit is lower.
const LEAST_RESYNC_RATE: Bytes = Bytes::mib(50);

pub struct Array(pub VolumeId);

pub struct Member {
    pub gate: Gate,
    /// The leg's device, as `MAJOR:MINOR`.
    pub device: String,
    pub is_local: bool,
}

pub struct Layout {
    /// In bytes.
    pub size: u64,
    /// The local one comes first.
    pub current: Vec<Member>,
    pub joining: Vec<Member>,
    /// Whether some leg is left out. md then clears no bit, so the bitmap keeps all that this leg misses.
    pub has_gap: bool,
    /// Whether the current legs may differ in writes that were never acknowledged.
    pub is_unclean: bool,
    /// The regions that new legs need, besides those that the legs have marked.
    pub seed: Bitmap,
    /// In bytes a second.
    pub resync_rate: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Top {
    Absent,
    Live {
        size: u64,
    },
    /// An assembly was cut short, and I/O waits.
    Paused {
        size: u64,
    },
    /// This node has lost the volume, and all I/O fails.
    Dead,
}

/// What md is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub has_gap: bool,
    /// Whether every leg that it has is in sync, and it has nothing to do.
    pub is_idle: bool,
    /// Whether it is only comparing the legs.
    pub is_scrubbing: bool,
    pub percent: u8,
    pub differences: Bytes,
}

impl Top {
    pub fn size(self) -> Option<u64> {
        if let Self::Live { size } | Self::Paused { size } = self { Some(size) } else { None }
    }
}

impl Health {
    /// `raid1 SLOTS STATES DONE/TOTAL ACTION DIFFERENCES ...`
    fn parse(status: &str) -> Option<Self> {
        let [_, _, slots, progress, action, differences, ..] = status.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (done, total) = progress.split_once('/')?;
        Some(Self {
            has_gap: slots.contains('-'),
            is_idle: action == "idle" && done == total && !slots.contains('a'),
            is_scrubbing: action == "check",
            percent: Bytes(done.parse().ok()?).percent_of(Bytes(total.parse().ok()?)),
            differences: Bytes(differences.parse::<u64>().ok()? * SECTOR),
        })
    }
}

impl Array {
    pub fn top(&self) -> Result<Top> {
        let top = names::top(&self.0);
        Ok(match top.table()?.pop() {
            None => Top::Absent,
            Some(Target { kind, .. }) if kind == "error" => Top::Dead,
            Some(Target { length: size, .. }) if top.info()?.is_some_and(|info| info.is_suspended) => {
                Top::Paused { size }
            }
            Some(Target { length: size, .. }) => Top::Live { size },
        })
    }

    pub fn top_device(&self) -> Option<Device> {
        Device::published_as(&names::top(&self.0).0)
    }

    /// `None` if no array is running.
    pub fn health(&self) -> Result<Option<Health>> {
        Ok(self.mapped().status()?.first().and_then(|status| Health::parse(&status.text)))
    }

    pub fn scrub(&self) -> Result<()> {
        self.mapped().message("check")
    }

    /// Replaces the array, if there is one. After a failure I/O waits, until a later call succeeds or `abandon` is called.
    /// Returns the bytes in the regions that are marked.
    pub fn assemble(&self, mut layout: Layout) -> Result<Bytes> {
        let top = names::top(&self.0);
        top.suspend()?;
        self.stop()?;
        let members: Vec<&Member> = layout.current.iter().chain(&layout.joining).collect();
        for unused in Gate::all(&self.0)?.iter().filter(|gate| members.iter().all(|member| member.gate != **gate)) {
            unused.remove()?;
        }
        let mut legs = Vec::new();
        for Member { gate, device, .. } in &members {
            gate.build(device, layout.size)?;
            legs.push(gate.open_metadata(Disk::open_for_writing)?);
        }
        let count = |legs: usize| u32::try_from(legs).unwrap_or(u32::MAX);
        let superblock = Superblock {
            size: layout.size,
            slots: count(members.len() + usize::from(layout.has_gap)),
            in_sync: count(layout.current.len()),
            is_unclean: layout.is_unclean && layout.current.len() > 1,
        };
        write_metadata(legs, &superblock, &mut layout.seed).doing(format_args!("prepare the legs of {}", self.0))?;
        let array = self.mapped().replace(&[table(&layout, &members)?])?;
        if top.info()?.is_none() {
            // The node comes before any table, so that a top device which can be used can always be found.
            top.publish(&top.replace(&[Target::new(layout.size, "error", "")])?)?;
        }
        top.replace(&[Target::linear(layout.size, &array.number(), 0)])?;
        Ok(Bytes(layout.seed.marked()))
    }

    /// Fails all I/O from now on, and removes everything but the top device. Every gate must be open.
    pub fn abandon(&self) -> Result<()> {
        if let Some(size) = self.top()?.size() {
            names::top(&self.0).replace(&[Target::new(size, "error", "")])?;
        }
        self.remove_beneath()
    }

    /// Removes every device, once md has flushed the legs. Returns false, and does nothing, while the top device is open.
    pub fn dismantle(&self) -> Result<bool> {
        let is_removed = remove_when_closed(&names::top(&self.0))?;
        if is_removed {
            self.remove_beneath()?;
        }
        Ok(is_removed)
    }

    fn remove_beneath(&self) -> Result<()> {
        self.stop()?;
        remove_when_closed(&self.mapped())?;
        Gate::all(&self.0)?.iter().try_for_each(Gate::remove)
    }

    /// Ends md, which writes its bitmap to the legs a last time.
    fn stop(&self) -> Result<()> {
        let Some(running) = self.mapped().table()?.pop() else { return Ok(()) };
        self.mapped().replace(&[Target::new(running.length, "error", "")]).map(drop)
    }

    fn mapped(&self) -> Mapped {
        names::device(&self.0, "array")
    }
}

/// Whether md has finished the resync of the leg behind `gate`.
pub fn is_recovered(gate: &Gate) -> Result<bool> {
    superblock::is_recovered(&gate.open_metadata(Disk::open)?).doing(format_args!("read a leg of {}", gate.volume))
}

/// Gives each leg the regions that any of them has marked. A leg that returns has marks of its own: for writes that it
/// had not yet flushed, or that it alone got as a primary.
fn write_metadata(legs: Vec<Disk>, superblock: &Superblock, bitmap: &mut Bitmap) -> std::io::Result<()> {
    legs.iter().try_for_each(|leg| bitmap.add_from(leg))?;
    for (leg, slot) in legs.into_iter().zip(0..) {
        bitmap.write_to(&leg, superblock::EVENTS)?;
        superblock.write_to(&leg, slot)?;
        leg.sync()?;
    }
    Ok(())
}

fn table(layout: &Layout, members: &[&Member]) -> Result<Target> {
    let (least, most) =
        (layout.resync_rate.min(LEAST_RESYNC_RATE).0 >> 10, (layout.resync_rate.0 >> 10).min(i32::MAX as u64));
    let mut options = format!("0 region_size {} min_recovery_rate {least} max_recovery_rate {most}", REGION / SECTOR);
    let (mut devices, has_local) = (Vec::new(), members.iter().any(|member| member.is_local));
    for (slot, member) in members.iter().enumerate() {
        if has_local && !member.is_local {
            // md reads from such a leg only if no other has the data.
            let _ = write!(options, " write_mostly {slot}");
        }
        devices.push(member.gate.devices()?.map(|device| device.number()).join(" "));
    }
    devices.extend(layout.has_gap.then(|| "- -".into()));
    let text = format!("raid1 {} {options} {} {}", options.split(' ').count(), devices.len(), devices.join(" "));
    Ok(Target::new(layout.size, "raid", text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_is_idle_only_when_its_states_its_progress_and_its_action_agree() {
        let is_idle = |status: &str| Health::parse(&format!("raid1 2 {status} 0 0 -")).unwrap().is_idle;
        assert!(is_idle("AA 8/8 idle") && is_idle("A- 8/8 idle"));
        assert!(!is_idle("Aa 8/8 idle") && !is_idle("AA 0/8 idle") && !is_idle("AA 8/8 recover"));
        let scrub = Health::parse("raid1 3 AA- 2/8 check 128 0 -").unwrap();
        assert_eq!(
            (scrub.has_gap, scrub.is_scrubbing, scrub.percent, scrub.differences),
            (true, true, 25, Bytes(65536))
        );
        assert_eq!(Health::parse(""), None);
    }
}
