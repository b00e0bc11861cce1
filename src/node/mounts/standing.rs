//! What a staged filesystem needs before a pod can be given it, and seeing to that.

use std::{path::Path, sync::Arc};

use super::{
    Stage,
    actual::{Actual, Occupant, context_mismatch},
    ledger::Entry,
    usage::{TURNED_READ_ONLY, measure},
};
use crate::{
    host::{device::Device, error::HostError, mount_table::Mount},
    model::{error::ModelError, id::VolumeId, size::Bytes},
    node::{
        Node,
        error::{NodeError, Result},
    },
};

/// What the mount table says of a staging.
pub(super) enum Sighting {
    Mounted { mount: Mount, outgrown: bool },
    Gone,
    NotStaged,
}

enum Standing {
    NotStaged,
    Sound(Mount),
    NeedsResize,
    NeedsRemount(String),
}

impl Node {
    /// It blocks.
    pub(super) fn sight(&self, actual: &Actual, volume: &str, staging: &Path) -> Result<Sighting> {
        let mount = match actual.at(staging) {
            Occupant::ThisVolume(mount) => mount.clone(),
            Occupant::Nothing if self.ledger.at(staging).is_some_and(|noted| noted.volume == volume) => {
                return Ok(Sighting::Gone);
            }
            _ => return Ok(Sighting::NotStaged),
        };
        let outgrown = match VolumeId::parse(volume).zip(Device::of(&mount)).filter(|_| !mount.is_read_only()) {
            Some((id, device)) => self.marks.fitted(&id)? != Some(Bytes(device.size()?)),
            None => false,
        };
        Ok(Sighting::Mounted { mount, outgrown })
    }

    /// `wanted` is the note that `request` would get if it were staged now. Gives the mount, if it is as it was seen.
    pub(super) async fn make_sound(
        self: &Arc<Self>,
        request: &Stage,
        wanted: &Entry,
        seen: Sighting,
    ) -> Result<Option<Mount>> {
        let (volume, noted) = (wanted.volume.clone(), self.ledger.at(&wanted.path));
        if let Some(noted) = noted.as_ref().filter(|noted| noted.volume == volume) {
            if noted.context != wanted.context {
                return Err(context_mismatch(noted, wanted));
            }
            if !wanted.filesystem_options.is_subset(&noted.filesystem_options) {
                let why = format!("it was staged without some of the options {}", request.capability.options());
                return Err(NodeError::NeedsRemount { volume, why });
            }
        }
        match self.standing(seen).await? {
            Standing::NotStaged => Err(NodeError::NotStaged { volume, path: wanted.path.display().to_string() }),
            Standing::Sound(mount) => Ok(Some(mount)),
            Standing::NeedsResize => self.fit(request).await.map(|()| None),
            // Only the options that it was staged with may mount it again.
            Standing::NeedsRemount(why) if noted.as_ref() != Some(wanted) => {
                Err(NodeError::NeedsRemount { volume, why })
            }
            Standing::NeedsRemount(why) => {
                match self.unmount_staging_everywhere(&volume, wanted.path.clone()).await {
                    Err(NodeError::Model(ModelError::InUse { .. })) => {
                        return Err(NodeError::NeedsRemount { volume, why });
                    }
                    unmounted => unmounted?,
                }
                tracing::warn!(volume, "mounting it afresh, since {why}");
                self.stage_new(request, wanted).await?;
                self.note_ailment(&volume, None);
                self.fit(request).await.map(|()| None)
            }
        }
    }

    async fn standing(&self, seen: Sighting) -> Result<Standing> {
        let (mount, outgrown) = match seen {
            Sighting::Mounted { mount, outgrown } => (mount, outgrown),
            Sighting::Gone => return Ok(Standing::NeedsRemount("its staging mount has gone".into())),
            Sighting::NotStaged => return Ok(Standing::NotStaged),
        };
        if mount.has_turned_read_only() {
            return Ok(Standing::NeedsRemount(TURNED_READ_ONLY.into()));
        }
        match self.probes.run(mount.clone(), measure).await {
            // A pod that was given this mount would hang before it had even started.
            Err(silence @ NodeError::Host(HostError::Timeout { .. })) if mount.is_nfs() => Err(silence),
            Ok(_) | Err(NodeError::Host(HostError::Timeout { .. })) if outgrown => Ok(Standing::NeedsResize),
            Ok(_) | Err(NodeError::Host(HostError::Timeout { .. })) => Ok(Standing::Sound(mount)),
            Err(error) => Ok(Standing::NeedsRemount(format!("it is broken ({error})"))),
        }
    }
}
