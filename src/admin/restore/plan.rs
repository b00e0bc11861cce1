//! Works out the claim that each backup becomes, and checks that the cluster can take it. Only reads.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::Client;

use super::{claim::Restore, placement::choose_nodes};
use crate::{
    admin::{
        backups::listing::BackupRow,
        error::{AdminError, Result},
    },
    kube::{
        claims::SELECTED_NODE,
        classes::class_named,
        object::is_terminating,
        snapshots::{HOW_TO_INSTALL, has_snapshot_api},
    },
    model::{DRIVER_NAME, claim::ClaimName, names::is_plain_name, parameters::Parameters},
    store::Store,
};

/// What differs from the claim that was backed up.
pub struct Changes {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub class: Option<String>,
    pub node: Option<String>,
}

#[derive(Default)]
pub struct Plan {
    pub restores: Vec<Restore>,
    /// A line for each claim that is in the way.
    pub left: Vec<String>,
}

pub async fn plan_restore(
    client: &Client,
    store: &dyn Store,
    backups: &[&BackupRow],
    changes: &Changes,
) -> Result<Plan> {
    if !has_snapshot_api(client).await? {
        return Err(AdminError::Refused(format!("a restore needs the snapshot CRDs; {HOW_TO_INSTALL}")));
    }
    let (mut plan, mut classes) = (Plan::default(), Vec::new());
    for backup in backups {
        let mut restore = restore_of(backup, changes)?;
        if let Some(existing) = restore.claim_object(client).get().await? {
            let source = existing.spec.and_then(|spec| spec.data_source);
            // An earlier run of this same restore may have made it.
            let has_begun = source.is_some_and(|source| source.name == restore.source_name());
            if !has_begun || is_terminating(&existing.metadata) {
                let claim = restore.claim;
                plan.left.push(format!(
                    "claim {claim} exists, and is left as it is; delete it, or restore with --as or --to-namespace"
                ));
                continue;
            }
            restore.node = existing.metadata.annotations.and_then(|mut all| all.remove(SELECTED_NODE));
        }
        classes.push(class_for(client, &restore).await?);
        plan.restores.push(restore);
    }
    choose_nodes(client, store, &mut plan.restores, &classes, changes.node.as_deref()).await?;
    Ok(plan)
}

fn restore_of(backup: &BackupRow, changes: &Changes) -> Result<Restore> {
    let (saved, id) = (backup.description.saved_claim().unwrap_or_default(), backup.short_id());
    let (namespace, name) = (changes.namespace.as_ref(), changes.name.as_ref());
    let claim = ClaimName::parse(&format!("{}/{}", namespace.unwrap_or(&saved.namespace), name.unwrap_or(&saved.name)));
    let claim = claim
        .ok_or_else(|| AdminError::Refused(format!("backup {id} names no claim; give --to-namespace and --as")))?;
    let class = changes.class.clone().or(saved.storage_class.clone()).filter(|name| is_plain_name(name, 253));
    let class = class.ok_or_else(|| AdminError::Refused(format!("backup {id} names no StorageClass; give --class")))?;
    Ok(Restore { backup: backup.clone(), claim, class, node: None, saved })
}

async fn class_for(client: &Client, restore: &Restore) -> Result<(StorageClass, Parameters)> {
    let Restore { claim, class: name, backup, .. } = restore;
    let refuse = |problem: &str| {
        AdminError::Refused(format!("claim {claim} needs StorageClass {name}, {problem}; or give --class"))
    };
    let class = class_named(client, name).await?.filter(|class| class.provisioner == DRIVER_NAME);
    let class = class.ok_or_else(|| refuse("which Cistern does not have here; create it"))?;
    let parameters = Parameters::parse(&class.parameters.clone().unwrap_or_default())?;
    match (backup.description.content.is_some(), parameters.is_nfs()) {
        (true, true) => Err(refuse("which is for NFS; make it a class for a pool, as the backup is of a local volume")),
        (false, false) => {
            Err(refuse("which is for a pool; make it a class for NFS, as the backup is of an NFS volume"))
        }
        _ => Ok((class, parameters)),
    }
}
