//! Device-mapper's control interface. Unlike `dmsetup` it starts no process, which matters while writes are held up and
//! memory is short, and it can wait for the events of all devices at once.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use rustix::{
    fs::{CWD, FileType, Mode, mknodat},
    ioctl::opcode,
};

use super::{
    device::Device,
    error::{HostError, IoContext, Result, if_exists},
};

const CONTROL: &str = "/dev/mapper/control";
pub const SECTOR: u64 = 512;

/// The size of `struct dm_ioctl`, and the offsets of its fields.
const HEADER: usize = 312;
const DATA_SIZE: usize = 12;
const DATA_START: usize = 16;
const TARGET_COUNT: usize = 20;
const FLAGS: usize = 28;
const EVENT: usize = 32;
const NUMBER: usize = 40;
const NAME: usize = 48;
const UUID: usize = 176;
/// The size of `struct dm_target_spec`.
const TARGET: usize = 40;

const SUSPENDED: u32 = 1 << 1;
const WANTS_TABLE: u32 = 1 << 4;
const HAS_TABLE: u32 = 1 << 5;
const BUFFER_FULL: u32 = 1 << 8;
const NO_FREEZE: u32 = 1 << 10;
const NO_FLUSH: u32 = 1 << 11;

/// Tells udev's rules for device-mapper to make no link and to probe nothing.
const UDEV_HANDS_OFF: u32 = 0x4f << 16;
/// Every LVM passes over a device whose UUID starts so, whatever its filters. It would hang on one that holds its I/O.
const UNSCANNED: &str = "CRYPT-TEMP-";

#[derive(Clone, Copy)]
enum Command {
    List = 2,
    Create = 3,
    Remove = 4,
    SuspendOrResume = 6,
    Info = 7,
    Load = 9,
    Status = 12,
    Message = 14,
    ArmPoll = 16,
}

/// One line of a table, or of a status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// In bytes.
    pub length: u64,
    pub kind: String,
    pub text: String,
}

impl Target {
    pub fn new(length: u64, kind: &str, text: impl Into<String>) -> Self {
        Self { length, kind: kind.into(), text: text.into() }
    }

    /// `length` bytes of the device `MAJOR:MINOR`, from `offset`.
    pub fn linear(length: u64, device: &str, offset: u64) -> Self {
        Self::new(length, "linear", format!("{device} {}", offset / SECTOR))
    }
}

pub struct Info {
    number: u64,
    pub is_suspended: bool,
    has_table: bool,
}

impl Info {
    /// As tables name it: `MAJOR:MINOR`.
    pub fn number(&self) -> String {
        format!("{}:{}", rustix::fs::major(self.number), rustix::fs::minor(self.number))
    }

    pub fn device(&self) -> Device {
        Device::mapped(rustix::fs::minor(self.number).into())
    }
}

/// A device by its name, whether or not it exists. The methods block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapped(pub String);

impl Mapped {
    pub fn info(&self) -> Result<Option<Info>> {
        Ok(self.if_there(Command::Info, 0)?.map(|reply| Info {
            number: wide(&reply, NUMBER),
            is_suspended: word(&reply, FLAGS) & SUSPENDED != 0,
            has_table: word(&reply, FLAGS) & HAS_TABLE != 0,
        }))
    }

    /// Empty if there is no such device.
    pub fn table(&self) -> Result<Vec<Target>> {
        self.targets(WANTS_TABLE)
    }

    /// Empty if there is no such device. Waits for no I/O.
    pub fn status(&self) -> Result<Vec<Target>> {
        self.targets(NO_FLUSH)
    }

    /// Makes the device, or gives it `table` if it is shorter. Any other device is left as it is.
    pub fn ensure(&self, table: &[Target]) -> Result<Info> {
        let length = |table: &[Target]| table.iter().map(|target| target.length).sum::<u64>();
        if length(&self.table()?) < length(table) {
            return self.replace(table);
        }
        self.resume()
    }

