//! Finds the records whose storage is out of reach, for `cistern retire-node --pool`.

use std::collections::{BTreeMap, HashSet};

use super::search::in_time;
use crate::{
    host::error::HostError,
    model::record::{Record, status::Phase},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    storage::error::StorageError,
    store::Selection,
};

/// The ids of the pool's volumes and snapshots whose data is out of reach, each with the reason.
pub(super) async fn find_lost(cx: &NodeContext, pool: &str) -> Result<BTreeMap<String, String>> {
    let mut records = cx.store.list(Selection::Node(&cx.name)).await?;
    records.retain(|record| record.pool() == Some(pool) && record.status.allocation.is_some());
    let Some(first) = records.first() else { return Ok(BTreeMap::new()) };
    let look = in_time(async {
        let storage = &cx.pools.of(first)?.storage;
        Ok((storage.status(None).await?, storage.intact().await?.into_iter().collect::<HashSet<_>>()))
    });
    let look = match look.await {
        // A lock that is held, or a command that is slow, says nothing about the disks.
        Err(error) if !shows_loss(&error) => return Err(error),
        look => look,
    };
    let loss = |record: &Record| match &look {
        Err(error) => Some(error.to_string()),
        Ok((_, intact)) if intact.contains(record.id()) => None,
        Ok((status, _)) => status.problem.clone().filter(|_| status.lacks_a_disk).or_else(|| {
            let made_in = record.status.allocation.as_ref()?.pool_identity.as_ref()?;
            let should_exist = record.status.phase == Phase::Ready || *made_in != status.identity;
            (should_exist && record.is_managed()).then(|| "it is not in the pool".into())
        }),
    };
    Ok(records.iter().filter_map(|record| Some((record.id().to_string(), loss(record)?))).collect())
}

fn shows_loss(error: &NodeError) -> bool {
    match error {
        NodeError::Storage(StorageError::PoolUnusable { .. }) => true,
        NodeError::Host(HostError::Io { cause, .. }) => {
            matches!(cause.raw_os_error(), Some(nix::libc::ENOENT | nix::libc::EIO))
        }
        _ => false,
    }
}
