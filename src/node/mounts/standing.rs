//! What a staged filesystem needs before a pod can be given it, and seeing to that.

use std::sync::Arc;

use super::{
    Stage,
    actual::{Actual, Occupant, context_mismatch},
    ledger::Entry,
    usage::{TURNED_READ_ONLY, measure},
};
use crate::{
    host::device::Device,
    model::{
        error::{Error, Result},
        id::VolumeId,
    },
    node::Node,
};

enum Standing {
    NotStaged,
    Sound,
    NeedsResize,
    NeedsRemount(String),
}

impl Node {
    /// `wanted` is the note that `request` would get if it were staged now.
    pub(super) async fn make_sound(self: &Arc<Self>, request: &Stage, wanted: &Entry) -> Result<()> {
        let (volume, noted) = (wanted.volume.clone(), self.ledger.at(&wanted.path));
        if let Some(noted) = noted.as_ref().filter(|noted| noted.volume == volume) {
            if noted.context != wanted.context {
                return Err(context_mismatch(noted, wanted));
            }
            if !wanted.filesystem_options.is_subset(&noted.filesystem_options) {
                let why = format!("it was staged without some of the options {}", request.capability.options());
                return Err(Error::NeedsRemount { volume, why });
            }
        }
        match self.standing(wanted).await? {
            Standing::NotStaged => Err(Error::NotStaged { volume, path: wanted.path.display().to_string() }),
            Standing::Sound => Ok(()),
            Standing::NeedsResize => self.fit(request).await,
            // Only the options that it was staged with may mount it again.
            Standing::NeedsRemount(why) if noted.as_ref() != Some(wanted) => Err(Error::NeedsRemount { volume, why }),
            Standing::NeedsRemount(why) => {
                match self.unmount_staging_everywhere(&volume, wanted.path.clone()).await {
                    Err(Error::InUse { .. }) => return Err(Error::NeedsRemount { volume, why }),
                    unmounted => unmounted?,
                }
                tracing::warn!(volume, "mounting it afresh, since {why}");
                self.stage_new(request, wanted).await?;
                self.note_ailment(&volume, None);
                self.fit(request).await
            }
        }
    }

    async fn standing(self: &Arc<Self>, wanted: &Entry) -> Result<Standing> {
        let Entry { volume, path, .. } = wanted.clone();
        let found = self.on_host(move |node| match Actual::read(&volume, &node.ledger)?.at(&path) {
            Occupant::ThisVolume(mount) => {
                Ok(Ok((mount.clone(), Device::of(mount).map(|device| device.size()).transpose()?)))
            }
            Occupant::Nothing if node.ledger.at(&path).is_some_and(|noted| noted.volume == volume) => {
                Ok(Err(Standing::NeedsRemount("its staging mount has gone".into())))
            }
            _ => Ok(Err(Standing::NotStaged)),
        });
        let (mount, device_size) = match found.await? {
            Ok(found) => found,
            Err(standing) => return Ok(standing),
        };
        if mount.has_turned_read_only() {
            return Ok(Standing::NeedsRemount(TURNED_READ_ONLY.into()));
        }
        let (is_nfs, is_writable) = (mount.is_nfs(), !mount.is_read_only());
        match self.probes.run(mount, measure).await {
            // A pod that was given this mount would hang before it had even started.
            Err(silence @ Error::Timeout { .. }) if is_nfs => return Err(silence),
            Ok(_) | Err(Error::Timeout { .. }) => {}
            Err(error) => return Ok(Standing::NeedsRemount(format!("it is broken ({error})"))),
        }
        let Some(id) = VolumeId::parse(&wanted.volume).filter(|_| is_writable && device_size.is_some()) else {
            return Ok(Standing::Sound);
        };
        let fitted = self.marks.read(&id).await?.and_then(|mark| mark.fitted);
        Ok(if fitted == device_size { Standing::Sound } else { Standing::NeedsResize })
    }
}
