//! Connects to a subsystem. A connection that breaks is never made again: the other side may have lost writes meanwhile.

use std::{
    fs::{self, File},
    io::Write,
    net::{IpAddr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    time::Duration,
};

use super::target::host_of;
use crate::host::error::{IoContext, Result, if_exists};

const FABRICS: &str = "/dev/nvme-fabrics";
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Each queue is a TCP connection, and the kernel would make one for every CPU.
const MAX_QUEUES: u8 = 8;

pub struct Connection {
    pub subsystem: String,
    controller: PathBuf,
}

/// A connection's block device.
pub struct Namespace {
    /// `MAJOR:MINOR`.
    pub number: String,
    pub size: u64,
}

impl Connection {
    pub fn all() -> Result<Vec<Self>> {
        let controllers = if_exists(fs::read_dir("/sys/class/nvme")).doing("list the NVMe controllers")?;
        let connection =
            |controller: PathBuf| Some(Self { subsystem: attribute(&controller, "subsysnqn")?, controller });
        Ok(controllers.into_iter().flatten().flatten().filter_map(|entry| connection(entry.path())).collect())
    }

    pub fn find(subsystem: &str) -> Result<Option<Self>> {
        Ok(Self::all()?.into_iter().find(|connection| connection.subsystem == subsystem))
    }

    pub fn open(subsystem: &str, to: SocketAddr, from: IpAddr) -> Result<()> {
        let options = format!(
            "transport=tcp,traddr={},trsvcid={},host_traddr={from},nqn={subsystem},hostnqn={},hostid={},\
             nr_io_queues={MAX_QUEUES},ctrl_loss_tmo=0",
            to.ip(),
            to.port(),
            host_of(subsystem),
            uuid::Uuid::new_v4()
        );
        // The kernel would try for minutes, and make every other connection of this node wait.
        TcpStream::connect_timeout(&to, PROBE_TIMEOUT)
            .and_then(|_| File::options().read(true).write(true).open(FABRICS))
            .and_then(|mut fabrics| fabrics.write_all(options.as_bytes()))
            .doing(format_args!("connect to {to}"))
    }

    pub fn is_live(&self) -> bool {
        attribute(&self.controller, "state").as_deref() == Some("live")
    }

    /// `None` until the kernel has found it.
    pub fn namespace(&self) -> Option<Namespace> {
        let is_its = |disk: &PathBuf| {
            let name = disk.file_name().unwrap_or_default().to_string_lossy();
            // With native multipath, `nvmeXcYnZ` is a hidden path to the device.
            name.starts_with("nvme")
                && !name.contains('c')
                && attribute(disk, "device/subsysnqn").as_ref() == Some(&self.subsystem)
        };
        let disk = fs::read_dir("/sys/block").ok()?.flatten().map(|entry| entry.path()).find(is_its)?;
        Some(Namespace { number: attribute(&disk, "dev")?, size: attribute(&disk, "size")?.parse::<u64>().ok()? * 512 })
    }

    /// Has the kernel read the namespace's size again, in the background.
    pub fn rescan(&self) -> Result<()> {
        fs::write(self.controller.join("rescan_controller"), "1").doing(format_args!("rescan {}", self.subsystem))
    }

    pub fn close(self) -> Result<()> {
        match fs::write(self.controller.join("delete_controller"), "1") {
            // The kernel removes a broken connection by itself.
            Err(_) if !self.is_live() => Ok(()),
            closed => closed.doing(format_args!("disconnect from {}", self.subsystem)),
        }
    }
}

fn attribute(directory: &Path, name: &str) -> Option<String> {
    fs::read_to_string(directory.join(name)).ok().map(|text| text.trim_end().into())
}
