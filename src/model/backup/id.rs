//! The id of a backup, and the name of the repository that holds it. Both are stored, so neither may ever change.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    claim::ClaimRef,
    id::{VolumeId, digest},
    names::is_plain_name,
};

const PREFIX: &str = "backup1/";
/// With these, an id stays within CSI's 128 bytes.
const MAX_STEM_BYTES: usize = 40;
const HASH_DIGITS: usize = 16;

/// The folder, within a target, of one volume's repository: a stem for people to read, and a hash.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct RepositoryName(String);

impl RepositoryName {
    /// A volume that was made for a claim keeps its repository when it is moved, and so gets another id.
    pub fn of(volume: &VolumeId, volume_name: &str, claim: Option<&ClaimRef>) -> Self {
        let (stem, unique) = match claim {
            Some(claim) => (format!("{}-{}", claim.namespace, claim.name), claim.uid.clone()),
            None => (volume_name.into(), volume.to_string()),
        };
        let words: Vec<&str> =
            stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let stem = if words.is_empty() { "volume".into() } else { words.join("-") };
        Self(format!("{}-{}", &stem[..stem.len().min(MAX_STEM_BYTES)], &digest(&[&unique])[..HASH_DIGITS]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (_, hash) = text.rsplit_once('-')?;
        let is_hash = hash.len() == HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_hash && is_plain_name(text, MAX_STEM_BYTES + 1 + HASH_DIGITS)).then(|| Self(text.into()))
    }
}

impl fmt::Display for RepositoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<RepositoryName> for String {
    fn from(name: RepositoryName) -> Self {
        name.0
    }
}

impl TryFrom<String> for RepositoryName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not the name of a repository"))
    }
}

/// `backup1/REPOSITORY/SNAPSHOT`. It names no target, since another cluster may call the same bucket otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupId {
    pub repository: RepositoryName,
    /// The snapshot that was uploaded, which need not exist any more.
    pub snapshot: VolumeId,
}

impl BackupId {
    pub fn parse(text: &str) -> Option<Self> {
        Self::from_path(text.strip_prefix(PREFIX)?)
    }

    /// Parses `REPOSITORY/SNAPSHOT`.
    pub fn from_path(path: &str) -> Option<Self> {
        let (repository, snapshot) = path.split_once('/')?;
        let snapshot = VolumeId::parse(snapshot).filter(VolumeId::is_snapshot)?;
        Some(Self { repository: RepositoryName::parse(repository)?, snapshot })
    }
}

impl fmt::Display for BackupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}/{}", self.repository, self.snapshot)
    }
}

/// The id of the record behind the handle of a volume, a snapshot or a backup.
pub fn record_id_in(handle: &str) -> Option<VolumeId> {
    VolumeId::parse(handle).or_else(|| BackupId::parse(handle).map(|backup| backup.snapshot))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::id::{Kind, RecordKey};

    fn snapshot() -> VolumeId {
        VolumeId::generate(RecordKey::for_request(Kind::LocalSnapshot, "name", None))
    }

    #[test]
    fn a_claims_repository_never_changes() {
        let claim = ClaimRef { namespace: "team".into(), name: "db.0".into(), uid: "0c5f".into() };
        assert_eq!(RepositoryName::of(&snapshot(), "pvc-0c5f", Some(&claim)).to_string(), "team-db-0-0e1d30181e26ee3b");
    }

    #[test]
    fn an_id_cannot_lead_out_of_its_target() {
        for repository in ["..", "../a-0123456789abcdef", "a/b-0123456789abcdef", "prune1", ""] {
            assert_eq!(BackupId::parse(&format!("backup1/{repository}/{}", snapshot())), None, "{repository}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_name_gives_a_short_id_that_reads_back(name in ".{0,128}|[a-z-]{30,60}") {
            let id = BackupId { repository: RepositoryName::of(&snapshot(), &name, None), snapshot: snapshot() };
            assert!(id.to_string().len() <= 128);
            assert_eq!(BackupId::parse(&id.to_string()), Some(id));
        }
    }
}
