//! The work queue as reconcilers use it: a failure is logged, and tried again with backoff.

use std::{fmt::Display, hash::Hash};

use crate::{
    model::{failure::Failure, id::VolumeId},
    work::{
        queue::{Queue, Requeue},
        tasks::Tasks,
    },
};

/// Runs `reconcile` for up to `width` keys at once. It returns `()` when it is done, or else says how to requeue.
pub fn reconcile_queue<K, F, T, E>(tasks: &Tasks, width: usize, reconcile: impl Fn(K) -> F + Send + 'static) -> Queue<K>
where
    K: Clone + Eq + Hash + Display + Send + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
    T: Into<Requeue>,
    E: Failure,
{
    Queue::start(tasks, width, move |key: K| {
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
