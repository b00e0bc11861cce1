//! Helpers: the snapshots that Cistern makes for a volume's intake. That volume's record names a helper before it
//! exists, and the helper goes once it is no longer named.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;

use super::{Provisioner, watch::Watch};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        failure::{Failure, Fault},
        id::{VolumeId, digest},
        intake::Pass,
        record::{Group, Phase, Record, Spec, State},
    },
    store::{cache::Change, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

const WIDTH: usize = 4;
/// A move or a mirror has other things to look at, and asks again.
const PATIENCE: Duration = Duration::from_secs(10);

impl Provisioner {
    /// Makes the snapshot that the record's pass is to read, if there is one to make, and lets the pass begin.
    pub async fn open_pass(&self, record: Record) -> Result<Record> {
        self.open_pass_within(record, PATIENCE).await
    }

    async fn open_pass_within(&self, record: Record, patience: Duration) -> Result<Record> {
        let Some(pass) = record.pass().filter(|_| !record.is_doomed()) else { return Ok(record) };
        let (Some(helper), Some(volume)) = (&pass.from, &pass.uncut) else { return Ok(record) };
        self.make_helper(helper, volume, record.id(), None, patience).await?;
        self.note_cut(&record, pass.as_of).await
    }

    /// `open_pass` for the mirrors of one round: their snapshots are cut as a group. `as_of` is a time before the cut.
    pub async fn open_round(&self, mirrors: &[Record], as_of: i64) -> Result<()> {
        let members =
            u8::try_from(mirrors.len()).map_err(|error| ModelError::invalid("the number of mirrors", error))?;
        let round = mirrors.first().and_then(Record::round).filter(|_| members > 1);
        let group = round.map(|round| Group { id: format!("group1-{}", digest(&[&round.id])), members });
        let mut helpers = Vec::new();
        for mirror in mirrors {
            if let Some(Pass { from: Some(helper), uncut: Some(volume), .. }) = mirror.pass() {
                helpers.push(self.make_helper(helper, volume, mirror.id(), group.clone(), PATIENCE));
            }
        }
        try_join_all(helpers).await?;
        for mirror in mirrors {
            self.note_cut(mirror, as_of).await?;
        }
        Ok(())
    }

    async fn note_cut(&self, record: &Record, as_of: i64) -> Result<Record> {
        let token = record.pass().map(|pass| &pass.token);
        let open = |record: &mut Record| {
            if let Some(ordered) = record.pass_mut().filter(|ordered| Some(&ordered.token) == token) {
                ordered.uncut = None;
                ordered.as_of = ordered.as_of.min(as_of);
            }
        };
        Ok(self.store.amend(record.id(), &open).await?)
    }

    /// For CreateVolume. A clone whose source cannot be cut has failed.
    pub(super) async fn cut_source_of(&self, clone: Record, patience: Duration) -> Result<Record> {
        let id = clone.id().clone();
        match self.open_pass_within(clone, patience).await {
            Err(error) if !error.is_transient() => {
                let fail = |record: &mut Record| {
                    if record.pass().is_some_and(|pass| pass.uncut.is_some()) {
                        record.fail(&error);
                    }
                };
                self.store.amend(&id, &fail).await.map_err(ControllerError::from)
            }
            opened => opened,
        }
    }

    /// A snapshot of a mirror that serves the mirror itself.
    pub async fn make_checkpoint(&self, id: &VolumeId, mirror: &VolumeId) -> Result<()> {
        self.make_helper(id, mirror, mirror, None, PATIENCE).await
    }

    /// Returns once it is ready. After a failure it can be tried again.
    async fn make_helper(
        &self,
        id: &VolumeId,
        volume: &VolumeId,
        serves: &VolumeId,
        group: Option<Group>,
        patience: Duration,
    ) -> Result<()> {
        let mut watch = Watch::start(&*self.store, id.key()).for_at_most(patience);
        let helper = if let Some(helper) = self.store.find(id).await? {
            helper
        } else {
            let source = self.get(&volume.to_string()).await?;
            if volume != serves {
                source.check_whole()?;
            }
            if !self.store.nodes().is_up(&source.spec.node) {
                return Err(ModelError::Waiting(format!("node {}, which is not ready", source.spec.node)).into());
            }
            let plain = self.snapshot_spec(id.key().clone(), &format!("for-{serves}"), &source, group)?;
            self.create_or_join(Spec { volume_id: id.clone(), serves: Some(serves.clone()), ..plain }).await?
        };
        if helper.status.phase == Phase::Failed && !helper.is_doomed() {
            self.store.update(&helper.with(Record::doom)).await?;
        }
        let node = helper.spec.node.clone();
        watch.until(helper, Record::is_usable).await.map(drop).map_err(|error| match error {
            ControllerError::Model(ModelError::Reported(Fault { reason, message })) => ModelError::Reported(Fault {
                reason,
                message: format!("it needs a snapshot on node {node}: {message}"),
            })
            .into(),
            other => other,
        })
    }

    pub fn start_dropping_helpers(self: &Arc<Self>, tasks: &Tasks) {
        let provisioner = self.clone();
        let queue = reconcile_queue(tasks, WIDTH, move |helper| provisioner.clone().drop_if_spent(helper));
        let mut changes = self.store.cache().follow_all();
        tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                let was_needed = before.iter().filter_map(|record| record.spec.intake.as_ref());
                for snapshot in was_needed.flat_map(|intake| intake.snapshots()) {
                    if after.as_ref().is_none_or(|record| !needs(record, snapshot)) {
                        queue.push(snapshot.clone());
                    }
                }
                if let Some(helper) = after.filter(|record| record.spec.serves.is_some() && before.is_none()) {
                    queue.push(helper.id().clone());
                }
            }
        });
    }

    async fn drop_if_spent(self: Arc<Self>, id: VolumeId) -> Result<()> {
        let Some(helper) = self.store.find(&id).await?.filter(|found| found.spec.state == State::Kept) else {
            return Ok(());
        };
        let Some(served) = &helper.spec.serves else { return Ok(()) };
        // A mirror's own agent dooms its checkpoint along with it. So if that is left, the mirror's record was lost.
        let is_spent = match self.store.find(served).await? {
            Some(served) if helper.is_checkpoint() => !served.spec.intake.is_some_and(|intake| intake.needs(&id)),
            Some(served) => !needs(&served, &id),
            None => !helper.is_checkpoint(),
        };
        if is_spent {
            self.store.update(&helper.with(Record::doom)).await?;
        }
        Ok(())
    }
}

fn needs(record: &Record, snapshot: &VolumeId) -> bool {
    !record.is_doomed() && record.spec.intake.as_ref().is_some_and(|intake| intake.needs(snapshot))
}
