//! Makes this node's part in each replicated volume match the record: its leg, and its array if it is the primary.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use super::{primary::Promoter, records::ReplicaRecords, resync::Resyncer};
use crate::{
    host::error::HostError,
    model::{
        error::ModelError,
        id::VolumeId,
        record::{Record, desired::State},
        replication::Replication,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        mounter::{
            Mounter,
            expand::expand_share,
            ledger::{Ledger, Role},
            unmount::Unmounter,
            volume_mounts::any_mount_of,
        },
    },
    storage::{
        lvm::thin_metadata::ThinMetadata,
        replica::{
            array::{Array, Top},
            gate::{Gate, Standing},
        },
        stack::{self, DeviceStack},
        throttle::Throttle,
    },
    store::{cache::Change, reconcile::reconcile_queue},
    work::{
        queue::Requeue,
        tasks::{blocking, locked},
    },
};

const RETRY_WHILE_PAUSED: Duration = Duration::from_secs(1);
/// A promotion that fails changes the record twice, which would otherwise wake the keeper for the next at once.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);

pub struct Keeper {
    cx: Arc<NodeContext>,
    records: Arc<ReplicaRecords>,
    promoter: Arc<Promoter>,
    resyncer: Resyncer,
    ledger: Arc<Ledger>,
    unmounter: Arc<Unmounter>,
    throttle: Throttle,
    /// When this node last tried to become a volume's primary for its upkeep.
    tried_at: Mutex<HashMap<VolumeId, Instant>>,
    /// The size of each top device that the layers above it have last been grown to.
    grown_to: Mutex<HashMap<VolumeId, u64>>,
}

impl Keeper {
    pub fn new(promoter: Arc<Promoter>, mounter: &Mounter, thin: Arc<ThinMetadata>, throttle: Throttle) -> Arc<Self> {
        let legs = promoter.legs.clone();
        Arc::new(Self {
            cx: legs.cx.clone(),
            records: legs.records.clone(),
            promoter,
            resyncer: Resyncer { legs, thin },
            ledger: mounter.ledger.clone(),
            unmounter: mounter.unmounter.clone(),
            throttle,
            tried_at: Mutex::default(),
            grown_to: Mutex::default(),
        })
    }

