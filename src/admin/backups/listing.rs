//! Reads the backups in all targets, and finds the one that a name stands for.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::{
    admin::error::{AdminError, Result},
    backup::{
        bucket::Patience,
        catalog::{self, Backup},
        error::BackupError,
        target::Targets,
    },
    model::{backup::description::Description, size::Bytes},
    work::tasks::blocking_with,
};

/// As many digits of an id as restic shows.
const SHORT_ID_DIGITS: usize = 8;

/// One backup. Its fields are the `-o json` interface.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupRow {
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub time: Timestamp,
    pub size: Bytes,
    /// What it added to the bucket.
    pub added: Bytes,
    /// The handle, for a VolumeSnapshotContent or CreateVolume.
    pub id: String,
    pub restic_id: String,
    pub target: String,
    pub repository: String,
    pub cluster: String,
    /// Its name in CreateSnapshot.
    pub name: String,
    pub group: Option<String>,
    #[serde(skip)]
    pub description: Description,
}

#[derive(Default)]
pub struct Found {
    /// In order of namespace, claim and time.
    pub rows: Vec<BackupRow>,
    /// Why some backups may be missing.
    pub problems: Vec<String>,
}

impl BackupRow {
    fn of(backup: &Backup) -> Self {
        let description = backup.description.clone();
        Self {
            namespace: description.namespace.clone(),
            claim: description.claim.clone(),
            time: Timestamp::from_second(backup.time()).unwrap_or_default(),
            size: description.usable_size(),
            added: backup.added(),
            id: backup.id().to_string(),
            restic_id: backup.restic_id(),
            target: backup.target.clone(),
            repository: backup.repository.to_string(),
            cluster: description.cluster.clone(),
            name: description.name.clone(),
            group: description.group.clone(),
            description,
        }
    }

    pub fn short_id(&self) -> &str {
        self.restic_id.get(..SHORT_ID_DIGITS).unwrap_or(&self.restic_id)
    }
}

impl Found {
    /// One target that cannot be read does not hide the others.
    pub async fn in_targets(targets: &Arc<Targets>) -> Result<Self> {
        let (mut all, mut found) = (targets.all(), Self::default());
        if all.is_empty() {
            return Err(AdminError::Refused("there is no backup target; add one to backupTargets".into()));
        }
        // A bucket may be named twice, and only the target that can write may forget a backup.
        all.sort_by_key(|target| target.config.read_only);
        for target in all {
            let list = blocking_with(&target, |target| catalog::list(&target.open(Patience::endless())?));
            match list.await {
                Ok(listing) => {
                    found.rows.extend(listing.backups.iter().map(BackupRow::of));
                    found.problems.extend(listing.problems.iter().map(BackupError::to_string));
                }
                Err(error) => found.problems.push(error.to_string()),
            }
        }
        let mut seen = std::collections::HashSet::new();
        found.rows.retain(|row| seen.insert(row.id.clone()));
        found.rows.sort_by(|a, b| (&a.namespace, &a.claim, a.time).cmp(&(&b.namespace, &b.claim, b.time)));
        // A wrong password fails each repository alike.
        found.problems.dedup();
        Ok(found)
    }

    /// `name` is a backup's handle, its name in CreateSnapshot, or the start of restic's id.
    pub fn named(&self, name: &str) -> Result<&BackupRow> {
        let is_it = |row: &&BackupRow| {
            row.id == name || row.name == name || name.len() >= SHORT_ID_DIGITS && row.restic_id.starts_with(name)
        };
        match self.rows.iter().filter(is_it).collect::<Vec<_>>().as_slice() {
            [only] => Ok(only),
            [] => Err(AdminError::Refused(format!(
                "there is no backup {name:?}; write an ID as `cistern backups` lists it"
            ))),
            _ => Err(AdminError::Refused(format!(
                "{name:?} stands for several backups; write the HANDLE from `cistern backups -o wide`"
            ))),
        }
    }
}
