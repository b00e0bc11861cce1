//! Records as files in a directory, for `standalone`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use tokio::sync::watch;

use crate::{
    host::{
        document::{self, Document},
        error::HostError,
    },
    kube::error::{ApiError, Result},
    model::{
        agent_request::AgentRequest,
        cluster::ClusterId,
        id::{RecordKey, VolumeId, random_token},
        node::{NodeReport, Topology, node_topology},
        record::{Record, Revision},
    },
    store::{Selection, Store, cache::Cache, nodes::Nodes},
    work::tasks::blocking,
};

impl Document for Record {
    const VERSION: u32 = 1;
}

/// The process has the directory to itself, so the cache is the live state.
pub struct FileStore {
    directory: PathBuf,
    cache: Arc<Cache>,
    nodes: Nodes,
    /// Never sent to: standalone has no agent requests.
    requests: watch::Sender<Option<AgentRequest>>,
    writing: Arc<tokio::sync::Mutex<()>>,
}

impl FileStore {
    /// Reads the records. Each is taken to be `node`'s, so that a new host name loses nothing.
    pub fn open(directory: &Path, node: &str) -> Result<Self, HostError> {
        let cache = Cache::default();
        for path in document::open_directory(directory)? {
            if let Some(mut record) = document::read::<Record>(&path)? {
                record.placement.node = node.into();
                cache.set(&record.key().clone(), Some(record));
            }
        }
        Ok(Self {
            directory: directory.into(),
            cache: Arc::new(cache),
            nodes: Nodes::default(),
            requests: watch::Sender::default(),
            writing: Arc::default(),
        })
    }

    /// Replaces the record at `key` with `next`, if it is still at the `expected` revision.
    async fn swap(&self, key: &RecordKey, expected: Option<&Revision>, next: Option<Record>) -> Result<()> {
        let writing = self.writing.clone().lock_owned().await;
        if self.cache.get(key).as_ref().map(|record| &record.revision) != expected {
            return Err(ApiError::Conflict(format!("record {key}")));
        }
        let (path, cache, key) = (self.directory.join(format!("{key}.json")), self.cache.clone(), key.clone());
        // The closure holds the lock and updates the cache, so file and cache agree even if the caller is cancelled.
        let written = blocking::<_, HostError>(move || {
            let _writing = writing;
            match &next {
                Some(record) => document::write(&path, record)?,
                None => document::remove::<Record>(&path)?,
            }
            cache.set(&key, next);
            Ok(())
        });
        written.await.map_err(|error| ApiError::Failed { action: "store the record".into(), cause: error.into() })
    }

    async fn put(&self, expected: Option<&Revision>, mut record: Record) -> Result<Record> {
        record.revision.version = random_token();
        self.swap(record.key(), expected, Some(record.clone())).await?;
        Ok(record)
    }
}

#[async_trait]
impl Store for FileStore {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>> {
        Ok(self.cache.get(key).map(Arc::unwrap_or_clone))
    }

    async fn list(&self, selection: Selection<'_>) -> Result<Vec<Record>> {
        Ok(self.cache.select(|record| selection.includes(record)).into_iter().map(Arc::unwrap_or_clone).collect())
    }

    async fn insert(&self, record: Record) -> Result<Record> {
        self.put(None, Record { revision: Revision::default(), ..record }).await
    }

    async fn update(&self, record: &Record) -> Result<Record> {
        self.put(Some(&record.revision), record.clone()).await
    }

    async fn remove(&self, record: &Record) -> Result<()> {
        self.swap(record.key(), Some(&record.revision), None).await
    }

    fn cache(&self) -> &Cache {
        &self.cache
    }

    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn requests(&self) -> watch::Receiver<Option<AgentRequest>> {
        self.requests.subscribe()
    }

    async fn volumes_in_use(&self) -> Result<HashSet<VolumeId>> {
        Ok(HashSet::new())
    }

    async fn cluster(&self) -> Result<Option<ClusterId>> {
        Ok(None)
    }

    async fn take_report_loss(&self, _node: &str) -> Result<bool> {
        Ok(false)
    }

    async fn topology_of(&self, node: &str) -> Result<Topology> {
        Ok(node_topology(node))
    }

    async fn report_of(&self, node: &str) -> Result<Option<NodeReport>> {
        Ok(self.nodes.report(node).map(Arc::unwrap_or_clone))
    }

    async fn publish(&self, node: &str, report: &NodeReport) -> Result<()> {
        self.nodes.set_report(node, Some(report.clone()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::desired::State;

    #[tokio::test]
    async fn a_write_decided_on_an_old_revision_does_not_land() {
        let directory = tempfile::tempdir().unwrap();
        let store = FileStore::open(directory.path(), "node-1").unwrap();
        let first = store.insert(Record::example()).await.unwrap();
        store.update(&first.with(|record| record.desired.state = State::Kept)).await.unwrap();

        let doomed = first.with(|record| record.desired.state = State::Doomed);
        assert!(matches!(store.update(&doomed).await, Err(ApiError::Conflict(_))));
        assert!(matches!(store.remove(&doomed).await, Err(ApiError::Conflict(_))));
        assert!(matches!(store.insert(doomed).await, Err(ApiError::Conflict(_))));

        let reopened = FileStore::open(directory.path(), "node-1").unwrap();
        assert_eq!(reopened.find(first.id()).await.unwrap().unwrap().desired.state, State::Kept);
    }
}
