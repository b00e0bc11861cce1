//! Forgets backups by name, and prunes their data.

use std::sync::Arc;

use super::listing::BackupRow;
use crate::{
    admin::error::{AdminError, Result},
    backup::{
        bucket::Patience,
        catalog,
        error::BackupError,
        target::{Target, Targets},
    },
    model::{backup::id::BackupId, size::Bytes},
    work::tasks::blocking_with,
};

#[derive(Default)]
pub struct Pruned {
    pub freed: Bytes,
    pub problems: Vec<String>,
}

/// Fails unless the backup may be forgotten. `cluster` is `None` where the command runs without one.
pub fn check_forgettable(targets: &Targets, backup: &BackupRow, cluster: Option<&str>, force: bool) -> Result<()> {
    let refuse = |why: String| Err(AdminError::Refused(format!("backup {} stays, since {why}", backup.short_id())));
    if targets.named(&backup.target)?.config.read_only {
        return refuse(format!("target {} is readOnly", backup.target));
    }
    if cluster != Some(&backup.cluster) && !force {
        return refuse(format!(
            "cluster {} wrote it, and may still need it; --force forgets it all the same",
            backup.cluster
        ));
    }
    Ok(())
}

/// Leaves the prune to `cluster`, or else to the one that wrote the backup.
pub async fn forget(targets: &Targets, backup: &BackupRow, cluster: Option<&str>) -> Result<()> {
    let id = BackupId::parse(&backup.id).ok_or_else(|| BackupError::NoSuchBackup(backup.id.clone()))?;
    let cluster = cluster.unwrap_or(&backup.cluster).to_owned();
    let forget = move |target: &Target| catalog::forget(&target.open(Patience::endless())?, &id, &cluster);
    Ok(blocking_with(&targets.named(&backup.target)?, forget).await?)
}

/// Prunes each repository in which any cluster has forgotten or abandoned a backup.
pub async fn prune(targets: &Arc<Targets>) -> Result<Pruned> {
    let prune_all = |targets: &Targets| {
        let mut pruned = Pruned::default();
        for target in targets.all().iter().filter(|target| !target.config.read_only) {
            let session = target.open(Patience::endless())?;
            for repository in catalog::prunes_due(&session, None)? {
                match catalog::prune(&session, &repository) {
                    Ok(freed) => pruned.freed = pruned.freed.plus(freed),
                    Err(error) => pruned.problems.push(format!("cannot prune now: {error}")),
                }
            }
        }
        Ok::<_, BackupError>(pruned)
    };
    Ok(blocking_with(targets, prune_all).await?)
}
