//! The work queue as reconcilers use it: a failure is logged, and tried again with backoff.

use std::{fmt::Display, hash::Hash};

use crate::{
    model::{failure::Failure, id::VolumeId},
    work::{
        queue::{Queue, Requeue},
        tasks::Tasks,
    },
};

/// Starts a queue that runs `reconcile` for up to `concurrency` keys at once. `reconcile` returns `()` when it is done,
/// or a `Requeue`. A conflict is retried without being logged.
pub fn reconcile_queue<K, F, T, E>(
    tasks: &Tasks,
    concurrency: usize,
    reconcile: impl Fn(K) -> F + Send + 'static,
) -> Queue<K>
where
    K: Clone + Eq + Hash + Display + Send + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
    T: Into<Requeue>,
    E: Failure,
{
    Queue::start(tasks, concurrency, move |key: K| {
        let outcome = reconcile(key.clone());
        async move { outcome.await.map_or_else(|error| retry(&key.to_string(), &error), Into::into) }
    })
}

fn retry(key: &str, error: &impl Failure) -> Requeue {
    match VolumeId::parse(key) {
        _ if error.is_conflict() => {}
        Some(volume) => tracing::warn!(%volume, "will try again: {error}"),
        None => tracing::warn!(%key, "will try again: {error}"),
    }
    Requeue::WithBackoff
}
