//! Which share an object belongs to. Names come from ids that no tenant can choose.

use std::fmt;

use uuid::Uuid;

use crate::model::{id::VolumeId, share};

const DECLARED_PREFIX: &str = "sv-";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// The volume of a ReadWriteMany claim.
    Claimed(VolumeId),
    /// A SharedVolume or ClusterSharedVolume, by its UID.
    Declared(Uuid),
}

impl Key {
    /// Reads the value of the share label.
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix(DECLARED_PREFIX) {
            Some(uid) => Self::of_uid(uid),
            None => VolumeId::parse(text).filter(VolumeId::is_share).map(Self::Claimed),
        }
    }

    pub fn of_uid(uid: &str) -> Option<Self> {
        uid.parse().ok().map(Self::Declared)
    }

    /// Of its server, its Service and its claims. With a suffix it is still short enough for a StatefulSet.
    pub fn name(&self) -> String {
        match self {
            Self::Claimed(id) => share::server_name(id),
            Self::Declared(_) => self.to_string(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claimed(id) => id.fmt(f),
            Self::Declared(uid) => write!(f, "{DECLARED_PREFIX}{uid}"),
        }
    }
}
