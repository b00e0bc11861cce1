//! `cistern disks`: which disks of this machine the pools' selectors would take, and why not the others.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Serialize;

use super::error::Result;
use crate::{
    host::whole_disk::WholeDisk,
    model::{
        config::{
            DrawsOn, PoolConfig,
            devices::{DeviceSelector, Devices},
        },
        size::Bytes,
    },
    storage::{
        blank_disks::{Verdict, signature_of, survey},
        lvm::{executor::Lvm, preflight::members_of},
    },
};

/// Its fields are the `-o json` interface.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskRow {
    pub path: PathBuf,
    pub size: Bytes,
    pub rotational: bool,
    pub model: String,
    /// The pool that has the disk, or would take it.
    pub pool: Option<String>,
    pub would_take: bool,
    pub reason: String,
}

/// Where no pool has a selector, the rows say which disks one could take.
pub async fn preview(lvm: &Lvm, pools: &[PoolConfig]) -> Result<Vec<DiskRow>> {
    let mut verdicts = BTreeMap::new();
    let (any, mut selectors) = (DeviceSelector::default(), Vec::new());
    for pool in pools {
        if let (Devices::Selected(selector), DrawsOn::VolumeGroup(group)) = (&pool.devices, pool.backing.draws_on()) {
            selectors.push((Some(pool.name.as_str()), selector, members_of(lvm, group).await?));
        }
    }
    if selectors.is_empty() {
        selectors.push((None, &any, Vec::new()));
    }
    for (pool, selector, members) in selectors {
        for (disk, verdict) in survey(selector, &members).await? {
            verdicts.entry(disk.name.clone()).or_insert((disk, Vec::new())).1.push((pool, verdict));
        }
    }
    let mut rows = Vec::new();
    for (disk, verdicts) in verdicts.into_values() {
        rows.push(row(disk, &verdicts).await);
    }
    Ok(rows)
}

/// At most one pool wants a disk, and its verdict is the one that matters. A group that has the disk comes first.
async fn row(disk: WholeDisk, verdicts: &[(Option<&str>, Verdict)]) -> DiskRow {
    let member = verdicts.iter().find(|(_, verdict)| *verdict == Verdict::Member);
    let decisive = member.or_else(|| verdicts.iter().find(|(_, verdict)| !matches!(verdict, Verdict::Unwanted(_))));
    let (pool, reason) = match decisive {
        Some((pool, Verdict::Member)) => (*pool, "it is in the pool".into()),
        Some((None, Verdict::Take)) => (None, "it is blank, and a deviceSelector could take it".into()),
        Some((pool, Verdict::Take)) => (*pool, "it is blank, and would be taken".into()),
        Some((_, Verdict::Unfit(why))) => (None, why.clone()),
        Some((_, Verdict::HasData)) => match signature_of(&disk.path()).await {
            Ok(Some(signature)) => (None, format!("it carries a signature ({signature})")),
            _ => (None, "its first or last 4 MiB are not zeros".into()),
        },
        Some((_, Verdict::Unwanted(_))) | None => {
            let each = verdicts.iter().filter_map(|(pool, verdict)| match verdict {
                Verdict::Unwanted(why) => Some(format!("{}: {why}", pool.unwrap_or_default())),
                _ => None,
            });
            (None, each.collect::<Vec<_>>().join("; "))
        }
    };
    DiskRow {
        path: disk.path(),
        size: Bytes(disk.size),
        rotational: disk.is_rotational,
        model: disk.model,
        pool: pool.map(String::from),
        would_take: matches!(decisive, Some((Some(_), Verdict::Take))),
        reason,
    }
}
