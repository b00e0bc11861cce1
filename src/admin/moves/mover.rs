//! Takes a move group through its steps. All of the group's volumes are copied before any is switched, and a failure
//! before the switch gives the sources back to their pods.

use std::{slice, time::Duration};

use kube::Client;
use serde_json::json;

use super::{
    companions::check_pods,
    ending::{has_only_its_copy, remove_source},
    fence::{fence, put_back, unfence},
    journal::VolumeMove,
    passes::Copier,
    plan::MoveGroup,
};
use crate::{
    admin::{
        error::Result,
        progress::ProgressObserver,
        workload::{refuse, stop_pods, volume_of},
    },
    kube::{api::handle_of, crds::journals::MoveStep},
    store::Store,
    work::clock,
};

pub struct Mover {
    pub client: Client,
    pub copier: Copier,
}

impl Mover {
    pub fn store(&self) -> &dyn Store {
        &*self.copier.store
    }

    pub fn observer(&self) -> &dyn ProgressObserver {
        &*self.copier.observer
    }

    /// Runs or resumes the moves. Returns the downtime: how long pods could not mount their volumes.
    pub async fn carry_out(&self, MoveGroup { mut moves, .. }: MoveGroup) -> Result<Duration> {
        for moving in &mut moves {
            moving.save_journal(&self.client).await?;
            match moving.step() {
                MoveStep::Abort => {
                    return Err(refuse(&moving.name(), "its move was being given up; run --abort again"));
                }
                MoveStep::Unfence => unfence(&self.client, self.store(), self.observer(), moving).await?,
                _ => {}
            }
        }
        if let Err(error) = Box::pin(self.copy_all(&mut moves)).await {
            return Box::pin(self.retreat(&mut moves)).await.and(Err(error));
        }
        self.take_over(&mut moves).await
    }

    /// After a failed copy, finishes the moves that cannot be undone and unfences the sources of the rest. One claim's
    /// failure does not stop the others.
    async fn retreat(&self, moves: &mut [VolumeMove]) -> Result<()> {
        // A pod needs all its volumes on one node, so once one has gone over, the rest must follow.
        let may_go_back = moves.iter().all(|moving| moving.step() < MoveStep::Switch);
        let mut outcome = Ok(());
        for moving in moves.iter_mut().filter(|moving| moving.step() > MoveStep::Copy) {
            if moving.step() >= MoveStep::Switch || has_only_its_copy(self.store(), moving).await? {
                outcome = outcome.and(self.take_over(slice::from_mut(moving)).await.map(drop));
            } else if may_go_back {
                outcome = outcome.and(unfence(&self.client, self.store(), self.observer(), moving).await);
            }
        }
        outcome
    }

    /// Switches each claim to its copy, and deletes the sources. One claim's failure does not stop the others.
    async fn take_over(&self, moves: &mut [VolumeMove]) -> Result<Duration> {
        self.advance(moves, MoveStep::LastChanges, MoveStep::Switch, async |_| Ok(())).await?;
        let mut outcome = Ok(());
        for moving in moves.chunks_mut(1) {
            let switch = async |moving: &VolumeMove| self.switch(moving).await;
            outcome = outcome.and(self.advance(moving, MoveStep::Switch, MoveStep::RemoveSource, switch).await);
        }
        let fenced_at = moves.iter().filter_map(|moving| moving.journal.spec.fenced_at).min();
        let downtime = Duration::from_millis(fenced_at.map_or(0, |time| clock::now_in_millis().abs_diff(time)));
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::RemoveSource) {
            outcome = outcome.and(remove_source(&self.client, self.store(), moving, downtime).await);
        }
        outcome.map(|()| downtime)
    }

    /// Brings every move to the point where its source is fenced, its pods have stopped and its copy is whole.
    async fn copy_all(&self, moves: &mut [VolumeMove]) -> Result<()> {
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::Copy) {
            self.copier.copy_bulk(moving).await?;
        }
        if moves.iter().all(|moving| moving.step() == MoveStep::Copy) {
            // The pods were checked when the move was planned, but the copy may have taken hours.
            check_pods(&self.client, moves).await?;
        }
        for moving in moves.iter_mut().filter(|moving| moving.step() == MoveStep::Copy) {
            let now = volume_of(&self.client, &moving.name()).await?;
            if handle_of(&now) != Some(&moving.journal.spec.source.to_string()) {
                return Err(refuse(&moving.name(), "it has another volume than when the move began; run --abort"));
            }
            let spec = json!({"step": MoveStep::Fence, "original": json!(now).to_string(), "fencedAt": clock::now_in_millis()});
            moving.update_journal(&self.client, spec).await?;
            moving.original = now;
        }
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::Fence) {
            fence(&self.client, self.store(), self.observer(), moving).await?;
        }
        let stop = async |moving: &VolumeMove| stop_pods(&self.client, &moving.claim, "").await;
        self.advance(moves, MoveStep::Fence, MoveStep::LastChanges, stop).await?;
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::LastChanges) {
            self.copier.copy_last_changes(moving).await?;
        }
        Ok(())
    }

    async fn switch(&self, moving: &VolumeMove) -> Result<()> {
        self.observer().step(&moving.name(), "switching to the copy");
        let copy = self.copier.close_copy(moving).await?;
        put_back(&self.client, moving, &copy).await
    }

    /// Does `work` for each move that is at the step `from`, and then records the step `to`.
    async fn advance(
        &self,
        moves: &mut [VolumeMove],
        from: MoveStep,
        to: MoveStep,
        work: impl AsyncFn(&VolumeMove) -> Result<()>,
    ) -> Result<()> {
        for moving in moves.iter_mut().filter(|moving| moving.step() == from) {
            Box::pin(work(moving)).await?;
            moving.update_journal(&self.client, json!({"step": to})).await?;
        }
        Ok(())
    }
}
