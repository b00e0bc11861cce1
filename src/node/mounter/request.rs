//! The requests to stage and to publish a volume.

use std::{collections::BTreeMap, path::PathBuf};

use crate::model::{
    capability::{Access, Capability},
    mount_key::MountKey,
    share,
};

pub struct Stage {
    pub(super) volume: MountKey,
    pub(super) path: PathBuf,
    pub(super) capability: Capability,
    /// The attributes of the PersistentVolume.
    pub(super) context: BTreeMap<String, String>,
}

impl Stage {
    pub fn new(handle: &str, path: PathBuf, mut capability: Capability, context: BTreeMap<String, String>) -> Self {
        let volume = MountKey::for_handle(handle);
        if let (MountKey::ShareClient(_), Access::Mount { options, .. }) = (&volume, &mut capability.access) {
            *options = share::client_options(std::mem::take(options));
        }
        Self { volume, path, capability, context }
    }
}

pub struct Publish {
    /// How the volume is staged.
    pub staged: Stage,
    pub target: PathBuf,
    pub read_only: bool,
}
