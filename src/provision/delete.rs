//! DeleteVolume: doom the record, and wait for it to go.

use super::{
    Provisioner,
    watch::{Watch, waiting_for_agent},
};
use crate::model::{
    error::{Error, Result},
    id::VolumeId,
    record::{Record, State},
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
        while let Some(record) = self.store.find(id).await?.filter(|record| record.spec.state != State::Retired) {
            if record.spec.state == State::Doomed {
                if record.status.obstacle.is_some() {
                    return Err(waiting_for_agent(&record));
                }
                self.check_agent_can_answer(&record)?;
            } else if doomed {
                return Err(Error::in_use(
                    id,
                    record.status.obstacle.unwrap_or_else(|| "its record was set back to Kept".into()),
                ));
            } else {
                self.check_not_published_elsewhere(&record)?;
                match self.store.update(&record.with(Record::doom)).await {
                    Err(Error::Conflict(_)) => continue,
                    outcome => drop(outcome?),
                }
            }
            doomed = true;
            watch.next(&record).await?;
        }
        Ok(())
    }

    /// Waiting for a dead node would tie up the provisioner's workers, which all nodes share.
    fn check_agent_can_answer(&self, record: &Record) -> Result<()> {
        let node = &record.spec.node;
        let needs_its_node = record.key().kind.is_local() && record.status.allocation.is_some();
        if needs_its_node && !self.store.nodes().is_up(node) {
            return Err(Error::Waiting(format!(
                "node {node} to return; if it never will, run `cistern retire-node {node}`"
            )));
        }
        Ok(())
    }

    /// The record's own agent judges its own node, and knows better than its last report; of a share it sees only the server.
    /// A node that is not ready still counts: its pods may be running.
    fn check_not_published_elsewhere(&self, record: &Record) -> Result<()> {
        let (volume, nodes) = (record.id().to_string(), self.store.nodes().all());
        let judges_itself = |node: &str| node == record.spec.node && !record.id().is_share();
        match nodes.iter().find(|node| !judges_itself(&node.name) && node.report.published.contains(&volume)) {
            Some(node) => Err(Error::in_use(volume, format!("a pod on node {} has it", node.name))),
            None => Ok(()),
        }
    }
}
