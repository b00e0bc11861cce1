//! The record of a volume or snapshot: what should exist, and what its agent has done about it.
//! `docs/protocol.md` gives the order of writes.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    capability::{Access, Capability, Content},
    error::{ModelError, Result},
    failure::{Failure, Fault},
    grant::{ClaimName, Grant},
    id::{Kind, RecordKey, VolumeId},
    intake::{Intake, Progress},
    limits::IoLimits,
    nfs::NfsDirectory,
    settings::{Origin, Settings},
    size::{Bytes, SizeRange},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    #[serde(skip)]
    pub revision: Revision,
    pub spec: Spec,
    pub status: Status,
}

/// The stored state that a record was read in. A write lands only if it is still that state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub uid: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a field of the stored format")]
pub struct Spec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    pub volume_id: VolumeId,
    /// The name in CreateVolume, which is also the PersistentVolume's.
    pub volume_name: String,
    /// The node whose agent looks after the storage.
    pub node: String,
    pub state: State,
    /// The claim that the volume was made for, if the leak guard covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimRef>,
    pub size: SizeRange,
    pub storage: Storage,
    /// The volume or snapshot that this is a copy of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<VolumeId>,
    /// The snapshots that this one is cut together with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(default, skip_serializing_if = "IoLimits::is_empty")]
    pub limits: IoLimits,
    /// What the claim asked for, for rebuilding a lost PersistentVolume.
    #[serde(default, skip_serializing_if = "Terms::is_empty")]
    pub terms: Terms,
    #[serde(default, skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    /// It is Doomed because no pod can have had it. Any sign of use overrules that.
    #[serde(default, skip_serializing_if = "is_false")]
    pub doomed_as_unused: bool,
    #[serde(default, skip_serializing_if = "Settings::is_plain")]
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The claims of other namespaces that have it too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// Its own PersistentVolume has been deleted, and it goes with its last grant.
    #[serde(default, skip_serializing_if = "is_false")]
    pub released: bool,
    /// It is being filled from other storage, and no pod can have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intake: Option<Box<Intake>>,
    /// It is about to be replaced by a copy, and no pod can have it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub fenced: bool,
    /// The claims that were promoted from mirrors of this volume. While there is one, no pod is given the volume.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced_by: Vec<ClaimName>,
    /// For a snapshot that Cistern has made for itself, the volume whose intake needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serves: Option<VolumeId>,
    /// The fingerprints of the controllers that may ask which of this snapshot's blocks are in use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examiners: Vec<String>,
    /// It is to be made even if storage of an earlier claim of the same name has lost its record.
    #[serde(default, skip_serializing_if = "is_false")]
    pub ignores_orphans: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes_class: Option<String>,
    pub access_modes: Vec<String>,
}

/// What was last seen of its PersistentVolume, and must outlast that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tenure {
    /// The reclaim policy is Retain.
    pub retain: bool,
    /// It has been given to a claim of another name than the one that it was made for.
    pub rebound: bool,
}

