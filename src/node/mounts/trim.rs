//! Gives the space of deleted files back to thin and file pools.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::actual::Actual;
use crate::{
    model::record::Record,
    node::{Node, error::Result, pool::NamedPool},
    storage::filesystem,
};

/// An agent that is restarted more often than the interval must still trim.
const LATEST_FIRST_TRIM: Duration = Duration::from_hours(1);

impl Node {
    pub(in crate::node) async fn keep_trimmed(self: &Arc<Self>, pool: &NamedPool) {
        let (mut config, mut longest) = (pool.config(), LATEST_FIRST_TRIM);
        loop {
            let interval = config.borrow_and_update().trim_interval;
            let pause = interval.map_or(Duration::MAX, |interval| interval.min(longest));
            if timeout(pause, config.changed()).await.is_ok() {
                continue;
            }
            let mounted = |record: &Record| !self.ledger.of(&record.id().to_string()).is_empty();
            let is_due = |record: &Record| record.pool() == Some(&pool.name) && record.is_managed() && mounted(record);
            for record in self.store.cache().select(is_due) {
                if let Err(error) = self.trim(record.id().to_string()).await {
                    tracing::warn!(volume = %record.id(), "not trimmed: {error}");
                }
            }
            longest = Duration::MAX;
        }
    }

    async fn trim(self: &Arc<Self>, volume: String) -> Result<()> {
        self.exclusively(volume.clone(), |node| async move {
            let point = node.on_host(move |node| {
                Ok(Actual::read(&volume, &node.ledger)?.writable().map(|mount| mount.point.clone()))
            });
            match point.await? {
                Some(point) => Ok(filesystem::trim(&point).await?),
                None => Ok(()),
            }
        })
        .await
    }
}
