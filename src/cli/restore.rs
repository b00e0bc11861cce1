//! `cistern restore`.

use anyhow::{Result, bail, ensure};

use super::{
    args::backups::RestoreArgs,
    backups::targets_in,
    cluster::{ClusterArgs, claim_name},
    console,
    progress::ProgressDisplay,
};
use crate::admin::{
    backups::{listing::Found, targets::installed_targets},
    restore::{
        choice::{Wanted, latest_backups},
        claim::Restore,
        plan::{Changes, Plan, plan_restore},
        restorer::Restorer,
    },
};

pub async fn run(cluster: &ClusterArgs, args: RestoreArgs) -> Result<()> {
    let (client, store) = cluster.connect_and_follow().await?;
    let claim = args.claim.map(|text| claim_name(&client, &text)).transpose()?;
    let targets = match &args.config {
        Some(file) => targets_in(file)?,
        None => installed_targets(&client).await?,
    };
    let found = Found::in_targets(&targets).await?;
    console::warn(&found.problems);
    let backups = match &args.backup {
        Some(name) => vec![found.named(name)?],
        None if !found.problems.is_empty() => {
            bail!("the latest backup may be one that cannot be read; mend that, or name one with --backup")
        }
        None => {
            let wanted = Wanted {
                namespace: claim.as_ref().map_or(client.default_namespace(), |claim| &claim.namespace),
                claim: claim.as_ref().map(|claim| claim.name.as_str()),
                before: args.before,
                from_cluster: args.from_cluster.as_deref(),
            };
            latest_backups(&found.rows, &wanted)?
        }
    };
    for (backup, claim) in backups.iter().zip(&claim) {
        let is_of_claim =
            backup.namespace.as_ref() == Some(&claim.namespace) && backup.claim.as_ref() == Some(&claim.name);
        ensure!(
            is_of_claim,
            "backup {} is not of claim {claim}; --as and --to-namespace name the claim to make",
            backup.short_id()
        );
    }
    let changes = Changes { namespace: args.to_namespace, name: args.name, class: args.class, node: args.node };
    let Plan { restores, mut left } = plan_restore(&client, &*store, &backups, &changes).await?;
    if !restores.is_empty() {
        console::table(["NAMESPACE", "CLAIM", "TIME", "SIZE", "ID", "CLASS", "NODE"], restores.iter().map(row))?;
    }
    if args.dry_run {
        console::say("Nothing was changed.")?;
    } else {
        let observer = &ProgressDisplay::new()?;
        let restorer = Restorer { client: &client, store: &*store, stall_timeout: args.timeout, observer };
        left.extend(restorer.carry_out(&restores).await?);
    }
    console::fail_on(&left)
}

fn row(Restore { backup, claim, class, node, .. }: &Restore) -> [String; 7] {
    [
        claim.namespace.clone(),
        claim.name.clone(),
        backup.time.to_string(),
        backup.size.roughly(),
        backup.short_id().into(),
        class.clone(),
        node.clone().unwrap_or_else(|| "-".into()),
    ]
}
