//! Reads and writes the whole records of replicated volumes, and never hands out one that this node knows to be outdated.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use super::notes::Notes;
use crate::{
    kube::retry::retry_on_conflict,
    model::{
        error::ModelError,
        id::VolumeId,
        record::{Record, legs},
        replication::{
            Replication,
            membership::{Lineage, Membership},
        },
    },
    node::error::{NodeError, Result},
    store::Store,
    work::{
        queue::Queue,
        tasks::{blocking, blocking_with},
    },
};

/// The controller and up to five agents write to one record.
const CONFLICT_ATTEMPTS: usize = 16;

pub struct ReplicaRecords {
    pub node: String,
    pub store: Arc<dyn Store>,
    notes: Arc<Notes>,
    pub(super) keeper: OnceLock<Queue<VolumeId>>,
}

impl ReplicaRecords {
    /// Blocks.
    pub fn open(node: &str, store: Arc<dyn Store>, notes: PathBuf) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { node: node.into(), store, notes: Notes::open(notes)?.into(), keeper: OnceLock::new() }))
    }

    /// What this node has last seen of the volume's replicas.
    pub fn noted(&self, id: &VolumeId) -> Option<Replication> {
        self.notes.get(id)
    }

    pub async fn forget(&self, id: &VolumeId) -> Result<()> {
        let id = id.clone();
        Ok(blocking_with(&self.notes, move |notes| notes.remove(&id)).await?)
    }

    /// Has the keeper look at the volume, if it is replicated.
    pub fn wake(&self, id: &VolumeId) {
        if let Some(keeper) = self.keeper.get().filter(|_| self.noted(id).is_some()) {
            keeper.push(id.clone());
        }
    }

    /// Fails if a record that was read in another way has gone back in time.
    pub fn check(&self, record: &Record) -> Result<()> {
        if lineage(&legs::whole(record), self.noted(record.id()).as_ref()) == Lineage::Follows {
            return Ok(());
        }
        self.wake(record.id());
        Err(self.outdated(record.id()))
    }

    /// Reads the record live. One that has gone back in time is mended first.
    pub async fn read(&self, id: &VolumeId) -> Result<Option<Record>> {
        retry_on_conflict(CONFLICT_ATTEMPTS, || self.read_once(id)).await
    }

    /// Applies `change` to the record as it is now, and writes nothing if that changes nothing.
    pub async fn amend(&self, id: &VolumeId, change: impl Fn(&mut Record) -> Result<()> + Sync) -> Result<Record> {
        retry_on_conflict(CONFLICT_ATTEMPTS, || async {
            let record = self.read_once(id).await?.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
            let mut changed = record.clone();
            change(&mut changed)?;
            if changed == record { Ok(record) } else { self.write(&changed).await }
        })
        .await
    }

    /// `amend`, which fails unless this node is the primary.
    pub async fn amend_as_primary(&self, id: &VolumeId, change: impl Fn(&mut Record) + Sync) -> Result<Record> {
        self.amend(id, |record| {
            if !self.is_primary(record) {
                return Err(ModelError::Busy { volume: id.to_string(), with: "another node has taken it over" }.into());
            }
            change(record);
            Ok(())
        })
        .await
    }

    pub fn is_primary(&self, record: &Record) -> bool {
        record.members().is_some_and(|members| members.primary_on(&self.node).is_some())
    }

    async fn read_once(&self, id: &VolumeId) -> Result<Option<Record>> {
        // Taken first, since another task may note a later revision than the one that is read here.
        let noted = self.noted(id);
        let Some(mut record) = self.store.find(id).await?.as_ref().map(legs::whole) else { return Ok(None) };
        match lineage(&record, noted.as_ref()) {
            Lineage::Follows => self.note(&record).await,
            Lineage::Behind(members) => {
                tracing::warn!(volume = %id, "its record is older than this node's notes, and is mended; was etcd restored?");
                record.edit_volume(|volume| {
                    volume.replication.get_or_insert_with(|| noted.unwrap_or_default().into()).members = members;
                });
                legs::settle_home(&mut record);
                record = self.write(&record).await?;
            }
            Lineage::Forked => {
                let disputed_by = &mut record.status.array.get_or_insert_default().disputed_by;
                if disputed_by.replace(self.node.clone()).is_none() {
                    self.store.update(&record).await?;
                }
                return Err(self.outdated(id));
            }
        }
        Ok(Some(record))
    }

    async fn write(&self, record: &Record) -> Result<Record> {
        let written = legs::whole(&self.store.update(record).await?);
        self.note(&written).await;
        Ok(written)
    }

    /// A state directory that is full must not keep a primary from going on without a leg.
    async fn note(&self, record: &Record) {
        let (id, notes) = (record.id().clone(), self.notes.clone());
        if let Some(seen) = record.replication().filter(|seen| notes.is_news(&id, seen)).cloned()
            && let Err(error) = blocking(move || notes.write(&id, &seen)).await
        {
            tracing::error!(volume = %record.id(), "a restore of etcd could go unnoticed: {error}");
        }
    }

    fn outdated(&self, id: &VolumeId) -> NodeError {
        let node = &self.node;
        ModelError::Waiting(format!("the record of {id} to agree with the notes of node {node}; see `cistern explain`"))
            .into()
    }
}

fn lineage(record: &Record, noted: Option<&Replication>) -> Lineage {
    let Some(noted) = noted else { return Lineage::Follows };
    match record.members() {
        Some(members) => members.lineage(&noted.members),
        None => match Membership::of([record.placement.node.as_str()]).lineage(&noted.members) {
            // A volume that has had replicas never loses that part of its record.
            Lineage::Follows | Lineage::Forked => Lineage::Behind(noted.members.clone()),
            behind @ Lineage::Behind(_) => behind,
        },
    }
}
