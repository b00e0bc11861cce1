//! The controller's read-only calls.

use super::Provisioner;
use crate::{
    controller::error::Result,
    model::{
        capability::Capability,
        error::ModelError,
        health::{self, Ailment},
        node::{Topology, within},
        parameters::Parameters,
        record::Record,
        size::Bytes,
    },
    store::Selection,
};

/// An export's free space is the server's business, and the scheduler must not turn a node down over it.
const NFS_CAPACITY: Bytes = Bytes(1 << 60);

#[derive(Default)]
pub struct Capacity {
    pub available: Bytes,
    pub largest_volume: Bytes,
}

impl Provisioner {
    pub async fn get(&self, volume: &str) -> Result<Record> {
        Ok(self
            .find(volume, false)
            .await?
            .filter(Record::is_usable)
            .ok_or_else(|| ModelError::NoSuchVolume(volume.into()))?)
    }

    /// In order of id.
    pub async fn list(&self) -> Result<Vec<Record>> {
        let mut records = self.store.list(Selection::Volumes).await?;
        records.retain(Record::is_usable);
        records.sort_unstable_by(|a, b| a.id().cmp(b.id()));
        Ok(records)
    }

    /// Judges volumes by what the nodes have last reported.
    pub fn health(&self) -> impl Fn(&Record) -> Ailment + use<> {
        let (nodes, broken) = (self.store.nodes().all(), self.store.cache().select(health::is_broken_snapshot));
        move |record| health::of_volume(record, &nodes, &broken)
    }

    /// Zero, not an error, where a volume cannot be made: after an error the scheduler would keep an old figure.
    pub fn capacity(&self, parameters: &Parameters, capabilities: &[Capability], place: &Topology) -> Result<Capacity> {
        if parameters.is_nfs() {
            parameters.export()?;
            let usable = capabilities.iter().all(|capability| capability.check_nfs().is_ok());
            return Ok(if usable {
                Capacity { available: NFS_CAPACITY, largest_volume: NFS_CAPACITY }
            } else {
                Capacity::default()
            });
        }
        let pool = parameters.pool()?;
        parameters.behind_share(&[])?;
        let behind = parameters.behind_share(capabilities);
        let Ok(content) = behind.and_then(|behind| parameters.content(behind.as_deref().unwrap_or(capabilities)))
        else {
            return Ok(Capacity::default());
        };
        let nodes = self.store.nodes().all();
        let reports =
            nodes.iter().filter(|node| within(&node.report.topology, place)).filter_map(|node| node.report.pool(pool));
        let rooms: Vec<Bytes> =
            reports.map(|pool| pool.space.available).filter(|room| *room >= content.minimum_size()).collect();
        Ok(Capacity {
            available: rooms.iter().copied().sum(),
            largest_volume: rooms.into_iter().max().unwrap_or_default(),
        })
    }
}
