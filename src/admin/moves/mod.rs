//! Moves claims' volumes to another node or pool. The copy is a volume of its own, which takes the source's place when
//! the PersistentVolume is replaced. Every step can be repeated, and each claim's journal says which is next.

mod ending;
mod passes;
pub mod plan;
mod residents;

use std::{slice, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde_json::json;

use self::plan::Party;
use super::{
    error::Result,
    persistent_volume::{save_again, withdraw},
    wait::unless_there,
    workload::{refuse, stop_pods, volume_of},
};
use crate::{
    kube::{
        api::{handle_of, patch_exactly, write},
        claims::Claims,
        crds::journals::{Move, MoveStep},
        error::ApiError,
    },
    model::{
        claim::{ClaimName, ClaimRef},
        id::VolumeId,
        intake::Progress,
        record::Record,
        size::Bytes,
    },
    store::Store,
    work::{clock, crash},
};

const FORMAT_VERSION: u32 = 1;
/// Deleting a journal by hand must not strand a fenced volume.
const FINALIZER: &str = "cistern.dev/move";

pub struct Mover {
    pub client: Client,
    pub store: Arc<dyn Store>,
    pub rate: Option<Bytes>,
    /// How long a pass may fail to get on.
    pub patience: Duration,
    pub watcher: Box<dyn Watcher>,
}

pub trait Watcher: Send + Sync {
    fn step(&self, claim: &ClaimName, step: &str);
    fn progress(&self, progress: &Progress, obstacle: Option<&str>);
}

/// One claim's move.
struct Leg {
    journal: Move,
    original: PersistentVolume,
    claim: ClaimRef,
}

impl Leg {
    fn step(&self) -> MoveStep {
        self.journal.spec.step
    }

    fn name(&self) -> ClaimName {
        self.claim.clone().into()
    }
}

impl Mover {
    /// Gives the time for which the pods could not have their volumes.
    pub async fn carry_out(&self, Party { mut legs, .. }: Party) -> Result<Duration> {
        for leg in &mut legs {
            if leg.journal.uid().is_none() {
                leg.journal =
                    write("create", "the journal", self.journals().create(&PostParams::default(), &leg.journal))
                        .await?;
            }
            match leg.step() {
                MoveStep::Abort => return Err(refuse(&leg.name(), "its move was being given up; run --abort again")),
                MoveStep::Unfence => self.unfence(leg).await?,
                _ => {}
            }
        }
        if let Err(error) = Box::pin(self.copy_all(&mut legs)).await {
            return Box::pin(self.retreat(&mut legs)).await.and(Err(error));
        }
        self.take_over(&mut legs).await
    }

    /// Here and in `take_over`, one claim's failure must not keep the others from ending their moves.
    async fn retreat(&self, legs: &mut [Leg]) -> Result<()> {
        // A pod needs all its volumes on one node, so once one has gone over, the rest must follow.
        let may_go_back = legs.iter().all(|leg| leg.step() < MoveStep::Switch);
        let mut outcome = Ok(());
        for leg in legs.iter_mut().filter(|leg| leg.step() > MoveStep::Copy) {
            if leg.step() >= MoveStep::Switch || self.has_only_its_copy(leg).await? {
                outcome = outcome.and(self.take_over(slice::from_mut(leg)).await.map(drop));
            } else if may_go_back {
                outcome = outcome.and(self.unfence(leg).await);
            }
        }
        outcome
    }

    async fn take_over(&self, legs: &mut [Leg]) -> Result<Duration> {
        self.advance(legs, MoveStep::LastChanges, MoveStep::Switch, async |_| Ok(())).await?;
        let mut outcome = Ok(());
        for leg in legs.chunks_mut(1) {
            let switch = async |leg: &Leg| self.switch(leg).await;
            outcome = outcome.and(self.advance(leg, MoveStep::Switch, MoveStep::RemoveSource, switch).await);
        }
        let fenced_at = legs.iter().filter_map(|leg| leg.journal.spec.fenced_at).min();
        let downtime = Duration::from_millis(fenced_at.map_or(0, |time| clock::now_in_millis().abs_diff(time)));
        for leg in legs.iter().filter(|leg| leg.step() == MoveStep::RemoveSource) {
            outcome = outcome.and(self.remove_source(leg, downtime).await);
        }
        outcome.map(|()| downtime)
    }

    async fn copy_all(&self, legs: &mut [Leg]) -> Result<()> {
        for leg in legs.iter().filter(|leg| leg.step() == MoveStep::Copy) {
            self.copy_bulk(leg).await?;
        }
        if legs.iter().all(|leg| leg.step() == MoveStep::Copy) {
            // The copy may have taken hours.
            self.check_pods(legs).await?;
        }
        for leg in legs.iter_mut().filter(|leg| leg.step() == MoveStep::Copy) {
            let now = volume_of(&self.client, &leg.name()).await?;
            if handle_of(&now) != Some(&leg.journal.spec.source.to_string()) {
                return Err(refuse(&leg.name(), "it has another volume than when the move began; run --abort"));
            }
            let spec = json!({"step": MoveStep::Fence, "original": json!(now).to_string(), "fencedAt": clock::now_in_millis()});
            self.note(leg, spec).await?;
            leg.original = now;
        }
        for leg in legs.iter().filter(|leg| leg.step() == MoveStep::Fence) {
            self.watcher.step(&leg.name(), "fencing it, and evicting its pods");
            // It may have become a mirror since the move was planned; once fenced, it cannot.
            self.store
                .amend(&leg.journal.spec.source, &|source| source.edit_volume(|volume| volume.fenced = true))
                .await?
                .check_whole()?;
            // Without it, the scheduler holds new pods back until it can send them to the new node.
            withdraw(&self.client, &leg.original).await?;
        }
        let stop = async |leg: &Leg| stop_pods(&self.client, &leg.claim, "").await;
        self.advance(legs, MoveStep::Fence, MoveStep::LastChanges, stop).await?;
        for leg in legs.iter().filter(|leg| leg.step() == MoveStep::LastChanges) {
            self.copy_last_changes(leg).await?;
        }
        Ok(())
    }

    async fn switch(&self, leg: &Leg) -> Result<()> {
        self.watcher.step(&leg.name(), "switching to the copy");
        let copy = self.close_copy(leg).await?;
        self.put_back(leg, &copy).await
    }

    async fn put_back(&self, leg: &Leg, record: &Record) -> Result<()> {
        unless_there(save_again(&self.client, &leg.original, record).await)?;
        match Claims::new(self.client.clone()).handle_of(&leg.original.name_any()).await? {
            Some(other) if other != record.id().to_string() => {
                Err(refuse(&leg.name(), format!("someone has made a PersistentVolume for it that names {other}")))
            }
            _ => Ok(()),
        }
    }

    /// Gives the source back to its pods. The copy stays, for a later run to compare with.
    async fn unfence(&self, leg: &mut Leg) -> Result<()> {
        self.watcher.step(&leg.name(), "giving the source back to its pods");
        self.note(leg, json!({"step": MoveStep::Unfence})).await?;
        let (source, copy) = (leg.journal.spec.source.clone(), &leg.journal.spec.copy);
        // First, so that a pass which reads the source as it is written to can never count as the last changes.
        self.amend_if_there(copy, &|copy| copy.intake_mut().into_iter().for_each(|intake| intake.pass = None)).await?;
        match self.store.amend(&source, &|source| source.edit_volume(|volume| volume.fenced = false)).await {
            // Its node has been retired.
            Err(ApiError::Gone(_)) => {}
            source => {
                let source = source?;
                withdraw(&self.client, &leg.original).await?;
                self.put_back(leg, &source).await?;
            }
        }
        self.note(leg, json!({"step": MoveStep::Copy, "fencedAt": null})).await
    }

    async fn advance(
        &self,
        legs: &mut [Leg],
        from: MoveStep,
        to: MoveStep,
        work: impl AsyncFn(&Leg) -> Result<()>,
    ) -> Result<()> {
        for leg in legs.iter_mut().filter(|leg| leg.step() == from) {
            Box::pin(work(leg)).await?;
            self.note(leg, json!({"step": to})).await?;
        }
        Ok(())
    }

    /// It fails if another run has moved the journal on.
    async fn note(&self, leg: &mut Leg, spec: serde_json::Value) -> Result<()> {
        let written = patch_exactly("the journal", &self.journals(), &leg.journal, json!({"spec": spec})).await?;
        leg.journal = written.ok_or_else(|| ApiError::Conflict("the journal".into()))?;
        crash::milestone(leg.step());
        Ok(())
    }

    async fn amend_if_there(&self, id: &VolumeId, change: &(dyn for<'a> Fn(&'a mut Record) + Sync)) -> Result<()> {
        match self.store.amend(id, change).await {
            Ok(_) | Err(ApiError::Gone(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn journals(&self) -> Api<Move> {
        Api::all(self.client.clone())
    }
}
