//! Applies a change to the config file without a restart.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::mpsc;

use super::config_file::read_config;
use crate::{
    backup::target::Targets, model::config::parse::Config, node::pools::keeper::PoolKeeper, work::tasks::Tasks,
};

/// The file is polled, and not watched, since kubelet updates a ConfigMap by replacing a link above the file.
const INTERVAL: Duration = Duration::from_secs(2);

/// Starts applying changes of the file to the backup targets, and to the pools if there is a `keeper`. A file that has a
/// mistake is logged, and changes nothing.
pub fn follow(
    tasks: &Tasks,
    file: Option<PathBuf>,
    first: Config,
    targets: Arc<Targets>,
    keeper: Option<Arc<PoolKeeper>>,
) {
    let Some(file) = file else { return };
    let (sender, mut changes) = mpsc::channel(1);
    let name = keeper.as_ref().map(|keeper| keeper.cx.name.clone()).unwrap_or_default();
    // A thread of its own: on tokio's blocking pool, each read would wake another thread, and none would ever end.
    std::thread::spawn(move || {
        let (mut settled, mut last) = (Ok(first.clone()), Ok(first));
        while !sender.is_closed() {
            std::thread::sleep(INTERVAL);
            let now = read_config(&file, &name).map_err(|error| format!("{error:#}"));
            // A change counts once two reads agree, since one read may see the file half written.
            if std::mem::replace(&mut last, now) == last && last != settled {
                settled.clone_from(&last);
                drop(sender.blocking_send(last.clone()));
            }
        }
    });
    tasks.background(async move {
        while let Some(read) = changes.recv().await {
            let applied = async {
                let Config { pools, backup_targets } = read?;
                targets.configure(backup_targets);
                let Some(keeper) = &keeper else { return Ok(()) };
                keeper.configure(pools).await.map_err(|error| error.to_string())
            };
            match applied.await {
                Ok(()) => tracing::info!("the new config applies"),
                Err(problem) => tracing::error!("the pools stay as they were: {problem}"),
            }
        }
    });
}