impl Tenure {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
pub(super) fn is_false(value: &bool) -> bool {
    !value
}

impl Spec {
    /// Kept, empty and unlimited.
    pub fn new(key: RecordKey, name: &str, node: String, size: SizeRange, storage: Storage) -> Self {
        Self {
            format_version: Record::FORMAT_VERSION,
            volume_id: VolumeId::generate(key),
            volume_name: name.into(),
            node,
            state: State::Kept,
            claim: None,
            size,
            storage,
            source: None,
            group: None,
            limits: IoLimits::default(),
            terms: Terms::default(),
            tenure: Tenure::default(),
            doomed_as_unused: false,
            settings: Settings::default(),
            origin: None,
            grants: Vec::new(),
            released: false,
            intake: None,
            fenced: false,
            replaced_by: Vec::new(),
            serves: None,
            examiners: Vec::new(),
            ignores_orphans: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub id: String,
    #[schemars(with = "i32")]
    pub members: u8,
}

/// Provisional: no PersistentVolume has taken it over yet. Kept: it may hold data. Doomed: its agent is to remove it.
/// Retired: its node or disk is lost, and the record is about to go while the storage is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Provisional,
    Kept,
    Doomed,
    Retired,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Storage {
    Local {
        /// Absent for the node's default pool.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pool: Option<String>,
        content: Content,
    },
    Nfs(NfsDirectory),
}

/// Fields that can go away again are written as null, so that a merge patch clears them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    /// Written before any storage is touched. While it is absent, there is nothing to remove.
    pub allocation: Option<Allocation>,
    /// For a copy, the point in time that it holds, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_at: Option<i64>,
    /// The limits that the agent has accepted.
    #[serde(skip_serializing_if = "IoLimits::is_empty")]
    pub limits: IoLimits,
    /// What the storage's own label says.
    #[serde(skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    /// For a share, where its server listens. It stays the same until the share is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<IpAddr>,
    /// How far the latest pass of its intake has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Box<Progress>>,
    /// Why the volume could not be made, or why its last change was turned down.
    pub failure: Option<Fault>,
    /// What is holding up the work in hand, or why a deletion was turned down.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Creating,
    Ready,
    Failed,
    Removing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Tells the pool from another that has since been given its name or its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_identity: Option<String>,
    pub size: Bytes,
}

impl Record {
    pub const FORMAT_VERSION: u32 = 1;
    /// The obstacle on half-done work that has changed agents, until the new one takes it up.
    pub const HANDED_OVER: &str = "it has not yet taken over from an earlier agent";

    pub fn id(&self) -> &VolumeId {
        &self.spec.volume_id
    }

    pub fn key(&self) -> &RecordKey {
        self.id().key()
    }

    pub fn size(&self) -> Bytes {
        self.status.allocation.as_ref().map(|allocation| allocation.size).unwrap_or_default()
    }

