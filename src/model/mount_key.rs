//! The key under which a node keeps a volume's mounts, in its ledger, its locks and its report.
//!
//! One node can mount a share twice: as a local volume for the share's server, and over NFS for other pods. The
//! two need different keys, and the local one must have the volume's own id, which is all that its device shows.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    handle::Handle,
    id::{Kind, VolumeId},
};

const CLIENT_SUFFIX: &str = "-client";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum MountKey {
    /// A volume or snapshot itself: its device, or its NFS directory.
    Own(VolumeId),
    /// A share, through its NFS server.
    ShareClient(VolumeId),
    /// Another claim's NFS volume or share, by a grant.
    Granted { volume: VolumeId, claim_uid: String },
    /// An NFS export that the PersistentVolume's attributes name.
    Static(String),
}

impl MountKey {
    /// The key for the `volume_id` of a CSI call.
    pub fn for_handle(handle: &str) -> Self {
        match Handle::parse(handle) {
            Handle::Own(id) if id.is_share() => Self::ShareClient(id),
            Handle::Backing(id) => Self::Own(id),
            _ => handle.to_owned().into(),
        }
    }

    pub fn own_id(&self) -> Option<&VolumeId> {
        if let Self::Own(id) = self { Some(id) } else { None }
    }

    /// The id, if the key is that of a volume with a device on this node.
    pub fn local_volume(&self) -> Option<&VolumeId> {
        self.own_id().filter(|id| id.key().kind == Kind::Local)
    }

    /// The id, if the key leads over NFS to a volume that an agent on another node may be asked to delete.
    pub fn remote_volume(&self) -> Option<&VolumeId> {
        match self {
            Self::Own(volume) => (volume.key().kind == Kind::Nfs).then_some(volume),
            Self::ShareClient(volume) | Self::Granted { volume, .. } => Some(volume),
            Self::Static(_) => None,
        }
    }
}

impl From<&VolumeId> for MountKey {
    fn from(id: &VolumeId) -> Self {
        Self::Own(id.clone())
    }
}

impl From<String> for MountKey {
    fn from(text: String) -> Self {
        let share = text.strip_suffix(CLIENT_SUFFIX).and_then(VolumeId::parse).filter(VolumeId::is_share);
        match (share, Handle::parse(&text)) {
            (Some(share), _) => Self::ShareClient(share),
            (_, Handle::Own(id)) => Self::Own(id),
            (_, Handle::Granted { volume, claim_uid }) => Self::Granted { volume, claim_uid },
            (_, Handle::Backing(_) | Handle::Static(_)) => Self::Static(text),
        }
    }
}

impl From<MountKey> for String {
    fn from(key: MountKey) -> Self {
        key.to_string()
    }
}

impl fmt::Display for MountKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(id) => id.fmt(f),
            Self::ShareClient(id) => write!(f, "{id}{CLIENT_SUFFIX}"),
            Self::Granted { volume, claim_uid } => write!(f, "{volume}.{claim_uid}"),
            Self::Static(text) => f.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Record;

    #[test]
    fn only_the_server_mounts_a_shares_local_volume() {
        let local = Record::example().id().clone();
        let share = local.clone().into_share();
        assert_eq!(share.to_string(), local.to_string().replace("local1", "share1"));
        assert_eq!(MountKey::for_handle(&format!("backing-{share}")).local_volume(), Some(&share));
        let client = MountKey::for_handle(&share.to_string());
        assert_eq!((client.local_volume(), client.remote_volume()), (None, Some(&share)));
        assert_eq!(MountKey::from(format!("{share}-client")), client);
        for other in [local.to_string(), format!("backing-{local}"), format!("{share}.0c5f"), "by-hand".into()] {
            assert_eq!(MountKey::for_handle(&other).to_string(), other);
            assert!(!matches!(MountKey::from(format!("{other}-client")), MountKey::ShareClient(_)));
        }
    }
}
