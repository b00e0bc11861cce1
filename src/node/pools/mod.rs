//! This node's pools, as its config has them now, and the accounting of their room. Runs on every node.
//!
//! Room is given out only under an `Admission`, so no two volumes are promised the same space. A change of config never
//! touches the storage of a pool that it leaves out.

pub mod accounts;
pub mod admission;
pub mod keeper;
pub mod pool;
mod reserves;
mod schedule;
mod shared_space;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

use self::{
    admission::add_disks_and_refresh,
    pool::{NamedPool, promised_extents},
    shared_space::{SharedSpace, SpaceId},
};
use super::error::Result;
use crate::{
    host::udev::Udev,
    model::{config::PoolConfig, node::PoolReport, record::Record},
    storage::{PoolSite, error::StorageError},
    work::tasks::locked,
};

pub struct Pools {
    open: Mutex<Vec<Arc<NamedPool>>>,
    spaces: Mutex<HashMap<SpaceId, Arc<SharedSpace<NamedPool>>>>,
    reports: watch::Sender<Vec<PoolReport>>,
    pub(super) site: PoolSite,
}

impl Pools {
    /// Opens the configured pools. `in_pod` says that the host's programs are in another mount namespace. Blocks.
    pub fn open(configs: &[PoolConfig], installation: &str, in_pod: bool) -> Self {
        let pools = Self {
            open: Mutex::default(),
            spaces: Mutex::default(),
            reports: watch::Sender::default(),
            site: PoolSite::detect(installation, in_pod),
        };
        pools.configure(configs);
        pools
    }

    /// Applies a config, and returns the pools that are new. Blocks.
    pub(super) fn configure(&self, configs: &[PoolConfig]) -> Vec<Arc<NamedPool>> {
        if !configs.is_empty()
            && let Some(Err(error)) = Udev::of_host(self.site.in_pod).map(|udev| udev.install())
        {
            tracing::error!("the host's udev will act on what tenants write to block volumes: {error}");
        }
        let (mut old, mut new, mut all) = (self.all(), Vec::new(), Vec::new());
        for config in configs {
            all.push(if let Some(index) = old.iter().position(|pool| pool.reconfigure(config)) {
                old.swap_remove(index)
            } else {
                let pool = self.open_pool(config);
                new.push(pool.clone());
                pool
            });
        }
        for pool in old {
            pool.dropped.cancel();
        }
        self.reports.send_modify(|reports| {
            reports.retain(|report| !new.iter().any(|pool| pool.name == report.name));
            *reports = configs.iter().zip(&all).map(|(config, pool)| report_for(config, pool, reports)).collect();
        });
        *locked(&self.open) = all;
        new
    }

    /// Checks every pool, and fails on the first that cannot be read.
    pub async fn check(&self) -> Result<()> {
        for pool in self.all() {
            add_disks_and_refresh(&pool).await?;
        }
        Ok(())
    }

    pub(super) fn all(&self) -> Vec<Arc<NamedPool>> {
        locked(&self.open).clone()
    }

    pub(super) fn reports(&self) -> watch::Receiver<Vec<PoolReport>> {
        self.reports.subscribe()
    }

    /// The pool that a record's storage is in, or else the one that the record asks for.
    pub(super) fn of(&self, record: &Record) -> Result<Arc<NamedPool>, StorageError> {
        let name = record.pool();
        let is_wanted = |config: &PoolConfig| {
            name.map_or(config.default, |name| config.name == name || config.alias().as_deref() == Some(name))
        };
        self.all().into_iter().find(|pool| is_wanted(&pool.config().borrow())).ok_or_else(|| {
            StorageError::PoolUnusable {
                pool: name.unwrap_or("(default)").into(),
                problem: format!("it is not in the config of node {}", record.placement.node),
            }
        })
    }

    fn open_pool(&self, config: &PoolConfig) -> Arc<NamedPool> {
        let id = SpaceId::of(&config.backing);
        let space = locked(&self.spaces).entry(id).or_insert_with_key(SharedSpace::new).clone();
        let shared = space.clone();
        let storage = self.site.pool(config, move || promised_extents(&shared));
        if let Err(error) = storage.prepare() {
            tracing::warn!("{error}");
        }
        NamedPool::new(config.clone(), storage, space, self.reports.clone())
    }
}

fn report_for(config: &PoolConfig, pool: &NamedPool, earlier: &[PoolReport]) -> PoolReport {
    let unseen = PoolReport { problem: Some("it has not answered yet".into()), ..PoolReport::default() };
    PoolReport {
        name: config.name.clone(),
        default: config.default,
        alias: config.alias(),
        tracks_changes: pool.storage.tracks_changes(),
        takes_legs: pool.storage.takes_legs(),
        ..earlier.iter().find(|report| report.name == config.name).cloned().unwrap_or(unseen)
    }
}
