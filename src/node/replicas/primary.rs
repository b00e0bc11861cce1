//! Makes this node a volume's primary. The caller holds the volume's lock.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    layout::{connect, plan_first, size_of},
    leg_server::LegServer,
};
use crate::{
    model::{
        error::ModelError,
        id::{VolumeId, random_token},
        record::{Record, desired::State, legs},
        replication::{
            membership::{Leg, Membership, Primary},
            reports::Serving,
        },
    },
    node::error::{NodeError, Result},
    storage::{
        replica::array::{Array, Top},
        stack,
    },
    work::{clock, tasks::blocking},
};

/// How long the agent of a current leg has to answer, before the primary goes on without that leg.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Promoter {
    pub legs: Arc<LegServer>,
}

impl Promoter {
    /// Gives the volume a top device on this node. Returns whether it may be formatted; `note_formatted` must follow that.
    /// After a failure the keeper takes back what has been done.
    pub async fn attach(&self, id: &VolumeId, for_pods: bool) -> Result<bool> {
        self.legs.host.ensure_ready().await?;
        let array = Array(id.clone());
        let record = match blocking(move || array.top()).await? {
            Top::Live { .. } => {
                let keep = |record: &mut Record| _ = record.edit_replication(|it| it.members.keep_for_pods());
                self.legs.records.amend_as_primary(id, keep).await?
            }
            Top::Paused { .. } => return Err(ModelError::Waiting(format!("the legs of {id} to be assembled")).into()),
            Top::Dead | Top::Absent => self.take_over(id, for_pods).await?,
        };
        let may_format = is_unformatted(&record);
        if !may_format {
            self.note_formatted(id).await?;
        }
        Ok(may_format)
    }

    /// Returns once no current leg's mark permits a format.
    pub async fn note_formatted(&self, id: &VolumeId) -> Result<()> {
        let note = |record: &mut Record| _ = record.edit_replication(|it| it.members.note_formatted());
        let record = self.legs.records.amend_as_primary(id, note).await?;
        let is_closed = |serving: &Serving| !serving.unformatted;
        let record = self.gather(record, is_closed).await?;
        let silent = current(&record).filter(|leg| !legs::serving(&record, leg).is_some_and(is_closed));
        self.go_on_without(&record, silent.cloned().collect(), None).await.map(drop)
    }

    async fn take_over(&self, id: &VolumeId, for_pods: bool) -> Result<Record> {
        stack::close(id).await?;
        stack::confirm_closed(id).await?;
        let array = Array(id.clone());
        blocking(move || array.dismantle()).await?;
        let record = self.gather(self.promote(id, for_pods).await?, |_| true).await?;
        let (mut lost, mut problem) = (Vec::new(), None);
        for leg in current(&record) {
            if let Err(error) = connect(&self.legs, &record, leg, size_of(&record)).await {
                tracing::warn!(volume = %id, node = leg.node, "a current leg cannot be used: {error}");
                problem = problem.or(legs::serving(&record, leg).map(|_| error));
                lost.push(leg.clone());
            }
        }
        let record = self.go_on_without(&record, lost, problem).await?;
        let (array, layout) = (Array(id.clone()), plan_first(&self.legs, &record).await?);
        blocking(move || array.assemble(layout)).await?;
        let current: Vec<&str> = current(&record).map(|leg| leg.node.as_str()).collect();
        tracing::info!(volume = %id, ?current, for_pods, "this node is now its primary");
        Ok(record)
    }

    async fn promote(&self, id: &VolumeId, for_pods: bool) -> Result<Record> {
        let (node, address) = (&self.legs.cx.name, self.legs.host.settings.address.ip());
        let promote = |record: &mut Record| {
            if record.desired.state != State::Kept {
                return Err(ModelError::Waiting(format!("volume {id} to be Kept")).into());
            }
            let promoted = record.edit_replication(|replication| {
                replication.deposed.take_if(|deposed| deposed == node && for_pods);
                replication.members.promote(Primary { node: node.clone(), address, for_pods }, random_token)
            });
            if let Some(Err(other)) = promoted {
                let awaited = format!("node {} to let go of volume {id}; one node at a time can have it", other.node);
                return Err(ModelError::Waiting(awaited).into());
            }
            record.status.array.get_or_insert_default().activity = None;
            Ok(())
        };
        self.legs.records.amend(id, promote).await
    }

    /// Waits until each current leg on a node that is up has confirmed its link as `is_enough` wants, or time is up.
    async fn gather(&self, mut record: Record, is_enough: fn(&Serving) -> bool) -> Result<Record> {
        let (id, node) = (record.id().clone(), &self.legs.cx.name);
        let (mut changes, deadline) = (self.legs.cx.store.cache().follow(id.key()), Instant::now() + ANSWER_TIMEOUT);
        let is_awaited = |record: &Record, leg: &Leg| {
            let is_absent = leg.node == *node || record.status.report_of(&leg.node).is_down;
            !is_absent && !legs::serving(record, leg).is_some_and(is_enough)
        };
        match self.legs.serve(record.clone()).await {
            Ok(served) => record = served,
            Err(error) if current(&record).all(|leg| leg.node == *node) => return Err(error),
            Err(error) => tracing::warn!(volume = %id, "its leg on this node cannot be used: {error}"),
        }
        while current(&record).any(|leg| is_awaited(&record, leg)) && Instant::now() < deadline {
            record = self.legs.records.amend_as_primary(&id, |_| {}).await?;
            if current(&record).any(|leg| is_awaited(&record, leg))
                && timeout_at(deadline, changes.recv()).await.is_err()
            {
                record = self.legs.records.amend_as_primary(&id, |_| {}).await?;
            }
        }
        Ok(record)
    }

    /// Takes the `lost` legs out of the current ones, and makes this node the home if it can be. Fails, with `problem` if
    /// there is one, if no leg would be left.
    async fn go_on_without(&self, record: &Record, lost: Vec<Leg>, problem: Option<NodeError>) -> Result<Record> {
        if lost.len() == current(record).count() {
            let nodes: Vec<&str> = lost.iter().map(|leg| leg.node.as_str()).collect();
            let awaited = format!("node {}, since no other leg of {} is current", nodes.join(" or "), record.id());
            return Err(problem.unwrap_or_else(|| ModelError::Waiting(awaited).into()));
        }
        let node = &self.legs.cx.name;
        let is_settled = |record: &Record| {
            record.placement.node == *node || record.members().is_some_and(|members| !members.is_current(node))
        };
        if lost.is_empty() && is_settled(record) {
            return Ok(record.clone());
        }
        let cut = |record: &mut Record| {
            for leg in &lost {
                record.edit_replication(|it| leg.link.as_ref().map(|link| it.members.cut(link)));
                record.status.leg_mut(&leg.node).report.note_cut(clock::now());
            }
            if !is_settled(record) {
                legs::move_home(record, node);
            }
            legs::settle_home(record);
        };
        self.legs.records.amend_as_primary(record.id(), cut).await
    }
}

fn current(record: &Record) -> impl Iterator<Item = &Leg> {
    record.members().into_iter().flat_map(Membership::current)
}

/// Each leg's word is for its present link, so no restore of etcd can bring back one that has been spent.
fn is_unformatted(record: &Record) -> bool {
    record.members().is_some_and(|members| !members.formatted)
        && current(record).all(|leg| legs::serving(record, leg).is_some_and(|serving| serving.unformatted))
}
