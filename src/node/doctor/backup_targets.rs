//! Checks each backup target's keys and password.

use std::{sync::Arc, time::Duration};

use crate::{
    backup::{bucket::Patience, catalog::examine, target::Target},
    model::diagnosis::Findings,
    work::tasks::blocking_with,
};

const TIME_LIMIT: Duration = Duration::from_secs(20);

pub async fn check_target(target: &Arc<Target>, findings: &mut Findings) {
    let subject = format!("backup target {}", target.config.name);
    let rights = if target.config.read_only { "read" } else { "read, write and delete" };
    match blocking_with(target, |target| examine(&target.open(Patience::at_most(TIME_LIMIT))?)).await {
        Ok(true) => findings.ok(subject, format!("its keys may {rights}, and its password opens its backups")),
        Ok(false) if target.config.read_only => {
            findings.notice(
                subject,
                "it is read-only and has no backups",
                "check the bucket and the prefix in its repository",
            );
        }
        Ok(false) => findings
            .ok(subject, format!("its keys may {rights}; it has no backups yet, so the first sets its password")),
        Err(error) => findings.error(subject, &error.to_string(), "check its repository, and the network"),
    }
}
