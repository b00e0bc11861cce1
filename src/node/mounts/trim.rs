//! Gives the space of deleted files back to thin and file pools.

use std::{sync::Arc, time::Duration};

use super::actual::Actual;
use crate::{
    host::filesystem,
    model::{error::Result, record::Record},
    node::Node,
};

/// An agent that is restarted more often than the interval must still trim.
const LATEST_FIRST_TRIM: Duration = Duration::from_hours(1);

impl Node {
    pub(in crate::node) fn start_trimming(self: &Arc<Self>) {
        for pool in self.pools.all() {
            let Some(interval) = pool.trim_interval else { continue };
            let (node, pool) = (self.clone(), pool.clone());
            self.tasks.background(async move {
                tokio::time::sleep(interval.min(LATEST_FIRST_TRIM)).await;
                loop {
                    let mounted = |record: &Record| !node.ledger.of(&record.id().to_string()).is_empty();
                    for record in node
                        .store
                        .cache()
                        .select(|record| record.pool() == Some(&pool.name) && record.is_managed() && mounted(record))
                    {
                        if let Err(error) = node.trim(record.id().to_string()).await {
                            tracing::warn!(volume = %record.id(), "not trimmed: {error}");
                        }
                    }
                    tokio::time::sleep(interval).await;
                }
            });
        }
    }

    async fn trim(self: &Arc<Self>, volume: String) -> Result<()> {
        self.exclusively(volume.clone(), |node| async move {
            let point = node.on_host(move |node| {
                Ok(Actual::read(&volume, &node.ledger)?.writable().map(|mount| mount.point.clone()))
            });
            match point.await? {
                Some(point) => filesystem::trim(&point).await,
                None => Ok(()),
            }
        })
        .await
    }
}
