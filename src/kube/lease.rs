//! The lease that keeps two replicas, perhaps of two versions, from undoing each other's writes. It fences nothing:
//! work under it must be harmless when an earlier leader has not quite stopped.

use std::time::Duration;

use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::{sync::watch, time::timeout};

use crate::work::tasks::Tasks;

const LEASE: &str = "cistern-controller";
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Leadership(watch::Receiver<bool>);

impl Leadership {
    pub fn contend(tasks: &Tasks, client: Client, namespace: String) -> Self {
        let (sender, receiver) = watch::channel(false);
        let shutdown = tasks.clone();
        tasks.service(async move {
            let join = async {
                loop {
                    match LeaseManagerBuilder::new(client.clone(), LEASE).with_namespace(&namespace).build().await {
                        Ok(manager) => return manager.watch().await,
                        Err(error) => tracing::warn!("cannot use lease {LEASE}: {error}"),
                    }
                    tokio::time::sleep(PATIENCE).await;
                }
            };
            let Some((mut held, manager)) = shutdown.until_stopping(join).await else { return };
            while let Some(Ok(())) = shutdown.until_stopping(held.changed()).await {
                let leads = *held.borrow_and_update();
                tracing::info!(leads, "lease {LEASE} changed hands");
                sender.send_replace(leads);
            }
            sender.send_replace(false);
            // That gives the lease up, so that the next leader need not wait for it to run out.
            drop(held);
            drop(timeout(PATIENCE, manager).await);
        });
        Self(receiver)
    }

    pub fn is_held(&self) -> bool {
        *self.0.borrow()
    }

    /// Resolves when the lease is gained or lost.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
