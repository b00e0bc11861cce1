//! The machine's network interfaces.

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

/// Every address that a connection from here to a pod can have. Which one it gets is up to the network plugin: a
/// bridge's, a tunnel's or the node's own. kube-proxy keeps Services' addresses on an interface that is down.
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

/// `[::]` stands for every address: those of IPv4 and, unless the kernel has none, those of IPv6.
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
    // A host can have made the opposite its default.
    setsockopt(&socket, Ipv6V6Only, &false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
