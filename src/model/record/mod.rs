//! The record of a volume or snapshot: what should exist, and what its agent has done about it.
//!
//! The controller and one agent both write to a record, each write conditional on the revision that it was decided on.
//! The methods here are the record's pure transitions. `docs/protocol.md` gives the order of writes.

pub mod desired;
pub mod identity;
pub mod legs;
mod passes;
pub mod placement;
pub mod provenance;
pub mod status;
pub mod stored;

use std::sync::Arc;

use self::{
    desired::{Desired, Details, SnapshotDetails, State, VolumeDetails},
    identity::Identity,
    passes::Passes,
    placement::{Allocation, Placement, Storage},
    provenance::Provenance,
    status::{Obstacle, Phase, Status},
};
use super::{
    annotations::{PREFIX, SeenAnnotations},
    backup::{
        id::BackupId,
        upload::{BackupAge, Upload},
    },
    capability::{Access, Capability, Content},
    claim::{ClaimName, Tenure},
    encryption::Encryption,
    error::{ModelError, Result},
    failure::Failure,
    grant::Grant,
    id::{RecordKey, VolumeId},
    intake::{DIVERGE_FROM, Intake, Mirror, Pass},
    limits::IoLimits,
    replication::{Replication, membership::Membership},
    settings::Origin,
    size::Bytes,
    size_range::SizeRange,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub revision: Revision,
    pub identity: Identity,
    pub placement: Placement,
    pub desired: Desired,
    pub details: Details,
    pub status: Status,
}

/// The stored version that a record was read at. A write succeeds only if the store still has that version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub uid: String,
    pub version: String,
    /// Set if the record is one agent's [view](legs::view) of a replicated volume: the record as it is stored.
    pub whole: Option<Arc<Record>>,
}

impl Record {
    /// A record that has not been stored yet: Kept and Pending.
    pub fn new(identity: Identity, placement: Placement, size: SizeRange) -> Self {
        let details = if identity.volume_id.is_snapshot() {
            Details::Snapshot(SnapshotDetails::default())
        } else {
            Details::Volume(VolumeDetails::default())
        };
        let desired =
            Desired { state: State::Kept, size, tenure: Tenure::default(), doomed_as_unused: false, tenant: None };
        Self { revision: Revision::default(), identity, placement, desired, details, status: Status::default() }
    }

    pub fn volume(&self) -> Option<&VolumeDetails> {
        match &self.details {
            Details::Volume(volume) => Some(volume),
            Details::Snapshot(_) => None,
        }
    }

    pub fn snapshot(&self) -> Option<&SnapshotDetails> {
        match &self.details {
            Details::Snapshot(snapshot) => Some(snapshot),
            Details::Volume(_) => None,
        }
    }

    /// Applies `edit` if this is a volume. A snapshot is left as it is.
    pub fn edit_volume(&mut self, edit: impl FnOnce(&mut VolumeDetails)) {
        if let Details::Volume(volume) = &mut self.details {
            edit(volume);
        }
    }

    /// Applies `edit` if this is a snapshot. A volume is left as it is.
    pub fn edit_snapshot(&mut self, edit: impl FnOnce(&mut SnapshotDetails)) {
        if let Details::Snapshot(snapshot) = &mut self.details {
            edit(snapshot);
        }
    }

    pub fn replication(&self) -> Option<&Replication> {
        self.volume()?.replication.as_deref()
    }

    pub fn members(&self) -> Option<&Membership> {
        Some(&self.replication()?.members)
    }

    /// Applies `edit` if the volume is replicated.
    pub fn edit_replication<T>(&mut self, edit: impl FnOnce(&mut Replication) -> T) -> Option<T> {
        let Details::Volume(volume) = &mut self.details else { return None };
        volume.replication.as_deref_mut().map(edit)
    }

    /// Whether this is the view of a leg that is not on the stored record's own node.
    pub fn is_further_leg(&self) -> bool {
        self.revision.whole.as_ref().is_some_and(|whole| whole.placement.node != self.placement.node)
    }

    /// Whether `node` has some of its storage, or is to get some.
    pub fn is_on(&self, node: &str) -> bool {
        self.placement.node == node || self.members().is_some_and(|members| members.leg(node).is_some())
    }

