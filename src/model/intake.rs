//! Intake: how a volume is filled from other storage, for a copy in another pool, a move, a mirror or a revert. The
//! controller orders one pass at a time, and the volume's own agent fetches the data. See `docs/transfers.md`.
//!
//! Absent fields are written as null, so that a merge patch clears them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    claim::ClaimName,
    id::{Kind, RecordKey, VolumeId, random_token},
    size::Bytes,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Intake {
    /// The pass that the agent is to work on, or has just finished.
    pub pass: Option<Pass>,
    /// The limit on the transfer's speed, in bytes a second.
    pub rate: Option<Bytes>,
    /// When permission was given to overwrite a volume that pods have used, in Unix milliseconds. Each
    /// permission works once.
    pub reopened_at: Option<i64>,
    /// Set if the volume is a mirror.
    pub mirror: Option<Mirror>,
    /// If the volume is being reverted, the UID of its Revert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revert: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pass {
    /// A random value that tells this pass's progress from an earlier pass's.
    pub token: String,
    /// The snapshot or volume to read. A pass without one copies nothing.
    pub from: Option<VolumeId>,
    /// The volume that `from` is to be a snapshot of. Cleared once the snapshot has been taken.
    pub uncut: Option<VolumeId>,
    /// The snapshot that the volume now equals, so that only the changes since then are needed.
    pub base: Option<VolumeId>,
    /// True if nothing has been written to the volume. If false and there is no `base`, the two sides compare digests.
    pub fresh: bool,
    pub role: Role,
    /// The pass copies everything that was written before this time, in Unix seconds.
    pub as_of: i64,
    /// For a mirror, the id to give the snapshot of this pass's result.
    pub checkpoint: Option<VolumeId>,
    /// Set if other mirrors take a pass from the same point in time.
    pub round: Option<Round>,
}

/// One pass for each of several mirrors whose sources are snapshotted together. No pass counts until all have ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Round {
    pub id: String,
    /// The ids of all the mirrors in the round.
    pub mirrors: Vec<VolumeId>,
    /// True once every mirror's pass has ended. Written to all their records before any mirror moves on.
    pub is_complete: bool,
}

/// What follows the pass. Interim: another pass. Fenced: another pass, and this one needs the source to be fenced and
/// unused, or without a source the volume itself. Last: the intake ends, and pods can mount the volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Role {
    #[default]
    Interim,
    Fenced,
    Last,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Mirror {
    /// The MirrorRelationship that the mirror follows.
    pub relationship: ClaimName,
    /// The UID of the source's claim. A later claim of the same name may be empty, and must not
    /// overwrite the only good copy.
    pub remote_uid: String,
    /// The snapshot of the mirror's latest complete state, to which a promotion returns it.
    pub whole: Option<VolumeId>,
    /// True while `whole` still holds the volume's own data, from before the mirror was reestablished.
    pub is_own_data: bool,
    /// The point in time that `whole` holds or, until there is one, when mirroring began. In Unix seconds.
    pub as_of: i64,
    /// A claim that was snapshotted together with this one, and then promoted without its source. This
    /// mirror stays at the same point in time.
    pub held_by: Option<ClaimName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The token of the pass that this progress is about.
    pub pass: String,
    /// Everything before this byte offset is on the disk. An interrupted pass resumes here.
    pub offset: Bytes,
    /// The bytes of the source that have been read, out of `total`.
    pub read: Bytes,
    /// The bytes of the source that the pass has to read.
    pub total: Bytes,
    /// The bytes that have been received, message overhead included.
    pub sent: Bytes,
    /// True once the pass has ended.
    pub done: bool,
}

impl Intake {
    pub fn needs(&self, snapshot: &VolumeId) -> bool {
        self.snapshots().any(|needed| needed == snapshot)
    }

    /// Everything that the intake refers to, which may include volumes and users' own snapshots.
    pub fn snapshots(&self) -> impl Iterator<Item = &VolumeId> {
        let of_pass = self.pass.iter().flat_map(|pass| [&pass.from, &pass.base, &pass.checkpoint]);
        of_pass.chain(self.mirror.as_ref().map(|mirror| &mirror.whole)).flatten()
    }
}

impl Pass {
    pub fn new(from: Option<VolumeId>, role: Role) -> Self {
        Self { token: random_token(), from, role, ..Self::default() }
    }

    /// A pass that reads a new temporary snapshot of `volume`.
    pub fn through_snapshot(volume: &VolumeId, role: Role) -> Self {
        Self { uncut: Some(volume.clone()), ..Self::new(Some(new_snapshot_id()), role) }
    }
}

/// The annotation, on a source's claim, that keeps the source in use beside the promoted claim that it names.
pub const DIVERGE_FROM: &str = "divergeFrom";

/// Parses a transfer rate. Below one piece a second, a transfer would look as if it had stalled.
pub fn parse_rate(text: &str) -> Result<Bytes, String> {
    let rate: Bytes = text.parse()?;
    if rate < Bytes::mib(1) { Err(format!("{text:?} is less than 1Mi a second")) } else { Ok(rate) }
}

pub fn new_snapshot_id() -> VolumeId {
    VolumeId::generate(RecordKey::for_request(Kind::LocalSnapshot, &random_token(), Some(&random_token())))
}
