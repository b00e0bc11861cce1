//! Cuts planned copies while the writes to their sources are held.

use std::{
    fs,
    path::Path,
    sync::{Arc, LazyLock},
    time::Instant,
};

use crate::{
    host::freeze::{self, Freeze, FreezeTarget},
    model::{
        capability::Content,
        error::ModelError,
        id::VolumeId,
        record::{Record, Storage},
    },
    node::{
        Node,
        error::{NodeError, Result},
        pool::{NamedPool, Reservation},
    },
    storage::{
        copy::{CopyMethod, CopyRequest},
        error::StorageError,
        stack::DeviceStack,
    },
    work::tasks::blocking,
};

/// From Linux 6.8 on, LVM can suspend a device whose filesystem is frozen already.
static FREEZES_NEST: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|release| is_at_least(&release, [6, 8]))
});

/// One copy that is ready to be cut.
pub(super) struct Planned {
    pub pool: Arc<NamedPool>,
    pub cut: CopyRequest,
    pub targets: Vec<FreezeTarget>,
    #[expect(dead_code, reason = "it keeps the room taken until the cut is over")]
    pub room: Reservation,
}

impl Node {
    /// Whether the copy is one of a group whose LVs are held by suspending them, which rules out a thin snapshot.
    /// A mirror needs thin snapshots for its increments, so its filesystems are frozen instead where that works.
    pub(in crate::node) fn suspends_source_of(copy: &Record) -> bool {
        let is_filesystem = matches!(copy.spec.storage, Storage::Local { content, .. } if content != Content::Block);
        let is_frozen = copy.spec.serves.is_some() && is_filesystem && *FREEZES_NEST;
        copy.spec.group.as_ref().is_some_and(|group| group.members > 1) && !is_frozen
    }

    /// How to hold back writes to the source, and whether some will get through all the same.
    pub(super) async fn freeze_targets(
        self: &Arc<Self>,
        source: &VolumeId,
        content: Content,
        copying: CopyMethod,
        grouped: bool,
    ) -> Result<(Vec<FreezeTarget>, bool)> {
        let mounted = self.any_mount_of(source).await?;
        let Some(point) = mounted.filter(|_| !source.key().kind.is_snapshot()) else { return Ok((Vec::new(), false)) };
        if copying == CopyMethod::WholeFile {
            return match content {
                Content::Block => Ok((Vec::new(), true)),
                _ => Ok((vec![FreezeTarget::Filesystem(point)], false)),
            };
        }
        if grouped && copying == CopyMethod::Shared {
            return Ok((vec![FreezeTarget::Filesystem(point)], false));
        }
        // LVM suspends the device for its snapshot. That freezes ext4 and xfs, which older kernels then refuse
        // to freeze twice, but it does not reach btrfs.
        let mut targets: Vec<FreezeTarget> =
            (content == Content::Btrfs).then_some(FreezeTarget::Filesystem(point)).into_iter().collect();
        if grouped {
            // All are suspended before any is cut, and each resumes only once it has been.
            let source = source.clone();
            targets.extend(blocking(move || DeviceStack::find(&source)).await?.and_then(|stack| stack.suspend()));
        }
        Ok((targets, false))
    }

    /// Nothing can hold the writes to a file pool's block volume. A mirror's group is still from one instant if at most
    /// one such volume is written to while the group is cut.
    pub(super) async fn cut_planned(&self, planned: Vec<Planned>) -> Result<()> {
        let is_unheld =
            |cut: &&CopyRequest| cut.live && cut.label.group.as_ref().is_some_and(|group| group.members > 1);
        let mut unheld = Vec::new();
        for cut in planned.iter().map(|copy| &copy.cut).filter(is_unheld) {
            if self.store.find(&cut.label.volume_id).await?.is_none_or(|copy| copy.spec.serves.is_none()) {
                let problem = "a file pool cannot keep the order of writes to a published block volume";
                return Err(ModelError::wrong_use(&cut.source, problem).into());
            }
            unheld.push(cut.source.clone());
        }
        let before = count_writes(&unheld).await?;
        self.hold_and_cut(planned).await?;
        let after = count_writes(&unheld).await?;
        let counts = unheld.iter().zip(before.iter().zip(&after));
        match counts.filter(|(_, (before, after))| before.is_none() || before != after).nth(1) {
            Some((source, _)) => Err(ModelError::wrong_use(
                source,
                "it is one of several block volumes in a file pool that were written to while they were cut together; \
                 move them to an LVM pool, or set independent on their MirrorRelationships",
            )
            .into()),
            None => Ok(()),
        }
    }

    async fn hold_and_cut(&self, mut planned: Vec<Planned>) -> Result<()> {
        let targets: Vec<FreezeTarget> = planned.iter().flat_map(|copy| copy.targets.clone()).collect();
        let hold = if targets.is_empty() { None } else { Some(Freeze::take(&self.holds, targets).await?) };
        let deadline = hold.as_ref().map(|hold| hold.deadline);
        let late = move || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut outcome = Ok(());
        for copy in &mut planned {
            copy.cut.stop = copy.cut.stop.clone().or_when(late);
            outcome = copy.pool.storage.snapshot(&copy.cut).await;
            if outcome.is_err() {
                break;
            }
        }
        if let Some(hold) = hold {
            outcome = outcome.and(hold.release().await.map_err(StorageError::from));
        }
        match planned.first() {
            Some(copy) if outcome.is_err() && late() => Err(ModelError::wrong_use(
                &copy.cut.source,
                format!(
                    "it cannot be copied in the {}s for which its writes may be held; stop its pod first, \
                     or keep a file pool on a filesystem with reflinks",
                    freeze::LIMIT.as_secs()
                ),
            )
            .into()),
            _ => outcome.map_err(NodeError::from),
        }
    }
}

/// How many writes and discards each volume's device has completed. `None` if one is in flight, or none are counted.
async fn count_writes(volumes: &[VolumeId]) -> Result<Vec<Option<u64>>> {
    let count = |stack: DeviceStack| {
        let directory = Path::new("/sys/class/block").join(stack.raw().path().file_name()?);
        let field = |file: &str, index: usize| -> Option<u64> {
            fs::read_to_string(directory.join(file)).ok()?.split_whitespace().nth(index)?.parse().ok()
        };
        let is_quiet = field("queue/iostats", 0)? == 1 && field("inflight", 1)? == 0;
        field("stat", 4)?.checked_add(field("stat", 11)?).filter(|_| is_quiet)
    };
    let volumes = volumes.to_vec();
    blocking(move || volumes.iter().map(|id| Ok(DeviceStack::find(id)?.and_then(count))).collect()).await
}

fn is_at_least(kernel_release: &str, version: [u32; 2]) -> bool {
    let numbers = kernel_release.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
    numbers.take(2).ge(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_releases_are_compared_by_number() {
        let releases = ["5.14.0-503.el9", "6.1.0-37-amd64", "6.8-rc1", "6.12.48+deb13-amd64\n", "7.0.1", ""];
        assert_eq!(releases.map(|release| is_at_least(release, [6, 8])), [false, false, true, true, true, false]);
    }
}
