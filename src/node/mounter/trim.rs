//! Gives the space of deleted files back to thin and file pools, with `fstrim` on each mounted volume in turn.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{ledger::Ledger, volume_mounts::with_mounts};
use crate::{
    model::{mount_key::MountKey, record::Record},
    node::{context::NodeContext, error::Result, pools::pool::NamedPool},
    storage::filesystem,
};

/// The first trim comes this soon, since an agent that is restarted more often than the interval must still trim.
const MAX_FIRST_TRIM_DELAY: Duration = Duration::from_hours(1);

/// Trims the pool's mounted volumes at the configured interval. Never returns.
pub async fn keep_trimmed(cx: &NodeContext, ledger: &Arc<Ledger>, pool: &NamedPool) {
    let (mut config, mut longest) = (pool.config(), MAX_FIRST_TRIM_DELAY);
    loop {
        let interval = config.borrow_and_update().trim_interval;
        let pause = interval.map_or(Duration::MAX, |interval| interval.min(longest));
        if timeout(pause, config.changed()).await.is_ok() {
            continue;
        }
        let is_mounted = |record: &Record| !ledger.of(&record.id().into()).is_empty();
        let is_due = |record: &Record| record.pool() == Some(&pool.name) && record.is_managed() && is_mounted(record);
        for record in cx.store.cache().select(is_due) {
            if let Err(error) = cx.exclusively(record.id().to_string(), trim(ledger.clone(), record.id().into())).await
            {
                tracing::warn!(volume = %record.id(), "not trimmed: {error}");
            }
        }
        longest = Duration::MAX;
    }
}

async fn trim(ledger: Arc<Ledger>, volume: MountKey) -> Result<()> {
    match with_mounts(&ledger, &volume, |mounts| Ok(mounts.writable().map(|mount| mount.point.clone()))).await? {
        Some(point) => Ok(filesystem::trim(&point).await?),
        None => Ok(()),
    }
}
