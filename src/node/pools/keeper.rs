//! Maintains each pool for as long as it is in the config: checks its status, grows it and trims it.

use std::{pin::pin, sync::Arc};

use futures::future::{join_all, select};
use tokio::sync::oneshot;

use super::{
    admission::add_disks_and_refresh,
    pool::NamedPool,
    reserves::{restore_reserves, start_keeping_reserves},
};
use crate::{
    model::config::PoolConfig,
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        mounter::{ledger::Ledger, trim::keep_trimmed},
        sweeper::index::Place,
    },
    work::tasks::blocking,
};

pub struct PoolKeeper {
    pub cx: Arc<NodeContext>,
    pub ledger: Arc<Ledger>,
}

impl PoolKeeper {
    /// Starts maintaining the pools. The returned future resolves once every pool has been checked.
    pub fn start(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        start_keeping_reserves(&self.cx.tasks, self.cx.store.clone(), self.cx.pools.clone(), self.cx.name.clone());
        let first_checks: Vec<_> = self.cx.pools.all().into_iter().map(|pool| self.look_after(pool)).collect();
        async { drop(join_all(first_checks).await) }
    }

    /// Applies a changed config, and starts maintaining the pools that are new in it.
    pub async fn configure(self: &Arc<Self>, configs: Vec<PoolConfig>) -> Result<()> {
        let pools = self.cx.pools.clone();
        for pool in blocking::<_, NodeError>(move || Ok(pools.configure(&configs))).await? {
            restore_reserves(self.cx.store.cache(), &pool, &self.cx.name);
            drop(self.look_after(pool));
        }
        Ok(())
    }

    /// Checks, grows and trims the pool for as long as it is in the config. The returned channel fires after the first
    /// status check.
    fn look_after(self: &Arc<Self>, pool: Arc<NamedPool>) -> oneshot::Receiver<()> {
        let (checked, first_check) = oneshot::channel();
        let keeper = self.clone();
        self.cx.tasks.background(async move {
            let upkeep = async { tokio::join!(pool.maintain(), keep_trimmed(&keeper.cx, &keeper.ledger, &pool)) };
            tokio::join!(keep_checking(&pool, checked), pool.dropped.run_until_cancelled(upkeep));
            keeper.cx.damage.set(&Place::Pool(&pool).to_string(), Vec::new());
        });
        first_check
    }
}

/// Checks the pool's status until the pool is dropped. A check that fails logs and reports that by itself.
async fn keep_checking(pool: &NamedPool, checked: oneshot::Sender<()>) {
    let mut config = pool.config();
    let _ = add_disks_and_refresh(pool).await;
    let _ = checked.send(());
    while pool
        .dropped
        .run_until_cancelled(select(pin!(pool.schedule.until_due()), pin!(config.changed())))
        .await
        .is_some()
    {
        let _ = add_disks_and_refresh(pool).await;
    }
}
