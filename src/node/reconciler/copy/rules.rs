//! What a copy within a pool needs, as pure functions: which writes to freeze, and how much scratch room.

use std::path::PathBuf;

use crate::{
    model::{capability::Content, node::Space, size::Bytes},
    node::error::Result,
    storage::{copy::CopyMethod, error::StorageError},
};

/// How the writes to a source are frozen while its snapshot is taken.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Freezing {
    /// The mount point of the filesystem to freeze.
    pub filesystem: Option<PathBuf>,
    pub suspends_device: bool,
    /// Writes get through, since nothing can freeze them.
    pub is_live: bool,
}

/// What a source holds, as far as freezing goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holding {
    Block,
    /// A filesystem that the kernel freezes when its LV is suspended.
    Filesystem,
    /// A filesystem that suspending its LV does not reach: btrfs, or any behind dm-crypt.
    DistantFilesystem,
}

impl Holding {
    pub fn of(content: Content, is_encrypted: bool) -> Self {
        match content {
            Content::Block => Self::Block,
            Content::Ext4 | Content::Xfs if !is_encrypted => Self::Filesystem,
            _ => Self::DistantFilesystem,
        }
    }
}

/// `mounted` is where the source is mounted, if it is and can be written to.
pub(super) fn freezing(mounted: Option<PathBuf>, holding: Holding, method: CopyMethod, grouped: bool) -> Freezing {
    let none = Freezing::default();
    match method {
        _ if mounted.is_none() => none,
        CopyMethod::WholeFile if holding == Holding::Block => Freezing { is_live: true, ..none },
        CopyMethod::WholeFile => Freezing { filesystem: mounted, ..none },
        CopyMethod::Shared if grouped => Freezing { filesystem: mounted, ..none },
        // LVM suspends the device for its snapshot, and older kernels refuse to freeze a filesystem twice. A group's
        // devices are all suspended before the first snapshot.
        CopyMethod::Shared | CopyMethod::ThroughSnapshot => Freezing {
            filesystem: mounted.filter(|_| holding == Holding::DistantFilesystem),
            suspends_device: grouped,
            ..none
        },
    }
}

/// The size of a temporary snapshot, given the `room` for such snapshots: at least a tenth of its source and, if there
/// is that much to spare, enough that it cannot overflow even if every block is rewritten.
/// `still_to_plan` counts this member of a group and those that follow, for which some room is left.
pub(super) fn scratch_size(
    pool: &str,
    room: Space,
    source: Bytes,
    still_to_plan: usize,
) -> Result<Bytes, StorageError> {
    let Space { available, unit } = room;
    let (least, most) = (source.times(0.1).round_up(unit), source.times(1.01).round_up(unit));
    if available < least {
        let pool = format!("{pool}, for a temporary snapshot in its volume group,");
        return Err(StorageError::NoRoom { pool, needed: least, available });
    }
    Ok(Bytes(available.0 / (2 * still_to_plan as u64 - 1)).round_down(unit).clamp(least, most))
}

#[cfg(test)]
mod tests {
    use CopyMethod::{Shared, ThroughSnapshot, WholeFile};

    use super::*;

    /// Whether the filesystem is frozen, whether the device is suspended, and whether writes get through.
    fn decide(content: Content, method: CopyMethod, grouped: bool) -> (bool, bool, bool) {
        let Freezing { filesystem, suspends_device, is_live } =
            freezing(Some("/mnt".into()), Holding::of(content, false), method, grouped);
        (filesystem.is_some(), suspends_device, is_live)
    }

    #[test]
    fn a_source_that_is_not_mounted_is_not_frozen() {
        for method in [Shared, ThroughSnapshot, WholeFile] {
            assert_eq!(freezing(None, Holding::DistantFilesystem, method, true), Freezing::default());
            assert_eq!(freezing(None, Holding::Block, method, true), Freezing::default());
        }
    }

    #[test]
    fn a_lone_lvm_snapshot_freezes_only_btrfs() {
        for method in [Shared, ThroughSnapshot] {
            assert_eq!(decide(Content::Btrfs, method, false), (true, false, false));
            for content in [Content::Ext4, Content::Xfs, Content::Block] {
                assert_eq!(decide(content, method, false), (false, false, false));
            }
        }
    }

    #[test]
    fn a_filesystem_behind_encryption_is_always_frozen() {
        let is_frozen =
            |content| freezing(Some("/mnt".into()), Holding::of(content, true), Shared, false).filesystem.is_some();
        assert_eq!([Content::Ext4, Content::Xfs, Content::Block].map(is_frozen), [true, true, false]);
    }

    #[test]
    fn every_lv_of_a_group_is_frozen_or_suspended() {
        assert_eq!(decide(Content::Ext4, Shared, true), (true, false, false));
        assert_eq!(decide(Content::Ext4, ThroughSnapshot, true), (false, true, false));
        assert_eq!(decide(Content::Block, ThroughSnapshot, true), (false, true, false));
        assert_eq!(decide(Content::Btrfs, ThroughSnapshot, true), (true, true, false));
    }

    #[test]
    fn a_file_pool_cannot_freeze_a_block_volume() {
        for grouped in [false, true] {
            assert_eq!(decide(Content::Xfs, WholeFile, grouped), (true, false, false));
            assert_eq!(decide(Content::Block, WholeFile, grouped), (false, false, true));
        }
    }

    #[test]
    fn scratch_room_is_between_a_tenth_of_the_source_and_a_little_more_than_all_of_it() {
        let size = |room, still_to_plan| {
            let room = Space { available: Bytes::mib(room), unit: Bytes::mib(4) };
            scratch_size("fast", room, Bytes::mib(100), still_to_plan).ok()
        };
        assert_eq!(size(8, 1), None);
        assert_eq!(size(12, 1), Some(Bytes::mib(12)));
        assert_eq!(size(60, 1), Some(Bytes::mib(60)));
        assert_eq!(size(4000, 1), Some(Bytes::mib(104)));
        assert_eq!(size(64, 2), Some(Bytes::mib(20)));
        assert_eq!(size(16, 2), Some(Bytes::mib(12)));
    }
}
