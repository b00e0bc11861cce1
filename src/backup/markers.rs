//! Empty objects beside the repositories, whose keys are all that they say. Losing one loses no data.

use super::{bucket::Bucket, error::Result};
use crate::model::{
    backup::id::{BackupId, RepositoryName},
    id::{RecordKey, digest},
};

/// `names1/DIGEST/REPOSITORY/SNAPSHOT` leads a repeated CreateSnapshot to its backup, once the record has gone.
const NAMES: &str = "names1";
/// `prune1/CLUSTER/REPOSITORY/SNAPSHOT` says that the repository may hold data that no backup needs.
const PRUNES: &str = "prune1";

fn names_folder(cluster: &str, key: &RecordKey) -> String {
    format!("{NAMES}/{}", digest(&[cluster, &key.name]))
}

pub fn name_marker(cluster: &str, id: &BackupId) -> String {
    format!("{}/{}/{}", names_folder(cluster, id.snapshot.key()), id.repository, id.snapshot)
}

/// The backups that `cluster` has made under the name that `key` stands for. They may have been forgotten since.
pub fn named(bucket: &Bucket, cluster: &str, key: &RecordKey) -> Result<Vec<BackupId>> {
    let markers = bucket.list(&names_folder(cluster, key))?;
    Ok(markers.iter().filter_map(|marker| BackupId::from_path(&marker.name)).collect())
}

pub fn prune_marker(cluster: &str, id: &BackupId) -> String {
    format!("{PRUNES}/{cluster}/{}/{}", id.repository, id.snapshot)
}

/// The prune markers of one cluster, or of all: each one's repository and key.
pub fn prunes_due(bucket: &Bucket, cluster: Option<&str>) -> Result<Vec<(RepositoryName, String)>> {
    let folder = cluster.map_or(PRUNES.into(), |cluster| format!("{PRUNES}/{cluster}"));
    let parse = |name: &str| Some((RepositoryName::parse(name.rsplit('/').nth(1)?)?, format!("{folder}/{name}")));
    Ok(bucket.list(&folder)?.iter().filter_map(|marker| parse(&marker.name)).collect())
}
