//! The machine's network addresses, and listening on them.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use nix::{
    ifaddrs::getifaddrs,
    net::if_::InterfaceFlags,
    sys::socket::{setsockopt, sockopt::Ipv6V6Only},
};
use tokio::net::{TcpListener, TcpSocket};

use super::error::{IoContext, Result};

/// Every source address that a connection from this node to a pod can have: the network plugin may choose a bridge's, a
/// tunnel's or the node's own. Interfaces that are down are skipped, since kube-proxy keeps Service addresses on one.
pub fn addresses() -> Result<BTreeSet<IpAddr>> {
    let up =
        getifaddrs().doing("list the network interfaces")?.filter(|found| found.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = up.filter_map(|found| {
        let address = found.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        v4.or_else(|| Some(address.as_sockaddr_in6()?.ip()).filter(|v6| !v6.is_unicast_link_local()).map(IpAddr::V6))
    });
    Ok(addresses.filter(|address| !address.is_loopback()).collect())
}

/// Listens on `address`. `[::]` means all IPv4 addresses and, if the kernel has IPv6, all IPv6 addresses.
pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = match TcpSocket::new_v6() {
        _ if address.ip() != Ipv6Addr::UNSPECIFIED => TcpListener::bind(address).await,
        Ok(socket) => listen_on_both(socket, address),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await,
    };
    listener.doing(format_args!("listen on {address}"))
}

pub async fn listen_on_all(port: u16) -> Result<TcpListener> {
    listen((Ipv6Addr::UNSPECIFIED, port).into()).await
}

fn listen_on_both(socket: TcpSocket, address: SocketAddr) -> std::io::Result<TcpListener> {
    // The host may have made `IPV6_V6ONLY` the default.
    setsockopt(&socket, Ipv6V6Only, &false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
