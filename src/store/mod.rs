//! Where records live: in the API server for a cluster, in a directory for `standalone`. Every process that reads or
//! writes a record does so through `Store`.
//!
//! Reads are live, and each write is conditional on the revision that it was decided on.

pub mod cache;
pub mod kubernetes;
pub mod nodes;
pub mod reconcile;

use std::collections::HashSet;

use async_trait::async_trait;
use tokio::sync::watch;

use self::{cache::Cache, nodes::Nodes};
use crate::{
    kube::{
        error::{ApiError, Result},
        retry::retry_on_conflict,
    },
    model::{
        agent_request::AgentRequest,
        cluster::ClusterId,
        damage::UnreadableRecord,
        id::{Kind, RecordKey, VolumeId},
        node::{NodeReport, Topology},
        record::{Record, identity::Identity},
    },
};

const CONFLICT_ATTEMPTS: usize = 8;

#[derive(Clone, Copy)]
pub enum Selection<'a> {
    Volumes,
    Snapshots,
    /// What counts against the allowance of a namespace.
    Tenant(&'a str),
    Group(&'a str),
    /// The copies of any of these.
    CopiesOf(&'a [VolumeId]),
    /// The local volumes and snapshots of a node.
    Node(&'a str),
    /// NFS volumes and snapshots.
    Nfs,
    All,
}

impl Selection<'_> {
    fn covers(self, kind: Kind) -> bool {
        match self {
            Self::Volumes => !kind.is_snapshot(),
            Self::Snapshots => kind.is_snapshot(),
            Self::Group(_) => kind == Kind::LocalSnapshot,
            Self::CopiesOf(sources) => sources.iter().any(|source| kind.is_local() == source.is_local()),
            Self::Node(_) => kind.is_local(),
            Self::Nfs => !kind.is_local(),
            Self::Tenant(_) | Self::All => true,
        }
    }

    pub fn includes(self, record: &Record) -> bool {
        let Identity { group, source, .. } = &record.identity;
        self.covers(record.key().kind)
            && match self {
                Self::Volumes | Self::Snapshots | Self::Nfs | Self::All => true,
                Self::Tenant(namespace) => record.tenant() == Some(namespace),
                Self::Node(name) => record.is_on(name),
                Self::Group(id) => group.as_ref().is_some_and(|group| group.id == id),
                Self::CopiesOf(ids) => source.as_ref().is_some_and(|source| ids.contains(source)),
            }
    }
}

/// The records of a selection, and those that may belong to it and cannot be read.
#[derive(Default)]
pub struct Survey {
    pub records: Vec<Record>,
    pub unreadable: Vec<UnreadableRecord>,
}

/// Reads are live, never from a cache. Writes are conditional on the record's revision, and fail with
/// `ApiError::Conflict` if it has moved on. Any other error means "unknown": the write may have landed.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>>;

    async fn survey(&self, selection: Selection<'_>) -> Result<Survey>;

    /// Creates the record, protected from the start: only `remove` makes it go.
    async fn insert(&self, record: Record) -> Result<Record>;

    /// Writes the record whole.
    async fn update(&self, record: &Record) -> Result<Record>;

    /// Removes a record that no longer has any storage, or is Retired. Of a replicated volume it removes the leg on the
    /// record's node, and the record only with its last leg.
    async fn remove(&self, record: &Record) -> Result<()>;

    /// Returns the cached records, which may lag. The cache says when to look, not what to destroy.
    fn cache(&self) -> &Cache;

    fn nodes(&self) -> &Nodes;

    /// Returns the cluster's identity, or `None` if the records are in no cluster.
    async fn cluster(&self) -> Result<Option<ClusterId>>;

    /// Returns true once each time that the agent's report may have been lost, and perhaps all records with it: at the
    /// start, when the report is deleted, and when the API server has been away. Fails until the API server answers.
    async fn take_report_loss(&self, node: &str) -> Result<bool>;

    async fn topology_of(&self, node: &str) -> Result<Topology>;

    async fn report_of(&self, node: &str) -> Result<Option<NodeReport>>;

    /// Stores the node's report. Writes nothing if the stored report is the same.
    async fn publish(&self, node: &str, report: &NodeReport) -> Result<()>;

    /// Follows the request to this node's agent. The receiver also wakes when the node's report has been deleted.
    fn requests(&self) -> watch::Receiver<Option<AgentRequest>>;

    /// Returns the ids that PersistentVolumes name.
    async fn volumes_in_use(&self) -> Result<HashSet<VolumeId>>;

    /// Replaces a damaged record by one that was rebuilt from its label. Returns false if the store leaves that to
    /// `cistern recover`.
    async fn replace_damaged(&self, _rebuilt: Record) -> Result<bool> {
        Ok(false)
    }

    /// Lists the records that can be read, so a record that is left out may still exist. Use `survey` to conclude
    /// anything from an absence.
    async fn list(&self, selection: Selection<'_>) -> Result<Vec<Record>> {
        Ok(self.survey(selection).await?.records)
    }

    /// Lists a group snapshot's members. Fails if one that is missing may only be unreadable.
    async fn members_of(&self, group: &str) -> Result<Vec<Record>> {
        let Survey { records, unreadable } = self.survey(Selection::Group(group)).await?;
        let expected =
            records.first().and_then(|member| member.identity.group.as_ref()).map_or(0, |group| group.members);
        match unreadable.into_iter().find(|record| record.key.kind == Kind::LocalSnapshot) {
            Some(record) if records.len() < expected.into() => {
                Err(ApiError::unreadable(format!("group snapshot {group}"), record.problem))
            }
            _ => Ok(records),
        }
    }

    /// Applies `change` to the record as it is now, however often others write to it meanwhile.
    async fn amend(&self, id: &VolumeId, change: &(dyn for<'a> Fn(&'a mut Record) + Sync)) -> Result<Record> {
        retry_on_conflict(CONFLICT_ATTEMPTS, || async move {
            let record = self.find(id).await?.ok_or_else(|| ApiError::Gone(format!("volume {id}")))?;
            let changed = record.with(change);
            if changed == record { Ok(record) } else { self.update(&changed).await }
        })
        .await
    }

    /// `amend`, for a record that may have gone.
    async fn amend_if_there(&self, id: &VolumeId, change: &(dyn for<'a> Fn(&'a mut Record) + Sync)) -> Result<()> {
        match self.amend(id, change).await {
            Ok(_) | Err(ApiError::Gone(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns the record with exactly this id, and not a later one of the same name.
    async fn find(&self, id: &VolumeId) -> Result<Option<Record>> {
        Ok(self.get(id.key()).await?.filter(|record| record.id() == id))
    }
}
