//! Resolves a server's host. Every connection goes to an address from here, so a name cannot pass the check with
//! one address and then lead to another.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
};

use crate::model::address::check_address;

/// Returns at least one address. Fails if the guard rejects any of the host's addresses. Blocks.
pub fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let addresses: Vec<SocketAddr> = (host.trim_matches(['[', ']']), port).to_socket_addrs()?.collect();
    addresses.iter().try_for_each(|address| check_address(address.ip())).map_err(io::Error::other)?;
    if addresses.is_empty() { Err(io::Error::other("its name has no address")) } else { Ok(addresses) }
}
