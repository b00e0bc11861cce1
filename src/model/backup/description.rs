//! What a backup says about itself, so that a cluster which has nothing but the bucket can restore it.
//!
//! A description is stored as the tags of a restic snapshot, since restic's own commands keep tags and drop the fields
//! that they do not know.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    id::RepositoryName,
    upload::{SavedClaim, Upload, UploadStatus},
};
use crate::model::{
    capability::Content,
    encryption::Encryption,
    error::{ModelError, Result},
    id::VolumeId,
    record::{
        Record,
        identity::{Group, Identity},
        placement::{Allocation, Placement, Storage},
        status::Phase,
    },
    settings::Settings,
    size::Bytes,
    size_range::SizeRange,
};

/// The tag that marks a restic snapshot as Cistern's. Its value is the version of the description and of the tree.
const VERSION_KEY: &str = "cistern=";
const VERSION: &str = "1";

/// Each field is one tag, `KEY=VALUE`, escaped as in a URL's query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// The snapshot that was uploaded, its name in CreateSnapshot, and its volume.
    pub id: VolumeId,
    pub name: String,
    pub volume: VolumeId,
    /// The UID of the cluster that wrote the backup.
    pub cluster: String,
    pub node: String,
    /// Absent for an NFS volume, which is stored as files.
    pub content: Option<Content>,
    /// With the header of an encrypted volume.
    pub size: Bytes,
    pub header: Option<Bytes>,
    pub sector: Option<u64>,
    pub chunk: Option<Bytes>,
    /// The volume had never been formatted, and the backup has no blocks.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub blank: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    imported: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    individual: bool,
    pub group: Option<String>,
    pub members: Option<u8>,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    class: Option<String>,
    modes: Option<String>,
    /// The claim's labels and annotations, each in JSON.
    labels: Option<String>,
    annotations: Option<String>,
}

impl Description {
    /// Describes the upload of a snapshot. The uploader adds what only the storage can tell.
    pub fn of(snapshot: &Record, cluster: String) -> Result<Self> {
        let Identity { volume_id, volume_name, source, group, settings, .. } = snapshot.identity.clone();
        let claim = snapshot.upload().and_then(|upload| upload.claim.as_ref());
        let in_json = |map: &std::collections::BTreeMap<_, _>| (!map.is_empty()).then(|| json!(map).to_string());
        Ok(Self {
            id: volume_id,
            name: volume_name,
            volume: source.ok_or(ModelError::Missing("a snapshot's source"))?,
            cluster,
            node: snapshot.placement.node.clone(),
            content: snapshot.placement.storage.content(),
            size: snapshot.stored_size(),
            header: settings.encryption.as_ref().map(|encryption| encryption.header_size),
            sector: None,
            chunk: None,
            blank: false,
            imported: settings.encryption.is_some_and(|encryption| encryption.imported),
            individual: settings.individual,
            members: group.as_ref().map(|group| group.members),
            group: group.map(|group| group.id),
            namespace: claim.map(|claim| claim.namespace.clone()),
            claim: claim.map(|claim| claim.name.clone()),
            class: claim.and_then(|claim| claim.storage_class.clone()),
            modes: claim.map(|claim| claim.access_modes.join(" ")),
            labels: claim.and_then(|claim| in_json(&claim.labels)),
            annotations: claim.and_then(|claim| in_json(&claim.annotations)),
        })
    }

    pub fn to_tags(&self) -> Result<Vec<String>> {
        let query = serde_urlencoded::to_string(self).map_err(|error| ModelError::invalid("the description", error))?;
        Ok([format!("{VERSION_KEY}{VERSION}")].into_iter().chain(query.split('&').map(String::from)).collect())
    }

    /// `None` for a snapshot that is not Cistern's. Tags that people have added are passed over.
    pub fn from_tags(tags: &[String]) -> Option<Result<Self, String>> {
        Some(match tags.iter().find_map(|tag| tag.strip_prefix(VERSION_KEY))? {
            VERSION => serde_urlencoded::from_str(&tags.join("&")).map_err(|error| format!("its tags: {error}")),
            version => Err(format!("its format is version {version}; upgrade Cistern to read it")),
        })
    }

    /// The size that pods see.
    pub fn usable_size(&self) -> Bytes {
        self.size.minus(self.header.unwrap_or_default())
    }

    pub fn saved_claim(&self) -> Option<SavedClaim> {
        let map = |json: &Option<String>| serde_json::from_str(json.as_deref()?).ok();
        Some(SavedClaim {
            namespace: self.namespace.clone()?,
            name: self.claim.clone()?,
            storage_class: self.class.clone(),
            access_modes: self.modes.iter().flat_map(|modes| modes.split_whitespace()).map(String::from).collect(),
            labels: map(&self.labels).unwrap_or_default(),
            annotations: map(&self.annotations).unwrap_or_default(),
        })
    }

    /// The record that the snapshot had once it was uploaded, as far as a restore or a listing needs it. It is never
    /// stored, and says nothing true about a pool or an export.
    pub fn record(&self, target: &str, repository: &RepositoryName, time: i64) -> Record {
        let encryption =
            self.header.map(|header_size| Encryption { header_size, imported: self.imported, ..Encryption::default() });
        let identity = Identity {
            source: Some(self.volume.clone()),
            group: self.group.clone().zip(self.members).map(|(id, members)| Group { id, members }),
            settings: Settings {
                individual: self.individual,
                encryption: encryption.map(Box::new),
                ..Settings::default()
            },
            ..Identity::new(self.id.clone(), &self.name)
        };
        let storage = Storage::Local { pool: None, content: self.content.unwrap_or(Content::Block) };
        let size = SizeRange { required: self.usable_size(), limit: None };
        let mut record = Record::new(identity, Placement { node: self.node.clone(), storage }, size);
        let upload = Upload { target: target.into(), repository: repository.clone(), claim: self.saved_claim() };
        record.edit_snapshot(|snapshot| snapshot.upload = Some(upload.into()));
        record.status.phase = Phase::Ready;
        record.status.allocation = Some(Allocation { pool: None, pool_identity: None, size: self.size });
        record.status.cut_at = Some(time);
        record.status.upload = Some(UploadStatus { done: true, ..UploadStatus::default() }.into());
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<String> {
        include_str!("../../../tests/formats/backup1/tags.txt").lines().map(String::from).collect()
    }

    #[test]
    fn version_1_tags_read_back_whole_and_survive_a_record() {
        let description = Description::from_tags(&sample()).unwrap().unwrap();
        assert_eq!(description.to_tags().unwrap(), sample());
        let claim = description.saved_claim().unwrap();
        assert_eq!((&*claim.labels["app"], &claim.access_modes[..]), ("a&b=c,d", &["ReadWriteOnce".to_owned()][..]));

        let record = description.record("main", &RepositoryName::parse("a-0123456789abcdef").unwrap(), 7);
        assert_eq!((record.size(), record.is_ready()), (Bytes::mib(64), true));
        let again = Description::of(&record, description.cluster.clone()).unwrap();
        assert_eq!(Description { sector: description.sector, chunk: description.chunk, ..again }, description);
    }

    #[test]
    fn added_tags_are_passed_over_and_a_newer_version_is_refused() {
        let with = |more: &[&str]| more.iter().map(ToString::to_string).chain(sample()).collect::<Vec<_>>();
        assert_eq!(Description::from_tags(&with(&["keep", "ticket=7"])), Description::from_tags(&sample()));
        assert!(Description::from_tags(&with(&["cistern=2"])).unwrap().unwrap_err().contains("upgrade"));
        assert_eq!(Description::from_tags(&["daily".into()]), None);
    }
}