    pub fn start(self: Arc<Self>) {
        let (cx, records, host) = (self.cx.clone(), self.records.clone(), self.promoter.legs.host.clone());
        let queue = reconcile_queue(&cx.tasks, usize::MAX, move |id| self.clone().keep(id));
        let _ = records.keeper.set(queue.clone());
        cx.tasks.background(async move { host.keep_firewall().await });
        let mut changes = cx.store.cache().follow_all();
        cx.tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                let Some(record) = after.or(before) else { continue };
                if record.replication().is_some() || records.noted(record.id()).is_some() {
                    queue.push(record.id().clone());
                }
            }
        });
    }

    /// Keeps the lock while the top device is paused, since whoever took it next could wait for that device for ever.
    async fn keep(self: Arc<Self>, id: VolumeId) -> Result<Requeue> {
        // A staging changes the record while it holds the lock.
        let Ok(_lock) = self.cx.locks.acquire(&id.to_string()).await else { return Ok(Requeue::WithBackoff) };
        loop {
            let outcome = Box::pin(self.pass(&id)).await;
            if !matches!(top_of(&id).await?, Top::Paused { .. }) || self.cx.tasks.is_stopping() {
                return outcome;
            }
            if let Err(error) = outcome {
                tracing::warn!(volume = %id, "its I/O waits for its legs to be assembled: {error}");
                tokio::time::sleep(RETRY_WHILE_PAUSED).await;
            }
        }
    }

    async fn pass(&self, id: &VolumeId) -> Result<Requeue> {
        let Some(record) = self.records.read(id).await? else { return self.without_record(id).await };
        let Some(replication) = record.replication() else { return Ok(Requeue::No) };
        if record.is_doomed() && self.records.is_primary(&record) && self.object_to_deletion(id).await? {
            return Ok(Requeue::WithBackoff);
        }
        let top = self.clear_away(&record, replication).await?;
        if top.size().is_some() {
            let requeue = self.resyncer.tend(record.clone()).await?;
            self.fit_layers(&record).await?;
            return Ok(requeue);
        }
        let record = if self.records.is_primary(&record) { self.release(id, top).await? } else { record };
        if top == Top::Absent && self.has_bare_staging(id).await? {
            return Ok(Requeue::No);
        }
        let record = self.promoter.legs.serve(record).await?;
        if top == Top::Absent && self.is_needed_for_upkeep(&record) {
            return self.attach_for_upkeep(id).await.map(|()| Requeue::WithBackoff);
        }
        if top == Top::Absent && !record.is_on(&self.cx.name) {
            self.forget(id).await?;
        }
        Ok(Requeue::No)
    }

    /// A record that is lost takes nothing from a pod, and the notes of a leg stay for `cistern recover`.
    async fn without_record(&self, id: &VolumeId) -> Result<Requeue> {
        if !self.is_used(id).await? {
            dismantle(id).await?;
            if self.records.noted(id).is_some_and(|noted| noted.members.leg(&self.cx.name).is_none()) {
                self.forget(id).await?;
            }
        }
        Ok(Requeue::No)
    }

    /// Sets a Doomed record back to Kept if a pod has the volume, and returns whether it has.
    async fn object_to_deletion(&self, id: &VolumeId) -> Result<bool> {
        let Some(user) = self.unmounter.user_of(id).await? else {
            // Without a top device the stack is the LV, which its own leg holds until this node has stepped down.
            if top_of(id).await? != Top::Absent {
                self.unmounter.release(id).await?;
            }
            return Ok(false);
        };
        let keep = |record: &mut Record| {
            // A share's server is stopped because of the deletion.
            if record.is_doomed() && !id.is_share() {
                (record.desired.state, record.status.obstacle) = (State::Kept, Some(user.clone().into()));
            }
        };
        self.records.amend_as_primary(id, keep).await.map(|_| true)
    }

    /// Removes the devices that this node has lost the right to, or has no more use for. Returns what is left.
    async fn clear_away(&self, record: &Record, replication: &Replication) -> Result<Top> {
        let (id, primary) = (record.id(), replication.members.primary_on(&self.cx.name));
        let mut top = top_of(id).await?;
        if top.size().is_some() && primary.is_none() || top == Top::Dead && self.is_used(id).await? {
            let array = Array(id.clone());
            blocking(move || abandon(&array)).await?;
            top = Top::Dead;
        }
        let is_wanted = match primary {
            _ if top == Top::Absent => false,
            Some(primary) if top != Top::Dead && !primary.for_pods => replication.needs_upkeep && !record.is_doomed(),
            _ => self.is_used(id).await?,
        };
        if is_wanted {
            return Ok(top);
        }
        if top != Top::Absent {
            stack::close(id).await?;
        }
        dismantle(id).await.map(|()| Top::Absent)
    }

    async fn release(&self, id: &VolumeId, top: Top) -> Result<Record> {
        let release = |replication: &mut Replication| {
            if top == Top::Dead { replication.depose() } else { replication.members.release() }
        };
        self.records.amend_as_primary(id, |record| _ = record.edit_replication(release)).await
    }

    fn is_needed_for_upkeep(&self, record: &Record) -> bool {
        let is_wanted = |it: &Replication| it.needs_upkeep && it.members.primary.is_none();
        record.placement.node == self.cx.name && !record.is_doomed() && record.replication().is_some_and(is_wanted)
    }

    async fn attach_for_upkeep(&self, id: &VolumeId) -> Result<()> {
        locked(&self.tried_at).retain(|_, tried_at| tried_at.elapsed() < UPKEEP_INTERVAL);
        if locked(&self.tried_at).contains_key(id) {
            return Ok(());
        }
        locked(&self.tried_at).insert(id.clone(), Instant::now());
        self.promoter.attach(id, false).await?;
        locked(&self.tried_at).remove(id);
        Ok(())
    }

    /// Does for the primary's stack what the reconciler does for that of a plain volume: its limits, and its growth.
    async fn fit_layers(&self, record: &Record) -> Result<()> {
        let (id, Top::Live { size }) = (record.id(), top_of(record.id()).await?) else { return Ok(()) };
        let (volume, throttle, limits) = (id.clone(), self.throttle.clone(), record.status.limits);
        blocking(move || DeviceStack::find(&volume)?.map_or(Ok(()), |stack| throttle.set(stack.top(), &limits)))
            .await?;
        if locked(&self.grown_to).get(id) != Some(&size) {
            stack::grow(id).await?;
            if id.is_share() {
                expand_share(&self.cx.marks, &self.ledger, id).await?;
            }
            locked(&self.grown_to).insert(id.clone(), size);
        }
        Ok(())
    }

    async fn is_used(&self, id: &VolumeId) -> Result<bool> {
        Ok(!self.ledger.of(&id.into()).is_empty() || any_mount_of(&self.ledger, id).await?.is_some())
    }

    /// Whether a pod from before the volume had replicas may write to its LV itself.
    async fn has_bare_staging(&self, id: &VolumeId) -> Result<bool> {
        let is_noted =
            self.ledger.of(&id.into()).iter().any(|entry| entry.role == Role::BlockStaging && !entry.replicated);
        Ok(is_noted || any_mount_of(&self.ledger, id).await?.is_some())
    }

    /// Removes what a node without a leg has kept of the volume.
    async fn forget(&self, id: &VolumeId) -> Result<()> {
        locked(&self.grown_to).remove(id);
        let is_stored = self.records.noted(id).is_some_and(|noted| noted.members.leg(&self.cx.name).is_some());
        if !is_stored && self.cx.marks.peek(id).await?.is_some_and(|mark| mark.nonce.is_empty()) {
            self.cx.marks.remove(id).await?;
        }
        self.records.forget(id).await
    }
}

async fn top_of(id: &VolumeId) -> Result<Top, HostError> {
    let array = Array(id.clone());
    blocking(move || array.top()).await
}

async fn dismantle(id: &VolumeId) -> Result<()> {
    let array = Array(id.clone());
    let is_gone = blocking(move || array.dismantle()).await?;
    if is_gone { Ok(()) } else { Err(ModelError::in_use(id, "a process has its device open").into()) }
}

/// Fails until the guard has ended the volume's pods, and opened its gates. Blocks.
fn abandon(array: &Array) -> Result<(), NodeError> {
    for gate in Gate::all(&array.0)? {
        if gate.is_member()? && gate.standing()? != Standing::Open {
            gate.shut()?;
            return Err(ModelError::Waiting(format!("the pods of {} on this node to be killed", array.0)).into());
        }
    }
    Ok(array.abandon()?)
}
