//! The agent: it makes this node's storage match its records. `docs/protocol.md` gives the order of writes.

mod copy;
mod create;
mod cut;
mod directory;
mod fetch;
mod import;
mod intake;
pub mod namesake;
mod remove;
mod report;
mod reserves;
mod revise;
mod stamp;
mod strays;
mod sweep;

use std::{sync::Arc, time::Duration};

use super::{
    Node,
    error::{NodeError, Result},
};
use crate::{
    kube::error::ApiError,
    model::{
        failure::Failure,
        id::VolumeId,
        label::Label,
        record::{Phase, Record},
    },
    store::{cache::Change, reconcile::reconcile_queue},
    work::{clock, stop::Stop},
};

impl Node {
    pub fn start_agent(self: &Arc<Self>, orphan_grace: Duration) {
        let node = self.clone();
        // No limit: pools and exports each have their own, and a shared one would let a stuck pool starve the rest.
        let queue = reconcile_queue(&self.tasks, usize::MAX, move |id| node.clone().reconcile(id));
        let (node, mut changes) = (self.clone(), self.store.cache().follow_all());
        self.tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                if after.is_none() && before.as_ref().is_some_and(|lost| !lost.is_doomed()) {
                    node.searches.outdate();
                }
                // The agent's own reports of progress must not wake it, or a failure would be retried with no pause.
                let Some(record) = after.filter(|record| record.needs_agent()) else { continue };
                if before.is_none_or(|before| before.spec != record.spec || !before.needs_agent()) {
                    queue.push(record.id().clone());
                }
            }
        });
        self.start_reporting();
        self.start_keeping_reserves();
        self.start_showing_snapshots();
        self.start_sweeping(orphan_grace);
        let node = self.clone();
        self.tasks.background(async move {
            if let Err(error) = node.maps.release_all().await {
                tracing::warn!("a thin pool's metadata snapshot is still reserved: {error}");
            }
        });
    }

    async fn reconcile(self: Arc<Self>, id: VolumeId) -> Result<()> {
        let key = id.key();
        let Some(seen) = self.store.cache().find(&id).filter(|seen| seen.needs_agent()) else {
            return Ok(());
        };
        // The members of a group write each other's records until they are cut.
        let group = seen.spec.group.as_ref().filter(|_| seen.status.cut_at.is_none());
        let name = group.map_or_else(|| seen.id().to_string(), |group| group.id.clone());
        // Only a directory's removal touches mounts. Other work can wait for a dead server, and must not make pods wait.
        let lock = if key.kind.is_local() || seen.is_doomed() { Some(self.locks.acquire(&name).await?) } else { None };
        let Some(mut record) = self.store.find(seen.id()).await? else { return Ok(()) };
        if record.spec.node == self.name && record.status.obstacle.as_deref() == Some(Record::HANDED_OVER) {
            self.save(&mut record, |record| record.status.obstacle = None).await?;
        }
        while record.spec.node == self.name && record.needs_agent() {
            let doomed = record.is_doomed();
            let outcome = match record.status.phase {
                _ if doomed && lock.is_none() => Err(ApiError::Conflict(format!("record {key}")).into()),
                _ if doomed => self.remove(&mut record).await,
                Phase::Ready if record.needs_revision() => self.revise(&mut record).await,
                Phase::Ready => self.run_pass(&mut record).await,
                _ => self.create(&mut record).await,
            };
            match outcome {
                Ok(()) if doomed => break,
                Ok(()) => {}
                Err(NodeError::Cancelled) => return Err(ApiError::Conflict("the pass".into()).into()),
                Err(error) if error.is_conflict() || matches!(error, NodeError::Api(ApiError::Failed { .. })) => {
                    return Err(error);
                }
                Err(error) => {
                    let obstacle = Some(error.to_string());
                    if record.status.obstacle != obstacle {
                        self.save(&mut record, |record| record.status.obstacle = obstacle).await?;
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Long work on a volume ends early at shutdown, or when the volume is no longer wanted here.
    fn stop_for(&self, id: &VolumeId) -> Stop {
        let (store, key) = (self.store.clone(), id.key().clone());
        self.stop_at_shutdown().or_when(move || store.cache().get(&key).is_none_or(|record| record.is_doomed()))
    }

    fn label(&self, record: &Record, nonce: &str) -> Label {
        Label { cluster: self.membership.cluster(), ..Label::new(&self.installation, record, nonce, clock::now()) }
    }

    async fn save(&self, record: &mut Record, change: impl FnOnce(&mut Record)) -> Result<()> {
        *record = self.store.update(&record.with(change)).await?;
        Ok(())
    }
}
