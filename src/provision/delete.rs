//! DeleteVolume: doom the record, and wait for it to go.

use super::{
    Provisioner,
    watch::{Watch, waiting_for_agent},
};
use crate::model::{
    error::{Error, Result},
    id::VolumeId,
    record::State,
};

impl Provisioner {
    /// An id that Cistern did not make names nothing that it may delete.
    pub async fn delete_volume(&self, volume: &str) -> Result<()> {
        match VolumeId::parse(volume).filter(|id| !id.key().kind.is_snapshot()) {
            Some(id) => self.delete(&id).await,
            None => Ok(()),
        }
    }

    pub(super) async fn delete(&self, id: &VolumeId) -> Result<()> {
        let mut watch = Watch::start(&*self.store, id.key());
        let mut doomed = false;
        // Each change only says "look again": the watch may lag, and the answer must rest on a live read.
        while let Some(record) = self.store.find(id).await? {
            if record.spec.state == State::Doomed {
                if record.status.obstacle.is_some() {
                    return Err(waiting_for_agent(&record));
                }
            } else if doomed {
                return Err(Error::in_use(
                    id,
                    record.status.obstacle.unwrap_or_else(|| "its record was set back to Kept".into()),
                ));
            } else {
                let write = record.with(|record| {
                    record.spec.state = State::Doomed;
                    (record.status.failure, record.status.obstacle) = (None, None);
                });
                match self.store.update(&write).await {
                    Err(Error::Conflict(_)) => continue,
                    outcome => drop(outcome?),
                }
            }
            doomed = true;
            watch.next(&record).await?;
        }
        Ok(())
    }
}
