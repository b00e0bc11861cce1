//! Reads the values of flags. An error says what to write instead.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use k8s_openapi::jiff::Timestamp;

use crate::model::{config::parse_duration, id::VolumeId, names::is_plain_name};

pub const DEFAULT_INSTALLATION: &str = "default";

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a time such as 90s, 30m or 24h")
}

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.trim().parse().map_err(|_| "write a time with its zone, such as 2026-05-01T12:00:00Z or 2026-05-01T14:00+02")
}

pub fn peer_ip(text: &str) -> Result<IpAddr, &'static str> {
    text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified()).ok_or("write one of this node's own addresses")
}

pub fn topology_label(text: &str) -> Result<String, &'static str> {
    match text.rsplit('/').next() {
        Some("node" | "zone" | "region") => Err("node, zone and region are in the topology already"),
        Some(name) if is_plain_name(name, 63) => Ok(text.into()),
        _ => Err("write the key of a label, such as example.com/rack"),
    }
}

pub fn volume_id(text: &str) -> Result<VolumeId, &'static str> {
    VolumeId::parse(text).ok_or("write an id as `cistern orphans` lists it")
}

pub fn endpoint(text: &str) -> Result<PathBuf, String> {
    const MAX_SOCKET_PATH: usize = 107;
    match text.strip_prefix("unix://").filter(|path| path.starts_with('/')) {
        None => Err("write unix:// and an absolute path, such as unix:///run/cistern/csi.sock".into()),
        Some(path) if path.len() > MAX_SOCKET_PATH => {
            Err(format!("a socket's path can be at most {MAX_SOCKET_PATH} bytes"))
        }
        Some(path) => Ok(path.into()),
    }
}

pub fn plain_name<const MAX_BYTES: usize>(text: &str) -> Result<String, String> {
    if is_plain_name(text, MAX_BYTES) {
        return Ok(text.into());
    }
    Err(format!("use up to {MAX_BYTES} letters, digits, '.', '_' or '-', with a letter or digit at each end"))
}
