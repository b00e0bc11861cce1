//! How far a volume's intake has come, from the pass that is ordered and the progress that the agent has noted.

use super::status::Status;
use crate::model::{
    failure::Reason,
    id::VolumeId,
    intake::{Mirror, Pass, Progress, Role, Round},
};

#[derive(Clone, Copy)]
pub struct Passes<'a> {
    pub(super) pass: Option<&'a Pass>,
    pub(super) mirror: Option<&'a Mirror>,
    pub(super) status: &'a Status,
}

impl<'a> Passes<'a> {
    /// The progress of the current pass; `None` if only an earlier pass has any.
    pub fn progress(self) -> Option<&'a Progress> {
        self.status.progress.as_deref().filter(|progress| self.pass.is_some_and(|pass| pass.token == progress.pass))
    }

    pub fn finished(self) -> Option<&'a Pass> {
        self.pass.filter(|_| self.progress().is_some_and(|progress| progress.done))
    }

    /// The finished pass, once the other passes of its round have ended too.
    pub fn committed(self) -> Option<&'a Pass> {
        self.finished().filter(|pass| pass.round.as_ref().is_none_or(|round| round.is_complete))
    }

    pub fn has_role(self, role: Role) -> bool {
        self.pass.is_some_and(|pass| pass.role == role)
    }

    pub fn round(self) -> Option<&'a Round> {
        self.pass?.round.as_ref()
    }

    /// Whether the volume is a mirror that a promotion would leave with its source's data, rather than
    /// empty or with its own.
    pub fn is_synced(self) -> bool {
        self.mirror.is_some_and(|mirror| {
            mirror.whole.is_some() && !mirror.is_own_data || self.committed().is_some_and(|pass| pass.from.is_some())
        })
    }

    /// The pass that the agent is to work on.
    pub fn due(self) -> Option<&'a Pass> {
        self.pass.filter(|pass| pass.uncut.is_none() && self.finished().is_none())
    }

    /// Whether the due pass reads something that no longer exists, and so can never end.
    pub fn has_lost_its_source(self) -> bool {
        self.due().is_some() && self.status.failure.as_ref().is_some_and(|fault| fault.reason == Reason::NotFound)
    }

    /// The snapshot that the volume now equals byte for byte.
    pub fn base(self) -> Option<VolumeId> {
        match self.pass? {
            Pass { uncut: Some(_), base, .. } => base.clone(),
            _ => self.finished()?.from.clone().filter(VolumeId::is_snapshot),
        }
    }
}
