//! `cistern backups`.

use std::{path::Path, sync::Arc};

use anyhow::Result;

use super::{
    args::backups::BackupsArgs,
    cluster::ClusterArgs,
    config_file::read_config,
    console,
    table::{Cell, plain, show, size},
};
use crate::{
    admin::backups::{
        forget::{Pruned, check_forgettable, forget, prune},
        listing::{BackupRow, Found},
        targets::installed_targets,
    },
    backup::target::Targets,
    csi::inventory_client::backup_targets_at,
    store::{Store, kubernetes::KubernetesStore},
};

const HEADING: [&str; 9] = ["NAMESPACE", "CLAIM", "TIME", "SIZE", "ID", "ADDED", "TARGET", "CLUSTER", "HANDLE"];

pub async fn run(cluster: &ClusterArgs, args: BackupsArgs) -> Result<()> {
    let (targets, driver) = match (&args.endpoint, &args.config) {
        (Some(socket), _) => backup_targets_at(socket)
            .await
            .map(|(name, configs)| (Targets::for_command_with_files(configs), Some(name)))?,
        (None, Some(file)) => (targets_in(file)?, None),
        (None, None) => (installed_targets(&cluster.connect().await?).await?, None),
    };
    if args.prune {
        return console::fail_on(&prune_now(&targets).await?);
    }
    let found = Found::in_targets(&targets).await?;
    if args.forget.is_empty() {
        let namespace = cluster.namespace.as_ref().filter(|_| !args.all_namespaces);
        let mut rows = found.rows;
        rows.retain(|row| namespace.is_none() || row.namespace.as_ref() == namespace);
        show(&rows, args.output, (&HEADING, 4), cells, "No backups found.")?;
        return console::fail_on(&found.problems);
    }
    console::warn(&found.problems);
    let own = match driver {
        None => own_uid(cluster, args.config.is_some()).await?,
        name => name,
    };
    let doomed = args.forget.iter().map(|name| found.named(name).cloned()).collect::<Result<Vec<_>, _>>()?;
    doomed.iter().try_for_each(|backup| check_forgettable(&targets, backup, own.as_deref(), args.force))?;
    show(&doomed, None, (&HEADING, 4), cells, "")?;
    console::confirm("Forget these backups for good?", args.yes).await?;
    for backup in &doomed {
        forget(&targets, backup, own.as_deref()).await?;
        console::say(format_args!("forgot {}", backup.short_id()))?;
    }
    console::warn(&prune_now(&targets).await?);
    Ok(())
}

/// The targets of a config file, whose secrets are in files on this machine.
pub fn targets_in(file: &Path) -> Result<Arc<Targets>> {
    Ok(Targets::for_command_with_files(read_config(file, "")?.backup_targets))
}

async fn own_uid(cluster: &ClusterArgs, may_lack_cluster: bool) -> Result<Option<String>> {
    match cluster.connect().await {
        Err(_) if may_lack_cluster => Ok(None),
        client => Ok(KubernetesStore::new(client?, Vec::new(), None).cluster().await?.map(|own| own.uid)),
    }
}

/// Returns what kept repositories from being pruned.
async fn prune_now(targets: &Arc<Targets>) -> Result<Vec<String>> {
    let Pruned { freed, problems } = prune(targets).await?;
    console::say(format_args!("Pruned {}.", freed.roughly()))?;
    Ok(problems)
}

fn cells(row: &BackupRow) -> Vec<Cell> {
    vec![
        plain(row.namespace.as_ref()),
        // A standalone driver has no claims.
        plain(row.claim.as_ref().or(Some(&row.name))),
        plain(Some(row.time)),
        size(Some(row.size)),
        plain(Some(row.short_id())),
        size(Some(row.added)),
        plain(Some(&row.target)),
        plain(Some(&row.cluster)),
        plain(Some(&row.id)),
    ]
}
