//! Cuts planned copies while the writes to their sources are held.

use std::{sync::Arc, time::Instant};

use crate::{
    backend::{Copying, Cut},
    host::{
        device::Device,
        hold::{self, Grip, Hold},
    },
    model::{
        capability::Content,
        error::{Error, Result},
        id::VolumeId,
    },
    node::{
        Node,
        pool::{NamedPool, Reservation},
    },
    work::blocking,
};

/// One copy that is ready to be cut.
pub(super) struct Planned {
    pub pool: Arc<NamedPool>,
    pub cut: Cut,
    pub grips: Vec<Grip>,
    #[expect(dead_code, reason = "it keeps the room taken until the cut is over")]
    pub room: Reservation,
}

impl Node {
    /// How to hold back writes to the source, and whether some will get through all the same.
    pub(super) async fn grips_for(
        self: &Arc<Self>,
        source: &VolumeId,
        content: Content,
        copying: Copying,
        grouped: bool,
    ) -> Result<(Vec<Grip>, bool)> {
        let mounted = self.any_mount_of(source).await?;
        let Some(point) = mounted.filter(|_| !source.key().kind.is_snapshot()) else { return Ok((Vec::new(), false)) };
        if copying == Copying::WholeFile {
            return match content {
                Content::Block if grouped => Err(Error::wrong_use(
                    source,
                    "a file pool cannot keep the order of writes to a published block volume",
                )),
                Content::Block => Ok((Vec::new(), true)),
                _ => Ok((vec![Grip::Freeze(point)], false)),
            };
        }
        // LVM suspends the device for its snapshot. That freezes ext4 and xfs, which older kernels then refuse
        // to freeze twice, but it does not reach btrfs.
        let mut grips: Vec<Grip> = (content == Content::Btrfs).then_some(Grip::Freeze(point)).into_iter().collect();
        if grouped {
            // All are suspended before any is cut, and each resumes only once it has been.
            let source = source.clone();
            grips.extend(blocking(move || Device::find(&source)).await?.map(|device| Grip::Suspend(device.path())));
        }
        Ok((grips, false))
    }

    pub(super) async fn cut_planned(&self, mut planned: Vec<Planned>) -> Result<()> {
        let grips: Vec<Grip> = planned.iter().flat_map(|copy| copy.grips.clone()).collect();
        let hold = if grips.is_empty() { None } else { Some(Hold::take(&self.holds, grips).await?) };
        let deadline = hold.as_ref().map(|hold| hold.deadline);
        let late = move || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut outcome = Ok(());
        for copy in &mut planned {
            copy.cut.stop = copy.cut.stop.clone().or_when(late);
            outcome = copy.pool.storage.cut(&copy.cut).await;
            if outcome.is_err() {
                break;
            }
        }
        if let Some(hold) = hold {
            outcome = outcome.and(hold.release().await);
        }
        match planned.first() {
            Some(copy) if outcome.is_err() && late() => Err(Error::wrong_use(
                &copy.cut.source,
                format!(
                    "it cannot be copied in the {}s for which its writes may be held; stop its pod first, \
                     or keep a file pool on a filesystem with reflinks",
                    hold::LIMIT.as_secs()
                ),
            )),
            _ => outcome,
        }
    }
}
