//! Applies a change to the config file without a restart.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::setup::read_config;
use crate::{model::config::PoolConfig, node::Node, work::Tasks};

/// The file is read again, and not watched, since kubelet replaces a link above it.
const INTERVAL: Duration = Duration::from_secs(2);

/// A file that has a mistake is logged, and the pools stay as they were.
pub fn follow(tasks: &Tasks, file: Option<PathBuf>, first: Vec<PoolConfig>, node: Arc<Node>) {
    let Some(file) = file else { return };
    tasks.background(async move {
        let (mut settled, mut last) = (Ok(first.clone()), Ok(first));
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (file, name) = (file.clone(), node.name().to_owned());
            let read =
                tokio::task::spawn_blocking(move || read_config(&file, &name).map_err(|error| format!("{error:#}")));
            let Ok(now) = read.await else { continue };
            // Read once, it may be only half written.
            if std::mem::replace(&mut last, now) != last || last == settled {
                continue;
            }
            settled.clone_from(&last);
            let applied = match settled.clone() {
                Ok(configs) => node.configure(configs).await.map_err(|error| error.to_string()),
                Err(problem) => Err(problem),
            };
            match applied {
                Ok(()) => tracing::info!("the new config applies"),
                Err(problem) => tracing::error!("the pools stay as they were: {problem}"),
            }
        }
    });
}
