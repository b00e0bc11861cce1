//! Exports a block device as a subsystem with one namespace, to one host.

use std::{
    fs, io,
    net::SocketAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::Mutex,
};

use nix::mount::{MsFlags, mount};

use crate::{
    host::{
        device::Device,
        error::{IoContext, Result, if_exists},
    },
    work::tasks::locked,
};

const CONFIGFS: &str = "/sys/kernel/config";
const ROOT: &str = "/sys/kernel/config/nvmet";

/// A port's address can be set only while it has no subsystem.
static PORTS: Mutex<()> = Mutex::new(());

/// The name under which the one host that may use a subsystem connects.
pub fn host_of(subsystem: &str) -> String {
    format!("{subsystem}:host")
}

/// Mounts configfs, which a container lacks. The module nvmet must be loaded.
pub fn prepare() -> Result<()> {
    if Path::new(ROOT).exists() {
        return Ok(());
    }
    mount(Some("configfs"), CONFIGFS, Some("configfs"), MsFlags::empty(), None::<&str>).doing("mount configfs")
}

pub fn subsystems() -> Result<Vec<String>> {
    let names = entries(&Path::new(ROOT).join("subsystems")).doing("list the NVMe subsystems")?;
    Ok(names.iter().filter_map(|path| Some(path.file_name()?.to_str()?.into())).collect())
}

/// Can be repeated.
pub fn export(name: &str, device: &Device, address: SocketAddr) -> Result<()> {
    let (root, host) = (Path::new(ROOT), host_of(name));
    let (subsystem, port) = (root.join("subsystems").join(name), root.join("ports").join(address.port().to_string()));
    let export = || {
        let namespace = subsystem.join("namespaces/1");
        for directory in [&root.join("hosts").join(&host), &subsystem, &namespace, &port] {
            unless_there(fs::create_dir(directory))?;
        }
        unless_there(symlink(root.join("hosts").join(&host), subsystem.join("allowed_hosts").join(&host)))?;
        if fs::read_to_string(namespace.join("enable"))?.trim() != "1" {
            fs::write(namespace.join("device_path"), device.path().as_os_str().as_encoded_bytes())?;
            fs::write(namespace.join("enable"), "1")?;
        }
        let _ports = locked(&PORTS);
        if entries(&port.join("subsystems"))?.is_empty() {
            fs::write(port.join("addr_trtype"), "tcp")?;
            fs::write(port.join("addr_adrfam"), if address.is_ipv4() { "ipv4" } else { "ipv6" })?;
            fs::write(port.join("addr_traddr"), address.ip().to_string())?;
            fs::write(port.join("addr_trsvcid"), address.port().to_string())?;
        }
        unless_there(symlink(&subsystem, port.join("subsystems").join(name)))
    };
    export().doing(format_args!("export {device} on {address}"))
}

/// Ends the subsystem's connections. When this returns, no write that came over them is still on its way.
pub fn unexport(name: &str) -> Result<()> {
    let (root, host) = (Path::new(ROOT), host_of(name));
    let subsystem = root.join("subsystems").join(name);
    let unexport = || {
        if_exists(fs::remove_file(subsystem.join("allowed_hosts").join(&host)))?;
        for port in entries(&root.join("ports"))? {
            let _ports = locked(&PORTS);
            if_exists(fs::remove_file(port.join("subsystems").join(name)))?;
        }
        // Removing a namespace disables it first, which waits for its I/O.
        [subsystem.join("namespaces/1"), root.join("hosts").join(&host), subsystem.clone()]
            .iter()
            .try_for_each(|directory| if_exists(fs::remove_dir(directory)).map(drop))
    };
    unexport().doing(format_args!("end the export {name}"))
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    if_exists(fs::read_dir(directory))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

fn unless_there(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
