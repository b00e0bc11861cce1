//! The rules of an ExportPolicy: who may mount a share, and as which user. Doc comments here become the CRD's
//! descriptions.

use std::{fmt, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::Result;

/// The first rule that covers a client applies to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExportRule {
    /// With none, the cluster's nodes.
    #[schemars(length(max = 64))]
    pub networks: Vec<Network>,
    pub read_only: bool,
    pub squash: Squash,
    /// Who a squashed user becomes; 65534 if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub anonymous_uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub anonymous_gid: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Squash {
    #[default]
    None,
    Root,
    All,
}

/// In CIDR notation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Network(String);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once('/').and_then(|(address, bits)| address.parse().ok().zip(bits.parse::<u8>().ok()));
        match parts {
            Some((address, bits)) if (1..=address_bits(address)).contains(&bits) => {
                Ok(Self(format!("{address}/{bits}")))
            }
            _ => Err(format!("{text:?} is not a network, such as 10.0.0.0/24")),
        }
    }
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        Self(format!("{address}/{}", address_bits(address)))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn address_bits(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}
