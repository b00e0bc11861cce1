//! Lets only a primary's kernel connect to a leg. The names of a link are no secret: any pod can read them in sysfs.
//!
//! The leg's node admits new connections only from the primary's address, and only for a minute after it was asked to
//! serve. The primary's node keeps its pods from using that address.

use std::net::{IpAddr, SocketAddr};

use crate::host::{command::Tool, error::Result};

const NFT: Tool = Tool { program: "nft", package: "nftables" };

/// Installs the rules for this node's `address`, and admits `primary`. Other admissions stay.
pub async fn apply(address: SocketAddr, primary: Option<IpAddr>) -> Result<()> {
    let (own, port) = (address.ip(), address.port());
    let (ip, kind) = if own.is_ipv4() { ("ip", "ipv4_addr") } else { ("ip6", "ipv6_addr") };
    let (table, opens) = (format!("{ip} cistern_replicas"), format!("tcp dport {port} tcp flags & (syn | ack) == syn"));
    // Source NAT has the priority 100. A pod in the host's network has the node's address anyway, and is told from the
    // kernel and the agent by its user.
    let chains = [
        ("input", "input priority -10", format!("{ip} daddr {own} {opens} {ip} saddr != @primaries")),
        ("forwarded", "postrouting priority 101", format!("{opens} ct status snat ct original {ip} saddr != {own}")),
        ("unprivileged", "output priority 0", format!("{opens} meta skuid != 0")),
    ];
    let chains = chains.map(|(name, hook, rule)| {
        format!(
            "add chain {table} {name}_connections {{ type filter hook {hook}; }}
            flush chain {table} {name}_connections
            add rule {table} {name}_connections {rule} counter drop\n"
        )
    });
    // Adding an element that exists would leave it its old time.
    let admission = primary.map(|primary| {
        ["add", "delete", "add"].map(|verb| format!("{verb} element {table} primaries {{ {primary} }}\n")).concat()
    });
    let rules = format!(
        "add table {table}
        add set {table} primaries {{ type {kind}; timeout 1m; }}
        {}{}",
        chains.concat(),
        admission.unwrap_or_default()
    );
    NFT.command().arg(rules).query().await.map(drop)
}
