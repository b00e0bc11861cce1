//! What an agent finds when it compares its storage with the records, and what an administrator can ask of it.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    cluster::Owner,
    error::ModelError,
    id::VolumeId,
    label::Label,
    nfs::Export,
    record::{Allocation, ClaimRef, Phase, Record, Revision, Spec, Status, is_false},
    size::SizeRange,
};

/// The time between two sweeps.
pub fn sweep_interval(grace: Duration) -> Duration {
    grace / 4
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    pub strays: Vec<Stray>,
    /// How many more strays there are than a report can hold.
    #[schemars(with = "i64")]
    pub unlisted: usize,
    /// Pools and exports that could not be read, and removals that were refused.
    pub problems: Vec<String>,
    /// The token of the last errand that was carried out.
    pub errand: String,
    /// The strays that it had removed.
    pub removed: Vec<VolumeId>,
    /// The volumes whose marks it had closed.
    pub closed: Vec<VolumeId>,
    /// For that errand's pool: the volumes whose data is out of reach, and why.
    pub lost: BTreeMap<String, String>,
    /// The pools that have the LV which that errand looked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub located: Vec<String>,
}

impl Findings {
    /// Keeps a report well within what etcd stores in one object.
    pub const MAX_STRAYS: usize = 500;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Storage with this installation's label, and no record that places it there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stray {
    pub label: Label,
    pub allocation: Allocation,
    pub contents: Contents,
    #[serde(default)]
    pub owner: Owner,
    /// A part of it was on a disk that is missing.
    #[serde(default, skip_serializing_if = "is_false")]
    pub damaged: bool,
}

/// Unknown: it may hold data. Blank: it has never been formatted. Unfinished: it was never completely made.
/// Suspect: its label says that it is unfinished, but no format mark bears that out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Contents {
    Unknown,
    Blank,
    Suspect,
    Unfinished,
}

impl Stray {
    pub fn id(&self) -> &VolumeId {
        &self.label.volume_id
    }

    /// Whether the sweep may remove it unasked. A blank snapshot may have been handed out, and no PV would show that.
    /// A directory has no format mark.
    pub fn never_reached_a_user(&self) -> bool {
        let kind = self.id().key().kind;
        let is_unused =
            self.contents == Contents::Unfinished || self.contents == Contents::Blank && !kind.is_snapshot();
        is_unused && kind.is_local() && !self.label.tenure.retain && self.owner == Owner::ThisCluster
    }

    /// The claim whose data it may hold. `cistern recover` would offer it to a new claim of the same name.
    pub fn heir(&self) -> Option<&ClaimRef> {
        let is_whole_volume =
            self.contents == Contents::Unknown && !self.damaged && !self.id().key().kind.is_snapshot();
        let is_on_offer = is_whole_volume && !self.label.tenure.rebound && self.owner != Owner::LiveCluster;
        self.label.claim.as_ref().filter(|_| is_on_offer)
    }

    /// Why `claim` must wait, if a new volume for it would hide this data.
    pub fn objection_to(&self, claim: &ClaimRef) -> Option<ModelError> {
        self.heir().filter(|heir| heir.is_namesake_of(claim))?;
        Some(ModelError::Waiting(format!(
            "`cistern recover`: {} has no record, and holds the data of an earlier claim {claim}. \
             For a new volume instead, annotate the claim with cistern.dev/ignoreOrphans=true",
            self.id()
        )))
    }

    /// The record that it would have on `node`: Kept and Ready.
    pub fn record(&self, node: &str) -> Record {
        let Self { label, allocation, .. } = self.clone();
        let size = SizeRange { required: allocation.size, limit: None };
        let status = Status {
            phase: Phase::Ready,
            allocation: Some(allocation),
            cut_at: label.source.as_ref().map(|_| label.made_at),
            tenure: label.tenure,
            ..Status::default()
        };
        let plain = Spec::new(self.id().key().clone(), &label.volume_name, node.into(), size, label.storage);
        let Label { volume_id, claim, terms, source, group, tenure, settings, .. } = label;
        let spec = Spec { volume_id, claim, source, group, terms, tenure, settings, ..plain };
        Record { revision: Revision::default(), spec, status }
    }
}

/// Asks an agent to sweep now, and to do these things first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Errand {
    pub token: String,
    /// In seconds since 1970. An agent that returns later must not act on an old wish.
    pub expires_at: i64,
    /// To be searched, besides those that the agent has used.
    pub exports: Vec<Export>,
    /// Strays to remove, whatever they hold, unless their labels name another cluster.
    pub remove: Vec<VolumeId>,
    /// Strays to remove, whichever cluster they belong to. An agent that reports no owners cannot read this field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove_foreign: Vec<VolumeId>,
    /// Volumes that may have been used elsewhere, so that no mark on this node may permit overwriting them.
    pub close: Vec<VolumeId>,
    /// The pool whose lost volumes to list.
    pub examine_pool: Option<String>,
    /// The name of an LV that is not Cistern's, to look for in every pool.
    pub locate: Option<String>,
}

impl Errand {
    /// On the node's `NodePools`. The digit is the version of the format.
    pub const ANNOTATION: &str = "cistern.dev/errand1";
}

#[cfg(test)]
impl Stray {
    /// What `Record::example` leaves behind.
    pub fn example() -> Self {
        let record = Record::example();
        let label = Label::new("default", &record, "00ff", 1);
        Self {
            label,
            allocation: record.status.allocation.unwrap(),
            contents: Contents::Unknown,
            owner: Owner::ThisCluster,
            damaged: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        id::{Kind, RecordKey},
        record::Tenure,
    };

    #[test]
    fn only_what_cannot_hold_a_users_data_may_go_unasked() {
        let stray = |kind, contents, retain| {
            let volume_id = VolumeId::generate(RecordKey::for_request(kind, "name", None));
            let label = Label { volume_id, tenure: Tenure { retain, rebound: false }, ..Stray::example().label };
            Stray { label, contents, ..Stray::example() }.never_reached_a_user()
        };
        assert!(stray(Kind::Local, Contents::Blank, false) && stray(Kind::LocalSnapshot, Contents::Unfinished, false));
        assert!(!stray(Kind::Local, Contents::Unknown, false));
        assert!(!stray(Kind::Local, Contents::Suspect, false));
        assert!(!stray(Kind::Nfs, Contents::Unfinished, false));
        assert!(!stray(Kind::Local, Contents::Blank, true));
        assert!(!stray(Kind::LocalSnapshot, Contents::Blank, false));
        for owner in [Owner::Unmarked, Owner::EarlierCluster, Owner::LiveCluster] {
            assert!(!Stray { owner, contents: Contents::Blank, ..Stray::example() }.never_reached_a_user());
        }
    }

    #[test]
    fn a_claim_waits_only_for_data_that_could_be_its_own() {
        let claim = ClaimRef { namespace: "team".into(), name: "db".into(), uid: "new".into() };
        assert!(Stray::example().objection_to(&claim).is_some());
        assert!(Stray::example().objection_to(&ClaimRef { namespace: "other".into(), ..claim.clone() }).is_none());
        for stray in [
            Stray { contents: Contents::Blank, ..Stray::example() },
            Stray { damaged: true, ..Stray::example() },
            Stray { owner: Owner::LiveCluster, ..Stray::example() },
        ] {
            assert!(stray.objection_to(&claim).is_none(), "{stray:?}");
        }
    }
}
