//! The stored form of a record, as a custom resource and as a file. Only this module converts between the
//! stored form and [`Record`].

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{
    Record, Revision,
    desired::{Desired, Details, SnapshotDetails, VolumeDetails},
    identity::Identity,
    placement::Placement,
    status::Status,
};

/// The newest version. Only a record that is encrypted, is replicated, is a backup or is restored from one has it, so
/// that a release which would overlook that refuses the record. Any other record is version 1.
pub const NEWEST_VERSION: u32 = 2;

pub fn version_of(record: &Record) -> u32 {
    let is_newer = record.encryption().is_some() || record.upload().is_some() || record.restored_from().is_some();
    if is_newer || record.replication().is_some() { NEWEST_VERSION } else { 1 }
}

/// The spec of a volume or snapshot. All kinds of record share these fields.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredSpec {
    /// The version of the record's format. A newer version is refused.
    #[schemars(with = "i32")]
    format_version: u32,
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    placement: Placement,
    #[serde(flatten)]
    desired: Desired,
    #[serde(flatten)]
    volume: VolumeDetails,
    #[serde(flatten)]
    snapshot: SnapshotDetails,
}

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    spec: StoredSpec,
    status: Status,
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { revision: _, identity, placement, desired, details, status } = self.clone();
        let (volume, snapshot) = match details {
            Details::Volume(volume) => (volume, SnapshotDetails::default()),
            Details::Snapshot(snapshot) => (VolumeDetails::default(), snapshot),
        };
        let spec = StoredSpec { format_version: version_of(self), identity, placement, desired, volume, snapshot };
        StoredRecord { spec, status }.serialize(serializer)
    }
}

/// The store checks the format's version first, and sets the revision afterwards.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredRecord { spec, status } = StoredRecord::deserialize(deserializer)?;
        let StoredSpec { format_version, identity, placement, desired, volume, snapshot } = spec;
        let details =
            if identity.volume_id.is_snapshot() { Details::Snapshot(snapshot) } else { Details::Volume(volume) };
        let record = Self { revision: Revision::default(), identity, placement, desired, details, status };
        if format_version > version_of(&record) {
            // The API server drops the fields that its definitions lack.
            return Err(D::Error::custom(
                "it has lost its encryption, replicas or backup settings; run `cistern crds | kubectl apply --server-side -f -`",
            ));
        }
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_records_read_back_whole() {
        for text in [
            include_str!("../../../tests/formats/v1/local-record.json"),
            include_str!("../../../tests/formats/v1/nfs-record.json"),
        ] {
            let record: Record = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_value(record).unwrap(), serde_json::from_str::<serde_json::Value>(text).unwrap());
        }
    }

    #[test]
    fn an_encrypted_record_is_never_read_as_a_plain_one() {
        let record = Record::example().with(|record| record.identity.settings.encryption = Some(Box::default()));
        let mut stored = serde_json::to_value(&record).unwrap();
        assert_eq!(stored["spec"]["formatVersion"], 2);
        assert_eq!(Record::deserialize(&stored).unwrap(), record);
        stored["spec"]["settings"] = serde_json::json!({});
        assert!(Record::deserialize(&stored).unwrap_err().to_string().contains("cistern crds"));
    }
}
