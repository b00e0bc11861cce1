//! The machine's network interfaces.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};
use tokio::net::TcpListener;

use crate::model::error::{IoContext, Result};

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

/// On IPv4 and, unless the kernel has none, IPv6.
pub async fn listen_on_all(port: u16) -> Result<TcpListener> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        bound => bound,
    };
    listener.doing(format_args!("listen on port {port}"))
}
