//! The SHA-256 that names a blob, and every file but the config.

use std::fmt;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(#[serde(with = "hex")] pub [u8; 32]);

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        let mut id = Self::default();
        id.0.copy_from_slice(digest(&SHA256, bytes).as_ref());
        id
    }

    pub fn parse(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
