//! System calls on a mount that may never answer. A dead NFS server ties up only a few threads, however often it is
//! asked.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::Semaphore;

use crate::{
    host::{error::HostError, mount_table::Mount},
    node::error::Result,
    work::{
        locks::Locks,
        tasks::{blocking, locked},
    },
};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const CALLS_PER_SERVER: usize = 4;

#[derive(Default)]
pub(super) struct Probes {
    filesystems: Locks,
    servers: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Probes {
    /// Runs `call`, and fails with `HostError::Timeout` if there is no answer. `call` may then still run, so it must be
    /// harmless when late.
    pub async fn run<T: Send + 'static>(
        &self,
        mount: Mount,
        call: impl FnOnce(&Mount) -> Result<T, HostError> + Send + 'static,
    ) -> Result<T> {
        let what = format!("a call to {}", mount.source.display());
        let server = mount.is_nfs().then(|| {
            locked(&self.servers)
                .entry(mount.server())
                .or_insert_with(|| Semaphore::new(CALLS_PER_SERVER).into())
                .clone()
        });
        let answer = async {
            let turn = self.filesystems.acquire(&mount.device).await?;
            let permit = match server {
                Some(server) => server.acquire_owned().await.ok(),
                None => None,
            };
            let call = move || {
                let _held = (turn, permit);
                call(&mount)
            };
            Ok(blocking(call).await?)
        };
        tokio::time::timeout(CALL_TIMEOUT, answer)
            .await
            .map_err(|_| HostError::Timeout { what, limit: CALL_TIMEOUT })?
    }
}
