//! Where a record's contents come from.

use crate::model::{
    id::VolumeId,
    intake::{Intake, Mirror},
    settings::Origin,
};

/// A transfer shows here only while it runs. A finished remote copy reads as `Copy`, and a finished move or a promoted
/// mirror as whatever the volume would be without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance<'a> {
    /// The volume starts empty, and holds only what pods write.
    Empty,
    /// An LV or a directory that was there before Cistern.
    Import(&'a Origin),
    /// A snapshot, restore or clone, made within its source's pool or between exports.
    Copy(&'a VolumeId),
    /// A restore or clone whose source is in another pool, and is transferred.
    RemoteCopy(&'a VolumeId),
    /// The destination of a volume that `cistern move` is moving.
    Move,
    Mirror(&'a Mirror),
}

impl<'a> Provenance<'a> {
    pub(super) fn of(source: Option<&'a VolumeId>, origin: Option<&'a Origin>, intake: Option<&'a Intake>) -> Self {
        match (intake, origin, source) {
            (Some(Intake { mirror: Some(mirror), .. }), ..) => Self::Mirror(mirror),
            (Some(Intake { revert: Some(_), .. }), ..) => Self::of(source, origin, None),
            (_, Some(origin), _) => Self::Import(origin),
            (Some(_), None, Some(source)) => Self::RemoteCopy(source),
            (Some(_), None, None) => Self::Move,
            (None, None, Some(source)) => Self::Copy(source),
            (None, None, None) => Self::Empty,
        }
    }
}