    /// Gives the device `table`, after the I/O that is in flight. Makes the device if it does not exist.
    pub fn replace(&self, table: &[Target]) -> Result<Info> {
        if self.info()?.is_none() {
            let mut request = self.request(0, &[]);
            put(&mut request, UUID, format!("{UNSCANNED}{}", self.0).as_bytes());
            send(Command::Create, request).doing(format_args!("create device {}", self.0))?;
        }
        let (mut specs, mut start) = (Vec::new(), 0);
        for Target { length, kind, text } in table {
            let mut spec = vec![0; (TARGET + text.len() + 1).next_multiple_of(8)];
            let next = length_of(&spec);
            put(&mut spec, 0, [start / SECTOR, length / SECTOR].map(u64::to_ne_bytes).as_flattened());
            put(&mut spec, 20, &next.to_ne_bytes());
            put(&mut spec, 24, kind.as_bytes());
            put(&mut spec, TARGET, text.as_bytes());
            specs.extend(spec);
            start += length;
        }
        let mut request = self.request(0, &specs);
        put(&mut request, TARGET_COUNT, &length_of(table).to_ne_bytes());
        send(Command::Load, request).doing(format_args!("load the table of {}; see `dmesg`", self.0))?;
        self.resume()
    }

    /// Waits for the I/O that is in flight, and holds all that follows. Freezes no filesystem.
    pub fn suspend(&self) -> Result<()> {
        if self.info()?.is_some_and(|info| info.has_table) {
            self.if_there(Command::SuspendOrResume, SUSPENDED | NO_FREEZE | NO_FLUSH)?;
        }
        Ok(())
    }

    fn resume(&self) -> Result<Info> {
        self.if_there(Command::SuspendOrResume, NO_FREEZE | NO_FLUSH)?;
        self.info()?.ok_or_else(|| HostError::unreadable(format!("device {}", self.0), "it is gone"))
    }

    pub fn message(&self, text: &str) -> Result<()> {
        let request = self.request(0, &[&[0; 8], text.as_bytes()].concat());
        send(Command::Message, request).map(drop).doing(format_args!("tell {} to {text}", self.0))
    }

    /// Returns false if the device is open, and stays.
    pub fn remove(&self) -> Result<bool> {
        match self.if_there(Command::Remove, 0) {
            Err(HostError::Io { cause, .. }) if cause.kind() == io::ErrorKind::ResourceBusy => return Ok(false),
            removed => removed?,
        };
        if_exists(std::fs::remove_file(self.node())).doing(format_args!("remove the node of {}", self.0))?;
        Ok(true)
    }

    /// Gives the device a node in /dev/mapper, by which it can be found without a search.
    pub fn publish(&self, info: &Info) -> Result<()> {
        if_exists(std::fs::remove_file(self.node()))
            .and_then(|_| Ok(mknodat(CWD, self.node(), FileType::BlockDevice, Mode::RUSR | Mode::WUSR, info.number)?))
            .doing(format_args!("make the node of {}", self.0))
    }

    fn node(&self) -> PathBuf {
        Path::new("/dev/mapper").join(&self.0)
    }

    fn targets(&self, flags: u32) -> Result<Vec<Target>> {
        let Some(reply) = self.if_there(Command::Status, flags)? else { return Ok(Vec::new()) };
        let (data, mut at) = (data_of(&reply), 0);
        let target = |_| {
            let target = Target::new(wide(data, at + 8) * SECTOR, &text(data, at + 24), text(data, at + TARGET));
            at = word(data, at + 20) as usize;
            target
        };
        Ok((0..word(&reply, TARGET_COUNT)).map(target).collect())
    }

