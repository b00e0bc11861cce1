//! The ids of volumes and snapshots, and the names of their records.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const DIGEST_DIGITS: usize = 32;
const RANDOM_DIGITS: usize = 16;
/// Replaces `local1` in a share's id. A share's record is an ordinary local volume's.
const SHARE_PREFIX: &str = "share1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Local,
    Nfs,
    LocalSnapshot,
    NfsSnapshot,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Local, Self::Nfs, Self::LocalSnapshot, Self::NfsSnapshot];

    fn new(local: bool, snapshot: bool) -> Self {
        match (local, snapshot) {
            (true, false) => Self::Local,
            (false, false) => Self::Nfs,
            (true, true) => Self::LocalSnapshot,
            (false, true) => Self::NfsSnapshot,
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::Local | Self::LocalSnapshot)
    }

    pub fn is_snapshot(self) -> bool {
        matches!(self, Self::LocalSnapshot | Self::NfsSnapshot)
    }

    pub fn for_snapshots(self) -> Self {
        Self::new(self.is_local(), true)
    }

    pub fn on_other_back_end(self) -> Self {
        Self::new(!self.is_local(), self.is_snapshot())
    }

    /// The start of an id. The digit is the version of the id's format.
    fn prefix(self) -> &'static str {
        match self {
            Self::Local => "local1",
            Self::Nfs => "nfs1",
            Self::LocalSnapshot => "localsnap1",
            Self::NfsSnapshot => "nfssnap1",
        }
    }
}

/// Where a record is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordKey {
    pub kind: Kind,
    pub name: String,
}

impl RecordKey {
    /// The key for a CSI name. `part` lets one name have several records: one for each node that a
    /// claim tries, or for each volume of a group.
    pub fn for_request(kind: Kind, csi_name: &str, part: Option<&str>) -> Self {
        Self { kind, name: digest(&[csi_name, part.unwrap_or_default()]) }
    }

    /// Reads a key as it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        let (prefix, name) = text.split_once('-')?;
        Some(Self { kind: Kind::ALL.into_iter().find(|kind| kind.prefix() == prefix)?, name: name.into() })
    }
}

impl fmt::Display for RecordKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kind.prefix(), self.name)
    }
}

/// The id of a volume or snapshot, as `KIND1-RECORD-RANDOM`. The random part keeps a late call for a deleted volume
/// from reaching a new one of the same name. An id is safe as a file name, an LV name and a label value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct VolumeId {
    key: RecordKey,
    random: String,
    is_share: bool,
}

impl VolumeId {
    pub fn generate(key: RecordKey) -> Self {
        Self { key, random: random_token(), is_share: false }
    }

    /// The id of a local volume that pods reach through an NFS server of its own.
    pub fn into_share(self) -> Self {
        Self { is_share: true, ..self }
    }

    pub fn is_local(&self) -> bool {
        self.key.kind.is_local()
    }

    pub fn is_snapshot(&self) -> bool {
        self.key.kind.is_snapshot()
    }

    pub fn is_share(&self) -> bool {
        self.is_share
    }

    /// Whether this is a volume that only pods on its own node can mount.
    pub fn is_pinned(&self) -> bool {
        self.key.kind == Kind::Local && !self.is_share
    }

    /// Parses an id; `None` for any text that Cistern did not generate.
    pub fn parse(text: &str) -> Option<Self> {
        let (prefix, rest) = text.split_once('-')?;
        let (name, random) = rest.split_once('-')?;
        let is_share = prefix == SHARE_PREFIX;
        let kind = if is_share { Kind::Local } else { Kind::ALL.into_iter().find(|kind| kind.prefix() == prefix)? };
        (is_hex(name, DIGEST_DIGITS) && is_hex(random, RANDOM_DIGITS)).then(|| Self {
            key: RecordKey { kind, name: name.into() },
            random: random.into(),
            is_share,
        })
    }

    pub fn key(&self) -> &RecordKey {
        &self.key
    }

    pub fn random_part(&self) -> &str {
        &self.random
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.is_share { SHARE_PREFIX } else { self.key.kind.prefix() };
        write!(f, "{prefix}-{}-{}", self.key.name, self.random)
    }
}

impl From<VolumeId> for String {
    fn from(id: VolumeId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for VolumeId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not a volume id"))
    }
}

/// A fixed-length hash of a list of texts. Stored names depend on this function, so it must never change.
pub fn digest(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..DIGEST_DIGITS / 2])
}

pub fn random_token() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:016x}", high ^ low)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn record_names_never_change() {
        assert_eq!(
            RecordKey::for_request(Kind::Local, "pvc-1", Some("node-1")).name,
            "f77872091ecc0bd8c16320a2f69ed46e"
        );
    }

    #[test]
    fn the_name_and_the_node_cannot_run_together() {
        assert_ne!(digest(&["ab", "c"]), digest(&["a", "bc"]));
    }

    #[test]
    fn foreign_ids_do_not_parse() {
        let (name, random) = ("a".repeat(32), "b".repeat(16));
        assert!(VolumeId::parse(&format!("nfs1-{name}-{random}")).is_some());
        for text in ["", "fake-vol-id", &format!("nfs2-{name}-{random}"), &format!("nfs1-{name}-{random}/..")] {
            assert_eq!(VolumeId::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_name_gives_a_short_id_that_reads_back(name in ".*", kind in prop::sample::select(&Kind::ALL[..])) {
            let id = VolumeId::generate(RecordKey::for_request(kind, &name, None));
            prop_assert!(id.to_string().len() <= 63);
            prop_assert_eq!(VolumeId::parse(&id.to_string()), Some(id));
        }
    }
}
