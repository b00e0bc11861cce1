//! Records as files in a directory, for `standalone`.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use tokio::sync::watch;

use crate::{
    host::{
        document::{self, Document},
        error::{HostError, is_full},
    },
    kube::error::{ApiError, Result},
    model::{
        agent_request::AgentRequest,
        cluster::ClusterId,
        damage::UnreadableRecord,
        id::{RecordKey, VolumeId, random_token},
        node::{NodeReport, Topology, node_topology},
        record::{
            Record, Revision,
            stored::{NEWEST_VERSION, version_of},
        },
    },
    store::{Selection, Store, Survey, cache::Cache, nodes::Nodes},
    work::tasks::{blocking, blocking_with},
};

impl Document for Record {
    const VERSION: u32 = NEWEST_VERSION;

    fn version(&self) -> u32 {
        version_of(self)
    }

    fn inner_version(body: &serde_json::Value) -> Option<u32> {
        body["spec"]["formatVersion"].as_u64()?.try_into().ok()
    }
}

/// A file beside the directory, through which a record can still be changed on a full disk.
const SPARE: &str = "spare-record";

/// The process has the directory to itself, so the cache is the live state.
pub struct FileStore {
    directory: PathBuf,
    node: String,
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
            if let Some(key) = path.file_stem().and_then(|name| RecordKey::parse(name.to_str()?))
                && let Err(error) = load(&cache, &path, &key, node)
            {
                tracing::error!("{error}");
            }
        }
        let spare = directory.with_file_name(SPARE);
        if !spare.metadata().is_ok_and(|file| file.len() > 0)
            && let Err(error) = fs::write(&spare, [b' '; 4096])
        {
            tracing::warn!(
                "no volume can be deleted while the disk is full, since {} cannot be made: {error}",
                spare.display()
            );
        }
        Ok(Self {
            directory: directory.into(),
            node: node.into(),
            cache: Arc::new(cache),
            nodes: Nodes::default(),
            requests: watch::Sender::default(),
            writing: Arc::default(),
        })
    }

    fn path(&self, key: &RecordKey) -> PathBuf {
        self.directory.join(format!("{key}.json"))
    }

    /// Reads an unreadable record again, since someone may have repaired or removed its file.
    async fn reload(&self, key: &RecordKey) -> Result<(), HostError> {
        if !self.cache.unreadable().iter().any(|unreadable| unreadable.key == *key) {
            return Ok(());
        }
        let writing = self.writing.clone().lock_owned().await;
        let (path, key, node) = (self.path(key), key.clone(), self.node.clone());
        blocking_with(&self.cache, move |cache| {
            let _writing = writing;
            load(cache, &path, &key, &node)
        })
        .await
    }

    /// Replaces the record at `key` with `next`, if it is still at the `expected` revision.
    async fn swap(&self, key: &RecordKey, expected: Option<&Revision>, next: Option<Record>) -> Result<()> {
        let writing = self.writing.clone().lock_owned().await;
        if self.cache.get(key).as_ref().map(|record| &record.revision) != expected {
            return Err(ApiError::Conflict(format!("record {key}")));
        }
        let (path, cache, key) = (self.path(key), self.cache.clone(), key.clone());
        let spare = self.directory.with_file_name(SPARE);
        // The closure holds the lock and updates the cache, so file and cache agree even if the caller is cancelled.
        let written = blocking::<_, HostError>(move || {
            let _writing = writing;
            match &next {
                Some(record) => match document::write(&path, record) {
                    Err(HostError::Io { cause, .. }) if is_full(&cause) && path.exists() => {
                        document::replace_through(&path, &spare, record)?;
                    }
                    written => written?,
                },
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

/// Puts the file's record into the cache, or else why it cannot be read. Blocks.
fn load(cache: &Cache, path: &Path, key: &RecordKey, node: &str) -> Result<(), HostError> {
    let read = document::read::<Record>(path).and_then(|found| match found {
        Some(other) if other.key() != key => {
            Err(HostError::unreadable(path.display(), format!("it describes {}", other.id())))
        }
        found => Ok(found),
    });
    let found = read
        .inspect_err(|error| cache.set_unreadable(UnreadableRecord { key: key.clone(), problem: error.to_string() }))?;
    cache.set(key, found.map(|record| record.with(|record| record.placement.node = node.into())));
    Ok(())
}

#[async_trait]
impl Store for FileStore {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>> {
        self.reload(key)
            .await
            .map_err(|error| ApiError::Failed { action: "read the record".into(), cause: error.into() })?;
        Ok(self.cache.get(key).map(Arc::unwrap_or_clone))
    }

    async fn survey(&self, selection: Selection<'_>) -> Result<Survey> {
        for UnreadableRecord { key, .. } in self.cache.unreadable() {
            // The cache has the outcome.
            drop(self.reload(&key).await);
        }
        let records = self.cache.select(|record| selection.includes(record)).into_iter().map(Arc::unwrap_or_clone);
        Ok(Survey { records: records.collect(), unreadable: self.cache.unreadable() })
    }

    async fn insert(&self, record: Record) -> Result<Record> {
        self.get(record.key()).await?;
        self.put(None, Record { revision: Revision::default(), ..record }).await
    }

    async fn replace_damaged(&self, rebuilt: Record) -> Result<bool> {
        match self.reload(rebuilt.key()).await {
            Err(HostError::Unreadable { .. }) => self.put(None, rebuilt).await.map(|_| true),
            _ => Ok(false),
        }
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
        let store = FileStore::open(&directory.path().join("records"), "node-1").unwrap();
        let first = store.insert(Record::example()).await.unwrap();
        store.update(&first.with(|record| record.desired.state = State::Kept)).await.unwrap();

        let doomed = first.with(|record| record.desired.state = State::Doomed);
        assert!(matches!(store.update(&doomed).await, Err(ApiError::Conflict(_))));
        assert!(matches!(store.remove(&doomed).await, Err(ApiError::Conflict(_))));
        assert!(matches!(store.insert(doomed).await, Err(ApiError::Conflict(_))));

        let reopened = FileStore::open(&directory.path().join("records"), "node-1").unwrap();
        assert_eq!(reopened.find(first.id()).await.unwrap().unwrap().desired.state, State::Kept);
    }
}
