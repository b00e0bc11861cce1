//! Where records live: in the API server for a cluster, in a directory for `standalone`.

mod cache;
pub mod crds;
mod embedded;
pub mod kube_api;
mod kubernetes;
mod nodes;

use async_trait::async_trait;
pub use cache::{Cache, Change};
pub use embedded::EmbeddedStore;
pub use kubernetes::KubernetesStore;
pub use nodes::{NodeView, Nodes};

use crate::model::{
    error::Result,
    id::{Kind, RecordKey, VolumeId},
    node::{NodeReport, Topology},
    record::{Record, Spec},
};

#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Volumes,
    Snapshots,
    /// By the claim's UID.
    Claim(&'a str),
    Group(&'a str),
    CopiesOf(&'a VolumeId),
}

impl Selection<'_> {
    fn covers(self, kind: Kind) -> bool {
        match self {
            Self::Volumes | Self::Claim(_) => !kind.is_snapshot(),
            Self::Snapshots => kind.is_snapshot(),
            Self::Group(_) => kind == Kind::LocalSnapshot,
            Self::CopiesOf(source) => kind.is_local() == source.key().kind.is_local(),
        }
    }

    fn includes(self, record: &Record) -> bool {
        let Spec { claim, group, source, .. } = &record.spec;
        self.covers(record.key().kind)
            && match self {
                Self::Volumes | Self::Snapshots => true,
                Self::Claim(uid) => claim.as_ref().is_some_and(|claim| claim.uid == uid),
                Self::Group(id) => group.as_ref().is_some_and(|group| group.id == id),
                Self::CopiesOf(id) => source.as_ref() == Some(id),
            }
    }
}

/// Reads are live, never from a cache. Writes are conditional on the record's revision, and fail with
/// `Error::Conflict` if it has moved on. Any other error means "unknown": the write may have landed.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>>;

    async fn list(&self, selection: Selection<'_>) -> Result<Vec<Record>>;

    /// The record is protected from the start: only `remove` makes it go.
    async fn create(&self, spec: Spec) -> Result<Record>;

    /// Writes the record's state, node, size, limits and status.
    async fn update(&self, record: &Record) -> Result<Record>;

    /// For a record that no longer has any storage.
    async fn remove(&self, record: &Record) -> Result<()>;

    /// Follows the records, perhaps late. It says when to look, not what to destroy.
    fn cache(&self) -> &Cache;

    fn nodes(&self) -> &Nodes;

    async fn topology_of(&self, node: &str) -> Result<Topology>;

    /// Writes nothing if the stored report is the same.
    async fn publish(&self, node: &str, report: &NodeReport) -> Result<()>;

    /// The record with exactly this id, and not a later one of the same name.
    async fn find(&self, id: &VolumeId) -> Result<Option<Record>> {
        Ok(self.get(id.key()).await?.filter(|record| record.id() == id))
    }
}