    /// The pool that the storage is in, or else the one that was asked for.
    pub fn pool(&self) -> Option<&str> {
        match (&self.status.allocation, &self.spec.storage) {
            (Some(Allocation { pool, .. }), _) | (None, Storage::Local { pool, .. }) => pool.as_deref(),
            (None, Storage::Nfs(_)) => None,
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.id().is_pinned()
    }

    /// Whether pods can use it that way.
    pub fn check(&self, capability: &Capability) -> Result<()> {
        let mut capability = capability.clone();
        if let (true, Access::Mount { fs_type, .. }) = (self.spec.settings.individual, &mut capability.access) {
            // That comes from its class.
            *fs_type = None;
        }
        match &self.spec.storage {
            Storage::Local { content, .. } if self.id().is_share() => {
                capability.through_server()?.check_local(*content)
            }
            Storage::Local { content, .. } => capability.check_local(*content),
            Storage::Nfs(_) => capability.check_nfs(),
        }
    }

    pub fn is_managed(&self) -> bool {
        self.spec.origin.as_ref().is_none_or(|origin| origin.managed)
    }

    /// Fails for a volume that Cistern only mounts. `action` completes "it cannot be ...".
    pub fn check_managed(&self, action: &str) -> Result<()> {
        if self.is_managed() {
            Ok(())
        } else {
            Err(ModelError::wrong_use(self.id(), format!("it is not managed, so it cannot be {action}")))
        }
    }

    /// Fails while its contents are not its own to give out.
    pub fn check_whole(&self) -> Result<()> {
        let Some(intake) = &self.spec.intake else { return Ok(()) };
        Err(match &intake.mirror {
            Some(mirror) => ModelError::wrong_use(
                self.id(),
                format!("it is a mirror; set the state of MirrorRelationship {} to promoted", mirror.relationship),
            ),
            None => ModelError::Waiting(format!("volume {} to be filled", self.id())),
        })
    }

    /// A snapshot of a mirror, which is all that is left of it if the mirror's own record is lost.
    pub fn is_checkpoint(&self) -> bool {
        self.spec.serves.is_some() && self.spec.serves == self.spec.source
    }

    pub fn grant(&self, claim_uid: &str) -> Option<&Grant> {
        self.spec.grants.iter().find(|grant| grant.claim.uid == claim_uid)
    }

    /// Takes away one claim's hold on it, the owner's if no UID is given. With the last it is Doomed.
    pub fn let_go(&mut self, claim_uid: Option<&str>) {
        self.spec.grants.retain(|grant| Some(grant.claim.uid.as_str()) != claim_uid);
        self.spec.released |= claim_uid.is_none() && !self.spec.grants.is_empty();
        if self.spec.grants.is_empty() && (self.spec.released || claim_uid.is_none()) {
            self.doom();
        }
    }

    /// Whether callers may be told that the volume exists.
    pub fn is_usable(&self) -> bool {
        self.status.phase == Phase::Ready && matches!(self.spec.state, State::Provisional | State::Kept)
    }

    pub fn is_doomed(&self) -> bool {
        self.spec.state == State::Doomed
    }

    /// Whether its agent has something to do.
    pub fn needs_agent(&self) -> bool {
        let Self { spec, status, .. } = self;
        match (spec.state, status.phase) {
            // The controller first removes a share's server, and then its address.
            (State::Doomed, _) => status.address.is_none() || spec.doomed_as_unused,
            (State::Retired, _) | (_, Phase::Failed | Phase::Removing) => false,
            (_, Phase::Pending | Phase::Creating) => {
                spec.source.is_none() || self.pass().is_none_or(|pass| pass.uncut.is_none())
            }
            (_, Phase::Ready) => self.needs_revision() || self.due_pass().is_some(),
        }
    }

    pub fn needs_revision(&self) -> bool {
        let Self { spec, status, .. } = self;
        spec.size.required > self.size() || spec.limits != status.limits || spec.tenure != status.tenure
    }

    /// Gives up on making it. A snapshot that has been cut stays: its id may have been given out, and a retry
    /// would otherwise make a later snapshot under the same name.
    pub fn fail(&mut self, error: &impl Failure) {
        if !(self.key().kind.is_snapshot() && self.status.cut_at.is_some()) {
            self.spec.state = State::Doomed;
        }
        self.status.phase = Phase::Failed;
        self.status.failure = Some(error.fault());
        self.status.obstacle = None;
    }

    /// Asks its agent to remove it, whatever it holds.
    pub fn doom(&mut self) {
        (self.spec.state, self.spec.doomed_as_unused) = (State::Doomed, false);
        (self.status.failure, self.status.obstacle) = (None, None);
    }

    /// A copy to write back, with `change` applied.
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }
}

impl Storage {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Local { .. } => Kind::Local,
            Self::Nfs(_) => Kind::Nfs,
        }
    }

    /// The facts about mounting it that never change, for the PersistentVolume's attributes.
    pub fn context(&self) -> BTreeMap<String, String> {
        let pairs = match self {
            Self::Local { content: Content::Block, .. } => vec![],
            Self::Local { content, .. } => vec![("fsType", content.to_string())],
            Self::Nfs(nfs) => {
                vec![
                    ("server", nfs.server.to_string()),
                    ("share", nfs.share.to_string()),
                    ("subDir", nfs.sub_dir.to_string()),
                ]
            }
        };
        pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }
}

impl ClaimRef {
    /// Whether the two have one namespace and name, whatever their UIDs.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        (&self.namespace, &self.name) == (&other.namespace, &other.name)
    }
}

impl fmt::Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
impl Record {
    /// A Provisional, Ready ext4 volume of claim `team/db`.
    pub fn example() -> Self {
        serde_json::from_str(include_str!("../../tests/formats/v1/local-record.json")).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_records_read_back_whole() {
        for text in [
            include_str!("../../tests/formats/v1/local-record.json"),
            include_str!("../../tests/formats/v1/nfs-record.json"),
        ] {
            let record: Record = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_value(record).unwrap(), serde_json::from_str::<serde_json::Value>(text).unwrap());
        }
    }
}