    pub fn provenance(&self) -> Provenance<'_> {
        if self.is_further_leg() {
            return Provenance::Empty;
        }
        Provenance::of(self.identity.source.as_ref(), self.origin(), self.intake())
    }

    pub fn passes(&self) -> Passes<'_> {
        Passes { pass: self.pass(), mirror: self.mirror(), status: &self.status }
    }

    pub fn intake(&self) -> Option<&Intake> {
        self.volume()?.intake.as_deref()
    }

    pub fn intake_mut(&mut self) -> Option<&mut Intake> {
        let Details::Volume(volume) = &mut self.details else { return None };
        volume.intake.as_deref_mut()
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.volume()?.origin.as_ref()
    }

    pub fn limits(&self) -> IoLimits {
        self.volume().map(|volume| volume.limits).unwrap_or_default()
    }

    pub fn grants(&self) -> &[Grant] {
        self.volume().map_or(&[], |volume| &volume.grants)
    }

    pub fn replaced_by(&self) -> &[ClaimName] {
        self.volume().map_or(&[], |volume| &volume.replaced_by)
    }

    pub fn seen_annotations(&self) -> Option<&SeenAnnotations> {
        self.volume()?.annotations.as_ref()
    }

    pub fn held_since(&self) -> Option<i64> {
        self.volume()?.held_since
    }

    /// The namespace whose allowance it counts against.
    pub fn tenant(&self) -> Option<&str> {
        self.desired.tenant.as_deref().or(self.identity.claim.as_ref().map(|claim| &*claim.namespace))
    }

    pub fn is_fenced(&self) -> bool {
        self.volume().is_some_and(|volume| volume.fenced)
    }

    pub fn is_reverting(&self) -> bool {
        self.intake().is_some_and(|intake| intake.revert.is_some())
    }

    pub fn serves(&self) -> Option<&VolumeId> {
        self.snapshot()?.serves.as_ref()
    }

    pub fn upload(&self) -> Option<&Upload> {
        self.snapshot()?.upload.as_deref()
    }

    pub fn is_uploaded(&self) -> bool {
        self.status.upload.as_ref().is_some_and(|upload| upload.done)
    }

    /// Whether the record is about to go, and leave its backup to the bucket.
    pub fn is_leaving_for_bucket(&self) -> bool {
        self.is_doomed() && self.is_uploaded()
    }

    /// Whether the snapshot is uploaded, and can tell its volume's next backup which blocks have changed.
    pub fn is_base(&self) -> bool {
        self.is_usable() && self.status.upload.as_ref().is_some_and(|upload| upload.done && upload.is_base)
    }

    /// Whether the snapshot is whole, and has yet to reach its backup target.
    pub fn is_upload_due(&self) -> bool {
        self.is_usable() && !self.is_ready()
    }

    /// The id that callers know a snapshot by, if it is a backup.
    pub fn backup_id(&self) -> Option<BackupId> {
        Some(BackupId { repository: self.upload()?.repository.clone(), snapshot: self.id().clone() })
    }

    /// The backup that the volume is, or was, restored from.
    pub fn restored_from(&self) -> Option<BackupId> {
        Some(BackupId { repository: self.volume()?.restored_from.clone()?, snapshot: self.identity.source.clone()? })
    }

    /// The backup that the volume is being filled from, if its pass is that of a restore.
    pub fn restoring(&self) -> Option<BackupId> {
        self.restored_from()
            .filter(|backup| self.pass().is_some_and(|pass| pass.from.as_ref() == Some(&backup.snapshot)))
    }

    pub fn last_backup(&self) -> Option<&BackupAge> {
        self.volume()?.last_backup.as_deref()
    }

    /// The id that callers are given.
    pub fn handle(&self) -> String {
        self.backup_id().map_or_else(|| self.id().to_string(), |backup| backup.to_string())
    }

    /// The id by which callers know the source.
    pub fn source_handle(&self) -> Option<String> {
        self.restored_from().map(|backup| backup.to_string()).or_else(|| self.identity.source.clone().map(String::from))
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.status.obstacle.as_ref().map(Obstacle::as_str)
    }

    /// Whether the two differ at most in their status.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        let Self { revision: _, identity, placement, desired, details, status: _ } = self;
        (identity, placement, desired, details) == (&other.identity, &other.placement, &other.desired, &other.details)
    }

    pub fn pass(&self) -> Option<&Pass> {
        self.intake()?.pass.as_ref()
    }

    pub fn mirror(&self) -> Option<&Mirror> {
        self.intake()?.mirror.as_ref()
    }

    pub fn pass_mut(&mut self) -> Option<&mut Pass> {
        self.intake_mut()?.pass.as_mut()
    }

    pub fn mirror_mut(&mut self) -> Option<&mut Mirror> {
        self.intake_mut()?.mirror.as_mut()
    }

    /// Fails for a source whose mirror has been promoted, or is taking its last changes.
    pub fn check_not_replaced(&self) -> Result<()> {
        let Some(claim) = self.replaced_by().first() else { return Ok(()) };
        let problem = format!(
            "it is replaced by its mirror, claim {claim}; use that claim, or delete it, or keep both in use with the \
             annotation {PREFIX}{DIVERGE_FROM}: {} on this volume's claim",
            claim.name
        );
        Err(ModelError::wrong_use(self.id(), problem))
    }

    /// Orders the next pass of the intake, which starts from whatever the earlier pass has left.
    pub fn order(&mut self, pass: Pass) {
        let has_written = |earlier: &Pass| earlier.from.is_some() && earlier.uncut.is_none();
        let fresh = self.pass().is_some_and(|earlier| earlier.fresh && !has_written(earlier));
        let pass = Pass { base: pass.base.or_else(|| self.passes().base()), fresh: pass.fresh || fresh, ..pass };
        if let Some(intake) = self.intake_mut() {
            intake.pass = Some(pass);
            self.status.failure = None;
            self.status.obstacle = None;
        }
    }

    pub fn id(&self) -> &VolumeId {
        &self.identity.volume_id
    }

    pub fn key(&self) -> &RecordKey {
        self.id().key()
    }

    /// The size that pods see.
    pub fn size(&self) -> Bytes {
        self.stored_size().minus(self.identity.settings.header_size())
    }

    /// The size of the storage, with any header.
    pub fn stored_size(&self) -> Bytes {
        self.status.allocation.as_ref().map(|allocation| allocation.size).unwrap_or_default()
    }

    pub fn encryption(&self) -> Option<&Encryption> {
        self.identity.settings.encryption.as_deref()
    }

    /// The pool that the storage is in, or else the one that was asked for.
    pub fn pool(&self) -> Option<&str> {
        match (&self.status.allocation, &self.placement.storage) {
            (Some(Allocation { pool, .. }), _) | (None, Storage::Local { pool, .. }) => pool.as_deref(),
            (None, Storage::Nfs(_)) => None,
        }
    }

    /// Whether this is a block volume whose pods get the storage as it is, so that nothing ever formats it.
    pub fn is_bare(&self) -> bool {
        matches!(self.placement.storage, Storage::Local { content: Content::Block, .. }) && self.encryption().is_none()
    }

    pub fn is_pinned(&self) -> bool {
        self.id().is_pinned()
    }

    /// Whether its pods can run only on its node.
    pub fn has_node_affinity(&self) -> bool {
        self.is_pinned() && self.replication().is_none()
    }

    /// Fails unless pods can use the volume with `capability`.
    pub fn check(&self, capability: &Capability) -> Result<()> {
        let mut capability = capability.clone();
        if let (true, Access::Mount { fs_type, .. }) = (self.identity.settings.individual, &mut capability.access) {
            // The request's fsType is the class's default, which this claim overrode.
            *fs_type = None;
        }
        match &self.placement.storage {
            Storage::Local { content, .. } if self.id().is_share() => {
                capability.through_server()?.check_local(*content)
            }
            Storage::Local { content, .. } => capability.check_local(*content),
            Storage::Nfs(_) => capability.check_nfs(),
        }
    }

    pub fn is_managed(&self) -> bool {
        self.origin().is_none_or(|origin| origin.managed)
    }

    /// Fails for a volume that Cistern only mounts. `action` completes "it cannot be ...".
    pub fn check_managed(&self, action: &str) -> Result<()> {
        if self.is_managed() {
            Ok(())
        } else {
            Err(ModelError::wrong_use(self.id(), format!("it is not managed, so it cannot be {action}")))
        }
    }

    /// Fails while the volume is being filled or is a mirror, since its contents may be incomplete.
    pub fn check_whole(&self) -> Result<()> {
        let Some(intake) = self.intake() else { return Ok(()) };
        Err(match &intake.mirror {
            Some(mirror) => ModelError::wrong_use(
                self.id(),
                format!("it is a mirror; set the state of MirrorRelationship {} to promoted", mirror.relationship),
            ),
            None if self.is_reverting() => ModelError::Waiting(format!("the revert of volume {} to end", self.id())),
            None => ModelError::Waiting(format!("volume {} to be filled", self.id())),
        })
    }

    /// Whether this is a snapshot of a mirror's last complete state: all that is left if the mirror's
    /// own record is lost.
    pub fn is_checkpoint(&self) -> bool {
        self.serves().is_some() && self.serves() == self.identity.source.as_ref()
    }

    pub fn grant(&self, claim_uid: &str) -> Option<&Grant> {
        self.grants().iter().find(|grant| grant.claim.uid == claim_uid)
    }

    /// Ends one claim's use of the volume: a grantee's, or the owner's if no UID is given. The last one
    /// Dooms the record.
    pub fn let_go(&mut self, claim_uid: Option<&str>) {
        let mut is_unclaimed = claim_uid.is_none();
        self.edit_volume(|volume| {
            volume.grants.retain(|grant| Some(grant.claim.uid.as_str()) != claim_uid);
            volume.released |= claim_uid.is_none() && !volume.grants.is_empty();
            is_unclaimed = volume.grants.is_empty() && (volume.released || claim_uid.is_none());
        });
        if is_unclaimed {
            self.doom();
        }
    }

    /// Whether callers may be told that the volume exists.
    pub fn is_usable(&self) -> bool {
        self.status.phase == Phase::Ready && matches!(self.desired.state, State::Provisional | State::Kept)
    }

    /// Whether callers may be told that it can be used. A backup must be in its bucket for that.
    pub fn is_ready(&self) -> bool {
        self.is_usable() && (self.upload().is_none() || self.is_uploaded())
    }

    pub fn is_doomed(&self) -> bool {
        self.desired.state == State::Doomed
    }

    /// Whether the record's agent has something to do.
    pub fn needs_agent(&self) -> bool {
        let Self { desired, status, .. } = self;
        match (desired.state, status.phase) {
            // The controller first removes a share's server, and then its address.
            (State::Doomed, _) => status.address.is_none() || desired.doomed_as_unused,
            (State::Retired, _) | (_, Phase::Failed | Phase::Removing) => false,
            (_, Phase::Pending | Phase::Creating) => {
                self.identity.source.is_none() || self.pass().is_none_or(|pass| pass.uncut.is_none())
            }
            (_, Phase::Ready) => self.needs_revision() || self.passes().due().is_some() || self.is_upload_due(),
        }
    }

    pub fn needs_revision(&self) -> bool {
        let Self { desired, status, .. } = self;
        desired.size.required > self.size() || self.limits() != status.limits || desired.tenure != status.tenure
    }

    /// Notes that the storage exists, with these `limits` accepted.
    pub fn mark_ready(&mut self, limits: IoLimits) {
        self.status.phase = Phase::Ready;
        self.status.limits = limits;
        self.status.obstacle = None;
    }

    /// Gives up on creating the storage, and Dooms the record. A snapshot that has been taken is not Doomed: its id may
    /// have been given out, and a retry would take a later snapshot under the same name.
    pub fn fail(&mut self, error: &impl Failure) {
        if !(self.id().is_snapshot() && self.status.cut_at.is_some()) {
            self.desired.state = State::Doomed;
        }
        self.status.phase = Phase::Failed;
        self.status.failure = Some(error.fault());
        self.status.obstacle = None;
    }

    /// Asks the agent to remove the storage, whatever it holds.
    pub fn doom(&mut self) {
        self.desired.state = State::Doomed;
        self.desired.doomed_as_unused = false;
        self.status.failure = None;
        self.status.obstacle = None;
    }

    /// A copy to write back, with `change` applied.
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }
}

#[cfg(test)]
impl Record {
    /// A Provisional, Ready ext4 volume of claim `team/db`.
    pub fn example() -> Self {
        serde_json::from_str(include_str!("../../../tests/formats/v1/local-record.json")).unwrap()
    }
}
