//! The cluster that this node serves, which goes into the label of all its storage.

use std::{path::PathBuf, sync::Mutex};

use super::error::Result;
use crate::{
    host::{
        document::{self, Document},
        error::HostError,
    },
    model::{
        cluster::{ClusterId, Membership},
        id::random_token,
    },
    store::Store,
    work::{
        clock,
        tasks::{blocking, locked},
    },
};

const STANDALONE_PREFIX: &str = "standalone-";

impl Document for Membership {
    const VERSION: u32 = 1;
}

pub struct MembershipFile {
    path: PathBuf,
    /// The cluster's UID, once this process has confirmed it. The file may be from before etcd was lost.
    cluster: Mutex<Option<String>>,
    refreshing: tokio::sync::Mutex<()>,
}

impl MembershipFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, cluster: Mutex::default(), refreshing: tokio::sync::Mutex::default() }
    }

    pub fn cluster(&self) -> Option<String> {
        locked(&self.cluster).clone()
    }

    /// Reads the cluster's identity live, and notes a change of cluster in the state directory.
    pub async fn refresh(&self, store: &dyn Store) -> Result<Membership> {
        let _turn = self.refreshing.lock().await;
        let (found, path) = (store.cluster().await?, self.path.clone());
        let membership = blocking::<_, HostError>(move || {
            let before = match document::read::<Membership>(&path) {
                // Forgetting earlier clusters only makes storage look foreign, and so harder to delete.
                Err(error @ (HostError::Unreadable { .. } | HostError::Newer { .. })) => {
                    tracing::warn!("writing it anew: {error}");
                    None
                }
                before => before?,
            };
            let own = before.as_ref().map(|before| &before.current).filter(|id| id.uid.starts_with(STANDALONE_PREFIX));
            let current = found.or(own.cloned()).unwrap_or_else(|| ClusterId {
                uid: format!("{STANDALONE_PREFIX}{}", random_token()),
                created_at: clock::now(),
            });
            let membership = Membership::join(before.clone(), current, clock::now());
            if before.as_ref() != Some(&membership) {
                document::write(&path, &membership)?;
            }
            Ok(membership)
        });
        let membership = membership.await?;
        *locked(&self.cluster) = Some(membership.current.uid.clone());
        Ok(membership)
    }

    /// Reads the cluster's identity unless it is known. A failure is only logged: storage that names no cluster is the
    /// hardest to delete, and a sweep labels it later.
    pub async fn learn(&self, store: &dyn Store) {
        if self.cluster().is_none()
            && let Err(error) = self.refresh(store).await
        {
            tracing::warn!("new storage will name no cluster: {error}");
        }
    }
}
