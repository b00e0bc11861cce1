//! Finds the records whose storage is out of reach, for `cistern retire-node --pool`.

use std::collections::{BTreeMap, HashSet};

use super::search::in_time;
use crate::{
    host::error::HostError,
    model::{
        id::VolumeId,
        record::{Record, status::Phase},
    },
    node::{
        error::{NodeError, Result},
        pools::Pools,
    },
    storage::error::StorageError,
    store::{Selection, Store},
};

/// What a pool that can be read says of its volumes.
struct PoolContents {
    identity: String,
    /// The pool's problem, if a disk is missing.
    missing_disk: Option<String>,
    /// The volumes that lie wholly on disks that are present.
    intact: HashSet<VolumeId>,
}

/// The ids of the volumes and snapshots in `pool` on `node` whose data is out of reach, each with the reason.
pub(super) async fn find_lost(
    store: &dyn Store,
    pools: &Pools,
    node: &str,
    pool: &str,
) -> Result<BTreeMap<String, String>> {
    let mut records = store.list(Selection::Node(node)).await?;
    records.retain(|record| record.pool() == Some(pool) && record.status.allocation.is_some());
    let Some(first) = records.first() else { return Ok(BTreeMap::new()) };
    let contents = match in_time(read_pool_of(pools, first)).await {
        Err(error) if !shows_loss(&error) => return Err(error),
        contents => contents,
    };
    let loss = |record: &Record| match &contents {
        Ok(contents) => why_lost(record, contents),
        Err(error) => Some(error.to_string()),
    };
    Ok(records.iter().filter_map(|record| Some((record.id().to_string(), loss(record)?))).collect())
}

async fn read_pool_of(pools: &Pools, record: &Record) -> Result<PoolContents> {
    let storage = &pools.of(record)?.storage;
    let status = storage.status(None).await?;
    Ok(PoolContents {
        identity: status.identity,
        missing_disk: status.problem.filter(|_| status.lacks_a_disk),
        intact: storage.intact().await?.into_iter().collect(),
    })
}

fn why_lost(record: &Record, pool: &PoolContents) -> Option<String> {
    if pool.intact.contains(record.id()) {
        return None;
    }
    pool.missing_disk.clone().or_else(|| {
        let made_in = record.status.allocation.as_ref()?.pool_identity.as_ref()?;
        // Storage that is being made or removed may be absent, but only from the pool that it was declared in.
        let should_exist = record.status.phase == Phase::Ready || *made_in != pool.identity;
        (should_exist && record.is_managed()).then(|| "it is not in the pool".into())
    })
}

/// Whether a failure to read a pool means that its disks are gone. A held lock or a slow command says nothing about
/// them.
fn shows_loss(error: &NodeError) -> bool {
    match error {
        NodeError::Storage(StorageError::PoolUnusable { .. }) => true,
        NodeError::Host(HostError::Io { cause, .. }) => {
            matches!(cause.raw_os_error(), Some(nix::libc::ENOENT | nix::libc::EIO))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::{io, time::Duration};

    use super::*;
    use crate::model::settings::Origin;

    /// The pool of `Record::example`, with nothing in it.
    fn empty_pool() -> PoolContents {
        PoolContents { identity: "7c1e".into(), missing_disk: None, intact: HashSet::new() }
    }

    #[test]
    fn a_missing_disk_loses_only_what_is_not_intact() {
        let record = Record::example();
        let mut pool = PoolContents { missing_disk: Some("a disk is missing".into()), ..empty_pool() };
        assert_eq!(why_lost(&record, &pool).as_deref(), Some("a disk is missing"));
        pool.intact.insert(record.id().clone());
        assert_eq!(why_lost(&record, &pool), None);
    }

    #[test]
    fn absent_storage_is_lost_if_it_should_be_there() {
        let ready = Record::example();
        assert_eq!(why_lost(&ready, &empty_pool()).as_deref(), Some("it is not in the pool"));
        let creating = ready.with(|record| record.status.phase = Phase::Creating);
        assert_eq!(why_lost(&creating, &empty_pool()), None);
        assert!(why_lost(&creating, &PoolContents { identity: "new".into(), ..empty_pool() }).is_some());
        let origin = Origin { name: "old".into(), managed: false, expected: None };
        let unmanaged = ready.with(|record| record.edit_volume(|volume| volume.origin = Some(origin)));
        assert_eq!(why_lost(&unmanaged, &empty_pool()), None);
    }

    #[test]
    fn a_slow_pool_is_not_a_lost_one() {
        let io = |errno| HostError::Io { action: "read".into(), cause: io::Error::from_raw_os_error(errno) };
        assert!(shows_loss(&StorageError::from(io(nix::libc::EIO)).into()));
        assert!(shows_loss(&StorageError::PoolUnusable { pool: "fast".into(), problem: String::new() }.into()));
        assert!(!shows_loss(&io(nix::libc::EMFILE).into()));
        assert!(!shows_loss(&HostError::Timeout { what: "lvs".into(), limit: Duration::ZERO }.into()));
    }
}
