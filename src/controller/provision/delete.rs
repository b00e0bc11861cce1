//! DeleteVolume: doom the record, and wait for it to go.

use super::{
    Provisioner,
    watch::{Watch, waiting_for_agent},
};
use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        error::ModelError,
        grant::Grant,
        id::VolumeId,
        record::{Record, State},
    },
};

impl Provisioner {
    /// An id that Cistern did not make names nothing that it may delete.
    pub async fn delete_volume(&self, volume: &str) -> Result<()> {
        match (Grant::parse_handle(volume), VolumeId::parse(volume)) {
            (Some((id, claim)), _) => self.let_go(&id, Some(claim)).await,
            (_, Some(id)) if !id.key().kind.is_snapshot() => self.delete(&id).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn delete(&self, id: &VolumeId) -> Result<()> {
        self.let_go(id, None).await
    }

    /// For the claim with that UID, or else for the owner. The volume goes if no other claim has it.
    async fn let_go(&self, id: &VolumeId, claim: Option<&str>) -> Result<()> {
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
                return Err(ModelError::in_use(
                    id,
                    record.status.obstacle.unwrap_or_else(|| "its record was set back to Kept".into()),
                )
                .into());
            } else {
                let without = record.with(|record| record.let_go(claim));
                if without.is_doomed() {
                    self.check_not_published_elsewhere(&record)?;
                }
                match self.store.update(&without).await {
                    Err(ApiError::Conflict(_)) => continue,
                    Ok(_) if !without.is_doomed() => return Ok(()),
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
            return Err(ModelError::Waiting(format!(
                "node {node} to return; if it never will, run `cistern retire-node {node}`"
            ))
            .into());
        }
        Ok(())
    }

    /// The record's own agent judges its own node, and knows better than its last report.
    /// But of a share it sees only the server, and of other claims' mounts nothing.
    /// A node that is not ready still counts: its pods may be running.
    fn check_not_published_elsewhere(&self, record: &Record) -> Result<()> {
        let (volume, nodes) = (record.id().to_string(), self.store.nodes().all());
        let judges_itself = |node: &str| node == record.spec.node && !record.id().is_share() && !record.spec.released;
        match nodes.iter().find(|node| !judges_itself(&node.name) && node.report.published.contains(&volume)) {
            Some(node) => Err(ModelError::in_use(volume, format!("a pod on node {} has it", node.name)).into()),
            None => Ok(()),
        }
    }
}
