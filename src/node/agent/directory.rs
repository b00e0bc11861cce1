//! Makes an NFS volume or snapshot: an empty directory, or a copy of another.

use std::sync::Arc;

use super::{create::Outcome, strays::Place};
use crate::{
    host::tree_copy::Consistency,
    model::{
        error::ModelError,
        id::VolumeId,
        nfs::NfsDirectory,
        record::{Allocation, Phase, Record, Storage},
        size::Bytes,
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    storage::{
        error::StorageError,
        nfs::{copy_source::CopySource, directory},
    },
    work::clock,
};

impl Node {
    pub(super) async fn create_directory(self: &Arc<Self>, record: &mut Record, nfs: NfsDirectory) -> Result<Outcome> {
        if record.status.allocation.is_none() {
            let size = record.spec.size.resolve(Bytes(1), Bytes(1))?;
            self.exports.with_root(&nfs, directory::prepare).await?;
            if let Some(objection) = self.namesake_in(Place::Export(&nfs.export()), record).await? {
                return Ok(Outcome::Refused(objection));
            }
            self.history.remember(nfs.export()).await?;
            let cut_at = record.spec.source.as_ref().map(|_| clock::now());
            let mut declared = record.with(|record| record.status.cut_at = cut_at);
            self.declare(&mut declared, Allocation { pool: None, pool_identity: None, size }).await?;
            *record = declared;
        }
        if record.spec.source.is_some() && record.status.obstacle.is_some() {
            // A copy can take long, and an old obstacle would get it handed to another agent.
            self.save(record, |record| record.status.obstacle = None).await?;
        }
        let original = match &record.spec.source {
            Some(source) => match self.open_original(record, source).await {
                Err(gone @ NodeError::Model(ModelError::NoSuchVolume(_))) => return Ok(Outcome::Refused(gone)),
                original => Some(original?),
            },
            None => None,
        };
        let label = self.label(record, "");
        match self
            .exports
            .with_root(&nfs, move |root, nfs| directory::create(root, nfs, &label, original.as_ref()))
            .await
        {
            Err(refusal @ StorageError::Model(ModelError::NotOurs { .. })) => {
                // The path is not this volume's, so its removal must not even look there.
                record.status.allocation = None;
                Ok(Outcome::Refused(refusal.into()))
            }
            Err(lost @ StorageError::CopyLost { .. }) => Ok(Outcome::Refused(lost.into())),
            outcome => outcome.map(|()| Outcome::Made).map_err(NodeError::from),
        }
    }

    /// A source that is being removed is still whole: its agent waits for the copies that are Creating.
    async fn open_original(self: &Arc<Self>, copy: &Record, source: &VolumeId) -> Result<CopySource> {
        let record = self
            .store
            .find(source)
            .await?
            .filter(|record| matches!(record.status.phase, Phase::Ready | Phase::Removing));
        let Some(Storage::Nfs(nfs)) = record.map(|record| record.spec.storage) else {
            return Err(ModelError::NoSuchVolume(source.to_string()).into());
        };
        let consistency = match (source.key().kind.is_snapshot(), copy.spec.settings.allow_inconsistent) {
            (true, _) => Consistency::Given,
            (false, true) => Consistency::Preferred,
            (false, false) => Consistency::Required,
        };
        let (node, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let (place, id) = (nfs.clone(), source.clone());
        Ok(CopySource {
            open: Box::new(move || {
                directory::open(&runtime.block_on(node.exports.fresh_root(&place.export()))?, &place, &id)
            }),
            consistency,
            directory: nfs,
            id: source.clone(),
            stop: self.stop_for(copy.id()),
        })
    }
}
