//! The requests to stage and to publish a volume.

use std::{collections::BTreeMap, path::PathBuf};

use crate::model::{
    capability::{Access, Capability},
    error::Result,
    mount_key::MountKey,
    passphrase::Secret,
    share,
    static_volume::StaticVolume,
};

pub struct Stage {
    pub(super) volume: MountKey,
    pub(super) path: PathBuf,
    pub(super) capability: Capability,
    /// For a PersistentVolume that has no record, what it names.
    pub(super) attributes: Option<StaticVolume>,
    pub(super) secret: Secret,
}

impl Stage {
    pub fn new(
        handle: &str,
        path: PathBuf,
        mut capability: Capability,
        context: &BTreeMap<String, String>,
        secret: Secret,
    ) -> Result<Self> {
        let volume = MountKey::for_handle(handle);
        let attributes = if matches!(volume, MountKey::Static(_)) { StaticVolume::parse(context)? } else { None };
        if let Access::Mount { options, .. } = &mut capability.access {
            if let MountKey::ShareClient(_) = volume {
                *options = share::client_options(std::mem::take(options));
            } else if let Some(more) = attributes.as_ref().and_then(|attributes| attributes.mount_options.as_ref()) {
                *options = std::mem::take(options).with_list(more)?;
            }
        }
        Ok(Self { volume, path, capability, attributes, secret })
    }
}

pub struct Publish {
    /// How the volume is staged.
    pub staged: Stage,
    pub target: PathBuf,
    pub read_only: bool,
}
