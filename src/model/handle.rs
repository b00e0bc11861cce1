//! The volume handles in Cistern's PersistentVolumes. Handles are stored, so no form may ever change its spelling.

use std::fmt;

use super::id::VolumeId;

const BACKING_PREFIX: &str = "backing-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handle {
    /// `ID`: a claim's own volume, or a snapshot.
    Own(VolumeId),
    /// `ID.UID`: a volume that a claim of another namespace has been granted.
    Granted { volume: VolumeId, claim_uid: String },
    /// `backing-ID`: a share's local volume, as its NFS server mounts it. No controller call acts on this handle.
    Backing(VolumeId),
    /// Any other text: an NFS PersistentVolume that was written by hand, or by the controller for a shared volume.
    Static(String),
}

impl Handle {
    pub fn parse(text: &str) -> Self {
        let granted = || {
            let (volume, claim_uid) = text.split_once('.')?;
            let volume = VolumeId::parse(volume).filter(|id| !id.is_snapshot())?;
            Some(Self::Granted { volume, claim_uid: claim_uid.into() })
        };
        let backing =
            || VolumeId::parse(text.strip_prefix(BACKING_PREFIX)?).filter(VolumeId::is_share).map(Self::Backing);
        VolumeId::parse(text)
            .map(Self::Own)
            .or_else(granted)
            .or_else(backing)
            .unwrap_or_else(|| Self::Static(text.into()))
    }

    /// The volume that the handle's claim uses, as its owner or by a grant.
    pub fn claimed_volume(self) -> Option<VolumeId> {
        match self {
            Self::Own(volume) | Self::Granted { volume, .. } => Some(volume),
            Self::Backing(_) | Self::Static(_) => None,
        }
    }

    /// The local volume whose device a pod gets by this handle, and not through an NFS server.
    pub fn attached_volume(self) -> Option<VolumeId> {
        match self {
            Self::Own(volume) if volume.is_pinned() => Some(volume),
            Self::Backing(volume) => Some(volume),
            _ => None,
        }
    }

    pub fn is_grant_of(&self, id: &VolumeId) -> bool {
        matches!(self, Self::Granted { volume, .. } if volume == id)
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(volume) => volume.fmt(f),
            Self::Granted { volume, claim_uid } => write!(f, "{volume}.{claim_uid}"),
            Self::Backing(volume) => write!(f, "{BACKING_PREFIX}{volume}"),
            Self::Static(text) => f.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Record;

    #[test]
    fn every_form_reads_back_and_near_misses_are_static() {
        let volume = Record::example().id().clone();
        let share = volume.clone().into_share();
        for handle in [
            Handle::Own(volume.clone()),
            Handle::Granted { volume: share.clone(), claim_uid: "0c5f".into() },
            Handle::Backing(share.clone()),
            Handle::Static(format!("backing-{volume}")),
            Handle::Static(format!("{share}-client")),
            Handle::Static("nfs.example.com#export#dir".into()),
        ] {
            assert_eq!(Handle::parse(&handle.to_string()), handle);
        }
    }
}
