//! Identifies a share, and names its objects. The names come from ids that no tenant can choose.

use std::fmt;

use uuid::Uuid;

use super::{id::VolumeId, share};

const DECLARED_PREFIX: &str = "sv-";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ShareKey {
    /// The volume of a ReadWriteMany claim.
    Claimed(VolumeId),
    /// A SharedVolume or ClusterSharedVolume, by its UID.
    Declared(Uuid),
}

impl ShareKey {
    /// Parses the value of `share::LABEL`.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_declared(text).or_else(|| VolumeId::parse(text).filter(VolumeId::is_share).map(Self::Claimed))
    }

    /// Parses `sv-UID`, and no other form.
    pub fn parse_declared(text: &str) -> Option<Self> {
        Self::of_uid(text.strip_prefix(DECLARED_PREFIX)?)
    }

    pub fn of_uid(uid: &str) -> Option<Self> {
        uid.parse().ok().map(Self::Declared)
    }

    /// The inverse of `consumer_claim`.
    pub fn of_consumer_claim(name: &str) -> Option<Self> {
        Self::parse_declared(name.strip_prefix("cistern-")?)
    }

    /// The name of the share's server, Service and data claim. With a suffix, it is still short enough for a
    /// StatefulSet.
    pub fn name(&self) -> String {
        match self {
            Self::Claimed(id) => share::server_name(id),
            Self::Declared(_) => self.to_string(),
        }
    }

    /// The name of the claim through which pods mount a shared volume. The prefix keeps it apart from the data
    /// claim, for pods in Cistern's own namespace.
    pub fn consumer_claim(&self) -> String {
        format!("cistern-{self}")
    }
}

impl fmt::Display for ShareKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claimed(id) => id.fmt(f),
            Self::Declared(uid) => write!(f, "{DECLARED_PREFIX}{uid}"),
        }
    }
}
