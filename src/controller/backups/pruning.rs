//! Prunes the repositories in which this cluster has forgotten or abandoned a backup. restic's lock keeps replicas apart.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{
    backup::{
        bucket::Patience,
        catalog,
        error::BackupError,
        target::{Session, Target},
    },
    controller::{error::Result, provision::backups::Backups},
    model::{backup::id::RepositoryName, failure::Failure, record::Record},
    work::{
        stop::Stop,
        tasks::{Tasks, blocking, locked},
    },
};

/// How often the buckets are asked for prunes that other processes have left.
const POLL_INTERVAL: Duration = Duration::from_mins(30);
/// A sweep costs a request for each repository, and rarely finds anything.
const SWEEP_INTERVAL: Duration = Duration::from_hours(24);
const RETRY_DELAY: Duration = Duration::from_mins(1);
/// A prune keeps backups and restores out, so a repository then rests for this many times as long.
const REST_FACTOR: u32 = 100;
const LONGEST_REST: Duration = Duration::from_hours(24);

struct Pruner {
    backups: Arc<Backups>,
    tasks: Tasks,
    /// When each repository of each target may next be pruned.
    resting: HashMap<(String, RepositoryName), Instant>,
    /// When each target was last swept.
    swept: HashMap<String, Instant>,
    wake_at: Instant,
}

pub fn start(tasks: &Tasks, backups: Arc<Backups>) {
    let mut pruner = Pruner {
        backups,
        tasks: tasks.clone(),
        resting: HashMap::new(),
        swept: HashMap::new(),
        wake_at: Instant::now(),
    };
    // A service, so that a prune which is stopped at shutdown still releases its lock.
    tasks.service(async move {
        while pruner.tasks.until_stopping(pruner.until_due()).await.is_some() {
            pruner.round().await;
        }
    });
}

impl Pruner {
    async fn until_due(&self) {
        tokio::select! {
            () = sleep_until(self.wake_at) => {}
            () = self.backups.forgotten.notified() => {}
        }
    }

    async fn round(&mut self) {
        self.wake_at = Instant::now() + POLL_INTERVAL;
        // A repository with no backup has nobody to rest for, and its owner expects the data to go.
        let emptied = std::mem::take(&mut *locked(&self.backups.emptied));
        self.resting.retain(|(_, name), until| *until > Instant::now() && !emptied.contains(name));
        for target in self.backups.targets.all().into_iter().filter(|target| !target.config.read_only) {
            if let Err(error) = self.prune_target(target).await {
                tracing::warn!("cannot prune: {error}");
                self.wake_by(Instant::now() + RETRY_DELAY);
            }
        }
    }

    async fn prune_target(&mut self, target: Arc<Target>) -> Result<()> {
        let (tasks, cluster) = (self.tasks.clone(), self.backups.cluster().await?);
        let (session, due) = blocking::<_, BackupError>(move || {
            let session = target.open(Patience::until(Stop::when(move || tasks.is_stopping())))?;
            catalog::prunes_due(&session, Some(&cluster)).map(|due| (session, due))
        })
        .await?;
        for name in due {
            let key = (session.bucket.target().to_owned(), name.clone());
            // A prune would take away what an unfinished upload has sent, and make a restore wait.
            let is_at_work = |record: &Record| {
                let is_restoring =
                    !record.is_usable() && record.restored_from().is_some_and(|backup| backup.repository == name);
                is_restoring || !record.is_uploaded() && record.upload().is_some_and(|upload| upload.repository == name)
            };
            if let Some(until) = self.resting.get(&key) {
                self.wake_by(*until);
            } else if self.backups.store.cache().select(|record| !record.is_doomed() && is_at_work(record)).is_empty() {
                let rest = self.prune(session.clone(), name).await;
                self.resting.insert(key, Instant::now() + rest);
            } else {
                self.wake_by(Instant::now() + RETRY_DELAY);
            }
        }
        self.sweep_if_due(session).await
    }

    async fn sweep_if_due(&mut self, session: Session) -> Result<()> {
        let target = session.bucket.target().to_owned();
        if self.swept.get(&target).is_none_or(|swept| swept.elapsed() > SWEEP_INTERVAL) {
            blocking(move || catalog::sweep(&session)).await?;
            self.swept.insert(target, Instant::now());
        }
        Ok(())
    }

    /// Returns how long the repository is to rest.
    async fn prune(&mut self, session: Session, name: RepositoryName) -> Duration {
        let (started, repository) = (Instant::now(), name.to_string());
        match blocking(move || catalog::prune(&session, &name)).await {
            Ok(freed) => {
                tracing::info!(repository, freed = freed.0, "pruned");
                LONGEST_REST.min(started.elapsed() * REST_FACTOR)
            }
            Err(error) => {
                tracing::warn!(repository, "cannot prune: {error}");
                if error.is_transient() {
                    self.wake_by(Instant::now() + RETRY_DELAY);
                }
                if error.is_transient() { Duration::ZERO } else { POLL_INTERVAL }
            }
        }
    }

    fn wake_by(&mut self, time: Instant) {
        self.wake_at = self.wake_at.min(time);
    }
}
