//! A gate holds a leg's I/O after any error, until the record has let the leg go.
//!
//! By itself md would drop a failed leg and go on acknowledging writes, while the record still calls that leg current.
//! A multipath device with one path holds I/O, but passes errors of the target, such as a full pool. So there are two,
//! and between them a mirror of one leg, which turns every error of a read or write into the kind that is held.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use super::{leg::DATA_OFFSET, names};
use crate::{
    host::{
        device_mapper::{self, Info, Mapped, Target},
        direct::Disk,
        error::{HostError, IoContext, Result},
        nvme::initiator::Connection,
    },
    model::id::VolumeId,
    work::crash,
};

const HOLDS: &str = "queue_if_no_path";
const INNER: &str = "inner";
const CONVERTER: &str = "converter";
const OUTER: &str = "outer";
const METADATA: &str = "metadata";
const DATA: &str = "data";

/// How long the kernel may take to find a namespace, or its new size.
const SCAN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a device may stay open because the host has a look at it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    pub volume: VolumeId,
    pub link: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Passing,
    Holding,
    /// Errors pass, so md has dropped the leg or will at its next write.
    Open,
}

impl Gate {
    /// The volume's gates, including any that are half made.
    pub fn all(volume: &VolumeId) -> Result<Vec<Self>> {
        let mut links = BTreeSet::new();
        for (device, _) in device_mapper::list()? {
            let part = names::parse_device(&device.0).filter(|(found, _)| found == volume);
            links.extend(part.and_then(|(_, part)| Some(part.split_once('-')?.0.to_owned())));
        }
        links
            .extend(Connection::all()?.iter().filter_map(|it| names::link_of(volume, &it.subsystem).map(String::from)));
        Ok(links.into_iter().map(|link| Self { volume: volume.clone(), link }).collect())
    }

    /// Connects to a leg on another node.
    pub fn connect(&self, to: SocketAddr, from: IpAddr) -> Result<()> {
        let subsystem = names::subsystem(&self.volume, &self.link);
        if Connection::find(&subsystem)?.is_some() { Ok(()) } else { Connection::open(&subsystem, to, from) }
    }

    /// The device of a leg on another node, once it has room for a volume of `size`; `None` if the link has broken.
    pub fn remote_device(&self, size: u64) -> Result<Option<String>> {
        let (subsystem, start, mut has_asked) = (names::subsystem(&self.volume, &self.link), Instant::now(), false);
        while let Some(connection) = Connection::find(&subsystem)?.filter(Connection::is_live) {
            match connection.namespace() {
                Some(namespace) if namespace.size >= size + 2 * DATA_OFFSET => return Ok(Some(namespace.number)),
                _ if start.elapsed() > SCAN_TIMEOUT => break,
                Some(_) if !std::mem::replace(&mut has_asked, true) => connection.rescan()?,
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
        Ok(None)
    }

    /// Builds the gate on the device `leg`, for a volume of `size`. One that exists is grown, and must be idle for that.
    pub fn build(&self, leg: &str, size: u64) -> Result<()> {
        let whole = DATA_OFFSET + size;
        let holds = if crash::is_taken_out("gates") { "2".into() } else { format!("3 {HOLDS}") };
        let multipath = |path: &str| {
            Target::new(whole, "multipath", format!("{holds} queue_mode bio 0 1 1 round-robin 0 1 1 {path} 1"))
        };
        let inner = self.part(INNER).ensure(&[multipath(leg)])?.number();
        let converter = Target::new(whole, "raid", format!("raid1 2 0 nosync 2 - {inner} - -"));
        let converter = self.part(CONVERTER).ensure(&[converter])?.number();
        let outer = self.part(OUTER).ensure(&[multipath(&converter)])?.number();
        self.part(METADATA).ensure(&[Target::linear(DATA_OFFSET, &outer, 0)])?;
        self.part(DATA).ensure(&[Target::linear(size, &outer, DATA_OFFSET)]).map(drop)
    }

    /// The devices for md's metadata and for the data.
    pub(super) fn devices(&self) -> Result<[Info; 2]> {
        let gone = || HostError::unreadable(format!("a gate of {}", self.volume), "it is gone");
        Ok([self.part(METADATA).info()?.ok_or_else(gone)?, self.part(DATA).info()?.ok_or_else(gone)?])
    }

    pub(super) fn open_metadata(&self, how: fn(&std::path::Path) -> std::io::Result<Disk>) -> Result<Disk> {
        let [metadata, _] = self.devices()?;
        how(&metadata.device().path()).doing(format_args!("open a leg of {}", self.volume))
    }

    pub fn sector_size(&self) -> Result<u64> {
        self.devices()?[1].device().sector_size()
    }

    /// Whether the array has this leg.
    pub fn is_member(&self) -> Result<bool> {
        Ok(self.part(DATA).info()?.is_some_and(|info| info.device().holder().is_some()))
    }

    pub fn standing(&self) -> Result<Standing> {
        let mut standing = Standing::Passing;
        for (gate, _) in self.multipaths()? {
            let has_failed =
                gate.status()?.iter().any(|status| path_in(&status.text).is_some_and(|(_, state)| state == "F"));
            match gate.table()?.iter().any(|table| table.text.contains(HOLDS)) {
                true if has_failed => return Ok(Standing::Holding),
                false if has_failed => standing = Standing::Open,
                _ => {}
            }
        }
        Ok(standing)
    }

    /// Holds all I/O from now on, as an error would.
    pub fn shut(&self) -> Result<()> {
        self.multipaths()?.iter().try_for_each(|(gate, path)| gate.message(&format!("fail_path {path}")))
    }

    /// Fails the I/O that is held, and all that follows.
    pub fn open(&self) -> Result<()> {
        self.shut()?;
        self.multipaths()?.iter().try_for_each(|(gate, _)| gate.message("fail_if_no_path"))
    }

    /// Sends the I/O that is held to the leg once more.
    pub fn retry(&self) -> Result<()> {
        self.multipaths()?.iter().rev().try_for_each(|(gate, path)| gate.message(&format!("reinstate_path {path}")))
    }

    /// Removes the gate and its connection. The array must have let go of it.
    pub fn remove(&self) -> Result<()> {
        for part in [DATA, METADATA, OUTER, CONVERTER, INNER].map(|part| self.part(part)) {
            if !remove_when_closed(&part)? {
                return Err(std::io::Error::from(std::io::ErrorKind::ResourceBusy)).doing(format!("remove {}", part.0));
            }
        }
        Connection::find(&names::subsystem(&self.volume, &self.link))?.map_or(Ok(()), Connection::close)
    }

    /// Those that exist, the outer one first, each with its path.
    fn multipaths(&self) -> Result<Vec<(Mapped, String)>> {
        let mut found = Vec::new();
        for gate in [OUTER, INNER].map(|part| self.part(part)) {
            let path = gate.status()?.first().and_then(|status| Some(path_in(&status.text)?.0.to_owned()));
            found.extend(path.map(|path| (gate, path)));
        }
        Ok(found)
    }

    fn part(&self, part: &str) -> Mapped {
        names::device(&self.volume, &format!("{}-{part}", self.link))
    }
}

/// Returns false if the device stays open for more than a moment.
pub(super) fn remove_when_closed(device: &Mapped) -> Result<bool> {
    let start = Instant::now();
    while !device.remove()? {
        if start.elapsed() > CLOSE_TIMEOUT {
            return Ok(false);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}

/// The one path in a multipath device's status, and its state.
fn path_in(status: &str) -> Option<(&str, &str)> {
    let mut words = status.split(' ').skip_while(|word| !word.contains(':'));
    words.next().zip(words.next())
}