    fn if_there(&self, command: Command, flags: u32) -> Result<Option<Vec<u8>>> {
        match send(command, self.request(flags, &[])) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
            reply => reply.map(Some).doing(format_args!("control device {}", self.0)),
        }
    }

    fn request(&self, flags: u32, data: &[u8]) -> Vec<u8> {
        let mut request = vec![0; HEADER + data.len() + 4096];
        put(&mut request, 0, &4_u32.to_ne_bytes());
        put(&mut request, DATA_START, &length_of(&[0_u8; HEADER]).to_ne_bytes());
        put(&mut request, FLAGS, &flags.to_ne_bytes());
        put(&mut request, EVENT, &UDEV_HANDS_OFF.to_ne_bytes());
        put(&mut request, NAME, self.0.as_bytes());
        put(&mut request, HEADER, data);
        request
    }
}

/// Every device, with a number that grows at each of its events. Blocks.
pub fn list() -> Result<Vec<(Mapped, u32)>> {
    let all = Mapped(String::new());
    let reply = send(Command::List, all.request(0, &[])).doing("list device-mapper's devices")?;
    let (mut data, mut devices) = (data_of(&reply), Vec::new());
    while wide(data, 0) != 0 {
        let name = text(data, 12);
        let events = word(data, (12 + name.len() + 1).next_multiple_of(8));
        devices.push((Mapped(name), events));
        data = data.get(word(data, 8) as usize..).filter(|_| word(data, 8) > 0).unwrap_or_default();
    }
    Ok(devices)
}

/// The events of all devices: one is made or removed, a path fails, a resync ends. The methods block.
pub struct Events(File);

impl Events {
    pub fn open() -> Result<Self> {
        File::open(CONTROL).map(Self).doing("watch device-mapper's events")
    }

    /// Returns once there has been an event since `open`, or since the last call returned.
    pub fn wait(&self) -> Result<()> {
        match poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => control(&self.0, Command::ArmPoll, Mapped(String::new()).request(0, &[])),
            Err(error) => Err(error.into()),
        }
        .map(drop)
        .doing("wait for device-mapper's events")
    }
}

fn send(command: Command, request: Vec<u8>) -> io::Result<Vec<u8>> {
    control(&File::open(CONTROL)?, command, request)
}

/// Sends a request, and returns the reply, with more room if that needs it.
#[expect(unsafe_code, reason = "device-mapper has no interface but its ioctls")]
fn control(file: &File, command: Command, mut request: Vec<u8>) -> io::Result<Vec<u8>> {
    loop {
        let mut buffer = request.clone();
        put(&mut buffer, DATA_SIZE, &length_of(&request).to_ne_bytes());
        let code = opcode::read_write::<[u8; HEADER]>(0xfd, command as u8);
        // SAFETY: the kernel reads and writes at most as many bytes as the field just set says, which is all of `buffer`.
        if unsafe { libc::ioctl(file.as_raw_fd(), code.into(), buffer.as_mut_ptr()) } < 0 {
            match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => continue,
                error => return Err(error),
            }
        }
        if word(&buffer, FLAGS) & BUFFER_FULL == 0 {
            return Ok(buffer);
        }
        request.resize(request.len() * 4, 0);
    }
}

fn length_of<T>(items: &[T]) -> u32 {
    items.len().try_into().unwrap_or(u32::MAX)
}

fn put(buffer: &mut [u8], at: usize, bytes: &[u8]) {
    buffer.iter_mut().skip(at).zip(bytes).for_each(|(place, byte)| *place = *byte);
}

fn data_of(reply: &[u8]) -> &[u8] {
    reply.get(word(reply, DATA_START) as usize..).unwrap_or_default()
}

fn word(buffer: &[u8], at: usize) -> u32 {
    buffer.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_ne_bytes(*bytes))
}

fn wide(buffer: &[u8], at: usize) -> u64 {
    buffer.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_ne_bytes(*bytes))
}

fn text(buffer: &[u8], at: usize) -> String {
    let bytes = buffer.get(at..).unwrap_or_default().split(|byte| *byte == 0).next();
    String::from_utf8_lossy(bytes.unwrap_or_default()).into()
}
