//! Keeps other machines and pods from reaching shares under this node's address.
//!
//! Servers admit the nodes by address, and kube-proxy and network plugins give a node's address to connections that the
//! node only forwards. The rules drop such connections because their source was rewritten, whatever their destination,
//! and so need no list of Services. A connection that keeps its own address goes on, for the server to judge.

use std::time::Duration;

use super::error::Result;
use crate::{
    host::{command::Tool, error::HostError},
    model::share::NFS_PORT,
    work::tasks::Tasks,
};

const NFT: Tool = Tool { program: "nft", package: "nftables" };
/// How often the rules are put back: a firewall manager may flush every table when it reloads.
const INTERVAL: Duration = Duration::from_mins(1);

/// Installs the rules and keeps them installed. They stay when the process ends, so that a restart opens no gap.
pub async fn start(tasks: &Tasks) {
    let keep = async || {
        if let Err(error) = apply().await {
            tracing::error!("machines that route through this node can reach shares under its address: {error}");
        }
    };
    keep().await;
    tasks.background(async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            keep().await;
        }
    });
}

/// Replaces the rules in one transaction. Source NAT has the priority 100: the first chain learns the addresses that
/// this node itself connects from, and the second drops what was rewritten from any other.
async fn apply() -> Result<(), HostError> {
    let rules = format!(
        "table inet cistern {{}}
        delete table inet cistern
        table inet cistern {{
            set own4 {{ type ipv4_addr; flags dynamic; size 1024; }}
            set own6 {{ type ipv6_addr; flags dynamic; size 1024; }}
            chain before_nat {{
                type filter hook postrouting priority 99;
                tcp dport {NFS_PORT} fib saddr type local add @own4 {{ ip saddr }}
                tcp dport {NFS_PORT} fib saddr type local add @own6 {{ ip6 saddr }}
            }}
            chain after_nat {{
                type filter hook postrouting priority 101;
                tcp dport {NFS_PORT} ct direction original ct status snat ct original ip saddr != @own4 counter drop
                tcp dport {NFS_PORT} ct direction original ct status snat ct original ip6 saddr != @own6 counter drop
            }}
        }}"
    );
    NFT.command().arg(rules).query().await.map(drop)
}
