//! The stored form of a record, version 1, as a custom resource and as a file. Only this module converts between the
//! stored form and [`Record`].

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Record, Revision,
    desired::{Desired, Details, SnapshotDetails, VolumeDetails},
    identity::Identity,
    placement::Placement,
    status::Status,
};

pub const FORMAT_VERSION: u32 = 1;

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
        let spec = StoredSpec { format_version: FORMAT_VERSION, identity, placement, desired, volume, snapshot };
        StoredRecord { spec, status }.serialize(serializer)
    }
}

/// The store checks the format's version first, and sets the revision afterwards.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredRecord { spec, status } = StoredRecord::deserialize(deserializer)?;
        let StoredSpec { identity, placement, desired, volume, snapshot, .. } = spec;
        let details =
            if identity.volume_id.is_snapshot() { Details::Snapshot(snapshot) } else { Details::Volume(volume) };
        Ok(Self { revision: Revision::default(), identity, placement, desired, details, status })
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
}
