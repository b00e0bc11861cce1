//! How a volume is filled from other storage: for a copy in another pool, a move or a mirror.
//! Whoever wants it orders one pass at a time, and the volume's own agent fetches. `docs/transfers.md` has the steps.
//!
//! Absent fields are written as null, so that a merge patch clears them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    claim::ClaimName,
    error::Result,
    id::{Kind, RecordKey, VolumeId, random_token},
    size::Bytes,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Intake {
    pub pass: Option<Pass>,
    /// The most bytes a second.
    pub rate: Option<Bytes>,
    /// When leave was given to overwrite a volume that pods have had, in milliseconds since 1970. It serves once.
    pub reopened_at: Option<i64>,
    pub mirror: Option<Mirror>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pass {
    pub token: String,
    /// The snapshot or volume that it reads. Without one it copies nothing.
    pub from: Option<VolumeId>,
    /// While `from` has yet to be cut, the volume that it is to be a snapshot of.
    pub uncut: Option<VolumeId>,
    /// What the volume holds now, so that only the changes since are needed.
    pub base: Option<VolumeId>,
    /// Nothing has been written to the volume. With neither this nor a base, the two sides compare digests.
    pub fresh: bool,
    pub role: Role,
    /// It brings all that was written before this time, in seconds since 1970.
    pub as_of: i64,
    /// The id for a mirror's snapshot of the result.
    pub checkpoint: Option<VolumeId>,
    /// Set if other mirrors take a pass from the same point in time.
    pub round: Option<Round>,
}

/// One pass for each of several mirrors whose sources are cut together. No pass counts until all have ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Round {
    pub id: String,
    pub mirrors: Vec<VolumeId>,
    /// Every mirror's pass has ended. This is written to all their records before any of them moves on.
    pub is_complete: bool,
}

/// Interim: another pass follows. Fenced: so does one, but the source must be fenced and out of use.
/// Last: the volume is then closed, and pods can have it.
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
    pub relationship: ClaimName,
    /// A later claim of the source's name may be empty, and must not overwrite the only good copy.
    pub remote_uid: String,
    /// Its latest whole state, to which a promotion returns it.
    pub whole: Option<VolumeId>,
    /// That state is still the volume's own, from before it was reestablished.
    pub is_own_data: bool,
    /// The `as_of` of that state. Until there is one, when the mirror was begun.
    pub as_of: i64,
    /// A claim that was cut together with this one, and promoted without its source. The mirror stays at that point.
    pub held_by: Option<ClaimName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The token of the pass.
    pub pass: String,
    /// All before this is on the disk, and a pass that was cut short goes on from here.
    pub offset: Bytes,
    /// How much of the source has been read, and how much there is to read in all.
    pub read: Bytes,
    pub total: Bytes,
    /// The size of the messages that have been received.
    pub sent: Bytes,
    pub done: bool,
}

impl Intake {
    pub fn needs(&self, snapshot: &VolumeId) -> bool {
        self.snapshots().any(|needed| needed == snapshot)
    }

    /// Some of these may be volumes, or snapshots that are a user's.
    pub fn snapshots(&self) -> impl Iterator<Item = &VolumeId> {
        let of_pass = self.pass.iter().flat_map(|pass| [&pass.from, &pass.base, &pass.checkpoint]);
        of_pass.chain(self.mirror.as_ref().map(|mirror| &mirror.whole)).flatten()
    }
}

impl Pass {
    pub fn new(from: Option<VolumeId>, role: Role) -> Self {
        Self { token: random_token(), from, role, ..Self::default() }
    }

    /// Reads a snapshot of `volume` that is made for the purpose.
    pub fn through_snapshot(volume: &VolumeId, role: Role) -> Self {
        Self { uncut: Some(volume.clone()), ..Self::new(Some(new_snapshot_id()), role) }
    }
}

/// The annotation, on a source's claim, that names a promoted claim beside which the source stays in use.
pub const DIVERGE_FROM: &str = "divergeFrom";

/// Below a piece a second, a transfer would look as if it had stopped.
pub fn parse_rate(text: &str) -> Result<Bytes, String> {
    let rate: Bytes = text.parse()?;
    if rate < Bytes::mib(1) { Err(format!("{text:?} is less than 1Mi a second")) } else { Ok(rate) }
}

pub fn new_snapshot_id() -> VolumeId {
    VolumeId::generate(RecordKey::for_request(Kind::LocalSnapshot, &random_token(), Some(&random_token())))
}
