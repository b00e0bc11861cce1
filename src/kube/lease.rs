//! The lease that keeps two controller replicas, perhaps of two versions, from undoing each other's writes. The lease
//! fences nothing: work under it must be harmless when an earlier leader has not quite stopped.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::{sync::watch, time::timeout};

use crate::work::tasks::Tasks;

const LEASE: &str = "cistern-controller";
const RETRY_DELAY: Duration = Duration::from_secs(5);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Leadership(watch::Receiver<bool>);

impl Leadership {
    /// A process that starts again under the same `identity` goes on at once, and need not wait for its lease to expire.
    pub fn contend(tasks: &Tasks, client: Client, namespace: String, identity: String) -> Self {
        let (sender, receiver) = watch::channel(false);
        let shutdown = tasks.clone();
        tasks.service(async move {
            let build = || {
                LeaseManagerBuilder::new(client.clone(), LEASE)
                    .with_namespace(&namespace)
                    .with_identity(&identity)
                    .build()
            };
            let joined = build
                .retry(ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times())
                .sleep(tokio::time::sleep)
                .notify(|error, _| tracing::warn!("cannot use lease {LEASE}: {error}"));
            let Some(Ok(manager)) = shutdown.until_stopping(joined).await else { return };
            let (mut held, manager) = manager.watch().await;
            while let Some(Ok(())) = shutdown.until_stopping(held.changed()).await {
                let leads = *held.borrow_and_update();
                tracing::info!(leads, "lease {LEASE} changed hands");
                sender.send_replace(leads);
            }
            sender.send_replace(false);
            // Dropping the receiver releases the lease, so that the next leader need not wait for it to expire.
            drop(held);
            drop(timeout(RELEASE_TIMEOUT, manager).await);
        });
        Self(receiver)
    }

    pub fn is_held(&self) -> bool {
        *self.0.borrow()
    }

    /// Resolves once the lease is not held.
    pub async fn lost(mut self) {
        drop(self.0.wait_for(|is_held| !is_held).await);
    }

    /// Resolves when the lease is gained or lost.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
