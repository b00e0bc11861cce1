//! Orphans: storage that has a label and no record, and what may be concluded from that label.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    claim::ClaimRef,
    cluster::Owner,
    error::ModelError,
    id::VolumeId,
    label::Label,
    record::{
        Record,
        placement::{Allocation, Placement},
        status::{Phase, Status},
    },
    replication::Replication,
    size_range::SizeRange,
};

/// Storage with this installation's label, and no record that places it there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OrphanStorage {
    pub label: Label,
    /// Where the storage is, and its size.
    pub allocation: Allocation,
    pub contents: Contents,
    #[serde(default)]
    pub owner: Owner,
    /// True if a part of the storage is on a missing disk.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub damaged: bool,
    /// True if the storage's own label is damaged. `label` then has only the id, from the storage's name.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub unlabelled: bool,
    /// For a leg of a replicated volume, what its node has last seen of the legs. Empty if those notes are lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication: Option<Box<Replication>>,
}

/// What the storage holds. Unknown: possibly data. Blank: nothing, since it was never formatted. Unfinished: nothing,
/// since its creation never ended. Suspect: its label says unfinished, but no format mark confirms that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Contents {
    Unknown,
    Blank,
    Suspect,
    Unfinished,
}

impl OrphanStorage {
    pub fn id(&self) -> &VolumeId {
        self.label.id()
    }

    /// Whether the sweep may remove the orphan unasked. A blank snapshot does not qualify, since its id may have been
    /// handed out and no PV would show that. Nor does a directory, which has no format mark.
    pub fn never_reached_a_user(&self) -> bool {
        let kind = self.id().key().kind;
        let is_unused =
            self.contents == Contents::Unfinished || self.contents == Contents::Blank && !kind.is_snapshot();
        is_unused && kind.is_local() && !self.label.tenure.retain && self.owner == Owner::ThisCluster
    }

    /// The claim whose data the orphan may hold. `cistern recover` would offer the orphan to a new
    /// claim of the same name.
    pub fn heir(&self) -> Option<&ClaimRef> {
        let is_whole_volume = self.contents == Contents::Unknown && !self.damaged && !self.id().is_snapshot();
        let is_on_offer = is_whole_volume && !self.label.tenure.rebound && self.owner != Owner::LiveCluster;
        self.label.identity.claim.as_ref().filter(|_| is_on_offer)
    }

    /// The error that makes `claim` wait, if a new volume for it would hide this orphan's data.
    pub fn objection_to(&self, claim: &ClaimRef) -> Option<ModelError> {
        self.heir().filter(|heir| heir.is_namesake_of(claim))?;
        Some(ModelError::Waiting(format!(
            "`cistern recover`: {} has no record, and holds the data of an earlier claim {claim}. \
             For a new volume instead, annotate the claim with cistern.dev/ignoreOrphans=true",
            self.id()
        )))
    }

    /// The record that the storage would have on `node`: Kept and Ready.
    pub fn record(&self, node: &str) -> Record {
        let Self { label, allocation, .. } = self.clone();
        let size = SizeRange { required: allocation.size.minus(label.identity.settings.header_size()), limit: None };
        let mut record = Record::new(label.identity, Placement { node: node.into(), storage: label.storage }, size);
        record.desired.tenure = label.tenure;
        record.status = Status {
            phase: Phase::Ready,
            allocation: Some(allocation),
            cut_at: record.identity.source.as_ref().map(|_| label.made_at),
            tenure: label.tenure,
            ..Status::default()
        };
        record
    }
}

#[cfg(test)]
impl OrphanStorage {
    /// The storage of `Record::example`, without its record.
    pub fn example() -> Self {
        let record = Record::example();
        let label = Label::new("default", &record, "00ff", 1);
        Self {
            label,
            allocation: record.status.allocation.unwrap(),
            contents: Contents::Unknown,
            owner: Owner::ThisCluster,
            damaged: false,
            unlabelled: false,
            replication: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        claim::Tenure,
        id::{Kind, RecordKey},
    };

    #[test]
    fn only_what_cannot_hold_a_users_data_may_go_unasked() {
        let orphan = |kind, contents, retain| {
            let volume_id = VolumeId::generate(RecordKey::for_request(kind, "name", None));
            let mut label = Label { tenure: Tenure { retain, rebound: false }, ..OrphanStorage::example().label };
            label.identity.volume_id = volume_id;
            OrphanStorage { label, contents, ..OrphanStorage::example() }.never_reached_a_user()
        };
        assert!(
            orphan(Kind::Local, Contents::Blank, false) && orphan(Kind::LocalSnapshot, Contents::Unfinished, false)
        );
        assert!(!orphan(Kind::Local, Contents::Unknown, false));
        assert!(!orphan(Kind::Local, Contents::Suspect, false));
        assert!(!orphan(Kind::Nfs, Contents::Unfinished, false));
        assert!(!orphan(Kind::Local, Contents::Blank, true));
        assert!(!orphan(Kind::LocalSnapshot, Contents::Blank, false));
        for owner in [Owner::Unmarked, Owner::EarlierCluster, Owner::LiveCluster] {
            assert!(
                !OrphanStorage { owner, contents: Contents::Blank, ..OrphanStorage::example() }.never_reached_a_user()
            );
        }
    }

    #[test]
    fn a_claim_waits_only_for_data_that_could_be_its_own() {
        let claim = ClaimRef { namespace: "team".into(), name: "db".into(), uid: "new".into() };
        assert!(OrphanStorage::example().objection_to(&claim).is_some());
        assert!(
            OrphanStorage::example().objection_to(&ClaimRef { namespace: "other".into(), ..claim.clone() }).is_none()
        );
        for orphan in [
            OrphanStorage { contents: Contents::Blank, ..OrphanStorage::example() },
            OrphanStorage { damaged: true, ..OrphanStorage::example() },
            OrphanStorage { owner: Owner::LiveCluster, ..OrphanStorage::example() },
        ] {
            assert!(orphan.objection_to(&claim).is_none(), "{orphan:?}");
        }
    }
}
