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
    id::{RecordKey, VolumeId},
    node::{NodeReport, Topology},
    record::{Record, Spec},
};

/// Reads are live, never from a cache. Writes are conditional on the record's revision, and fail with
/// `Error::Conflict` if it has moved on. Any other error means "unknown": the write may have landed.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>>;

    /// Every record, or those made for one claim.
    async fn list(&self, claim_uid: Option<&str>) -> Result<Vec<Record>>;

    /// The record is protected from the start: only `remove` makes it go.
    async fn create(&self, spec: Spec) -> Result<Record>;

    /// Writes the record's state, node and status.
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
