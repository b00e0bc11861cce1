//! Who may mount shares. The controller writes this list, and each server reads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clients {
    pub nodes: BTreeMap<String, BTreeSet<IpAddr>>,
    pub networks: BTreeSet<Network>,
}

/// In CIDR notation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(String);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once('/').and_then(|(address, bits)| address.parse().ok().zip(bits.parse::<u8>().ok()));
        match parts {
            Some((address, bits)) if (1..=width(address)).contains(&bits) => Ok(Self(format!("{address}/{bits}"))),
            _ => Err(format!("{text:?} is not a network, such as 10.0.0.0/24")),
        }
    }
}

impl Clients {
    /// The key in the ConfigMap. The digit is the version of the format.
    pub const KEY: &str = "clients1.json";

    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| Error::unreadable("the list of clients", error))
    }

    pub fn hosts_and_networks(&self) -> impl Iterator<Item = String> {
        self.listed(|address| address.to_string())
    }

    pub fn cidrs(&self) -> impl Iterator<Item = String> {
        self.listed(|address| format!("{address}/{}", width(address)))
    }

    fn listed(&self, host: fn(IpAddr) -> String) -> impl Iterator<Item = String> {
        let addresses: BTreeSet<IpAddr> = self.nodes.values().flatten().copied().collect();
        addresses.into_iter().map(host).chain(self.networks.iter().map(|network| network.0.clone()))
    }
}

fn width(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_networks_can_be_listed() {
        let text = r#"{"nodes": {"a": ["10.0.0.1", "fd00::1"], "b": ["10.0.0.1"]}, "networks": ["10.1.0.0/16"]}"#;
        let clients = Clients::parse(text).unwrap();
        assert_eq!(clients.cidrs().collect::<Vec<_>>(), ["10.0.0.1/32", "fd00::1/128", "10.1.0.0/16"]);
        for bad in ["*", "10.0.0.1", "10.0.0.0/33", "0.0.0.0/0", "10.0.0.0/8; Access_Type = RW"] {
            assert!(Clients::parse(&text.replace("10.1.0.0/16", bad)).is_err(), "{bad}");
        }
    }
}
