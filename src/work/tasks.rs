//! Work that outlives its caller, and a shutdown that waits for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::task::JoinError;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
    crashed: CancellationToken,
}

impl Tasks {
    /// Runs `work` to its end even if the caller is cancelled, as an RPC is when its deadline passes.
    pub async fn finish<T, E>(&self, work: impl Future<Output = Result<T, E>> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<JoinError> + Send + 'static,
    {
        self.tracker.spawn(work).await?
    }

    /// Starts a loop that is safe to drop at any point, and drops it at shutdown.
    pub fn background(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.service(async move {
            stopping.run_until_cancelled(work).await;
        });
    }

    /// Starts a loop that ends by itself once `stopping` resolves.
    pub fn service(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (task, crashed) = (self.tracker.spawn(work), self.crashed.clone());
        tokio::spawn(async move {
            if task.await.is_err() {
                crashed.cancel();
            }
        });
    }

    /// For loops that running work depends on, and that must therefore last as long as the process.
    pub fn beyond_shutdown(&self) -> Self {
        Self { crashed: self.crashed.clone(), ..Self::default() }
    }

    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Runs `work`, or returns `None` if shutdown comes first.
    pub async fn until_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(work).await
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Resolves if a loop panics. The process must then exit, or it would look healthy and do nothing.
    pub async fn crashed(&self) {
        self.crashed.cancelled().await;
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs system calls off the runtime's threads. A panic in `work` becomes an error.
pub async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<JoinError> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await?
}

/// Locks a mutex, ignoring poison: Cistern's mutexes guard maps that are consistent after every statement.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like `blocking`, for work that borrows from shared state.
pub async fn blocking_with<S, T, E>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    S: Send + Sync + 'static,
    T: Send + 'static,
    E: From<JoinError> + Send + 'static,
{
    let shared = shared.clone();
    blocking(move || work(&shared)).await
}
