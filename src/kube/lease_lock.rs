//! A short lock among the controller's replicas, whose sidecars each elect a leader of their own.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::time::{Instant, sleep};

use super::{
    api::{call, delete_exactly, unless_gone},
    error::{ApiError, Result},
};
use crate::work::clock;

/// A Lease this old has lost its holder, whose few calls would each have timed out by now.
const ABANDONED_SECONDS: u64 = 45;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Held for as long as its Lease exists. Dropping it deletes that in the background.
pub struct LeaseLock(Option<(Api<Lease>, Box<Lease>)>);

impl LeaseLock {
    /// Fails with `Conflict` if the lock stays taken.
    pub async fn acquire(client: &Client, namespace: &str, name: &str) -> Result<Self> {
        let (api, deadline) = (Api::<Lease>::namespaced(client.clone(), namespace), Instant::now() + ACQUIRE_TIMEOUT);
        let mut wanted = Lease::default();
        wanted.metadata.name = Some(name.into());
        loop {
            match call("take lock", name, api.create(&PostParams::default(), &wanted)).await {
                Err(ApiError::Conflict(_)) if Instant::now() < deadline => sleep(RETRY_DELAY).await,
                created => return Ok(Self(Some((api, created?.into())))),
            }
            let held = call("read lock", name, unless_gone(api.get(name))).await?;
            let age = |lease: &Lease| Some(lease.creation_timestamp()?.0.as_second().abs_diff(clock::now()));
            if let Some(abandoned) = held.filter(|held| age(held) > Some(ABANDONED_SECONDS)) {
                delete_exactly("lock", &api, &abandoned, None).await?;
            }
        }
    }
}

impl Drop for LeaseLock {
    fn drop(&mut self) {
        let (Some((api, lease)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) else { return };
        runtime.spawn(async move {
            if let Err(error) = delete_exactly("lock", &api, &*lease, None).await {
                tracing::warn!("it expires in {ABANDONED_SECONDS}s: {error}");
            }
        });
    }
}
