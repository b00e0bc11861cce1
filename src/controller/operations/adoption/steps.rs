//! Takes an adoption through its steps, or rolls it back.

use kube::{ResourceExt, api::ObjectMeta};

use super::{
    layout::Layout,
    objects::{remove_old_resource, save_new_volume},
    plan::Plan,
    storage::{adopted_record, take_over},
};
use crate::{
    controller::{
        error::Result,
        operations::{
            context::Context,
            journal::Journal,
            observer::Observer,
            persistent_volume::withdraw,
            wait::unless_there,
            workload::{Stopping, stop_pods},
        },
    },
    kube::{
        crds::operations::{Adoption, AdoptionStep, Operation, Phase},
        events::{Notice, about_claim},
        persistent_volume::save,
    },
    model::failure::Failure,
    store::Store,
};

/// If the storage is refused, rolls back and fails.
pub async fn run(cx: &Context, journal: Journal<Adoption>) -> Result<()> {
    let (client, store, mut plan) = (&cx.client, cx.store(), Plan::of(journal)?);
    if plan.journal.is_cancelled() && can_roll_back(store, &plan).await? {
        return Box::pin(roll_back(cx, plan, Phase::Cancelled, "Rolled back.".into())).await;
    }
    loop {
        let next = match plan.journal.spec.step {
            AdoptionStep::RemoveOldVolume => {
                // With no PersistentVolume, no new pod can start, and the old driver is never asked to delete anything.
                plan.journal.say("taking the old PersistentVolume away").await?;
                withdraw(client, &plan.original).await?;
                AdoptionStep::StopPods
            }
            AdoptionStep::StopPods => {
                plan.journal.say("evicting its pods").await?;
                Box::pin(stop_pods(client, &plan.claim, Stopping::All, &plan.journal)).await?;
                plan.journal.check_not_cancelled().await?;
                AdoptionStep::TakeOverStorage
            }
            AdoptionStep::TakeOverStorage => {
                plan.journal.say("taking the storage over").await?;
                match Box::pin(take_over(&cx.provisioner, &plan)).await {
                    Ok(()) => AdoptionStep::SaveNewVolume,
                    Err(refusal) if !refusal.is_transient() && can_roll_back(store, &plan).await? => {
                        return Box::pin(roll_back(cx, plan, Phase::Failed, refusal.to_string())).await;
                    }
                    Err(error) => return Err(error),
                }
            }
            AdoptionStep::SaveNewVolume => {
                plan.journal.say("saving the new PersistentVolume").await?;
                Box::pin(save_new_volume(client, store, &plan)).await?;
                AdoptionStep::RemoveOldResource
            }
            AdoptionStep::RemoveOldResource => {
                if let Layout::LogicalVolume { resource, .. } = &plan.layout {
                    plan.journal.say("removing the old driver's resource").await?;
                    remove_old_resource(client, resource, &plan.original.name_any()).await?;
                }
                Notice::normal(about_claim(plan.claim), "Adopted", "its volume is now Cistern's").post(client).await;
                return plan.journal.end(Phase::Succeeded, "Adopted.").await;
            }
            AdoptionStep::RollBack => {
                let message = "it was being rolled back, and now is; run it again to see why";
                return Box::pin(roll_back(cx, plan, Phase::Failed, message.into())).await;
            }
        };
        plan.journal.advance(|adoption| adoption.spec.step = next).await?;
    }
}

/// False once the storage has been taken over.
pub async fn can_roll_back(store: &dyn Store, plan: &Plan) -> Result<bool> {
    let step = plan.journal.spec.step;
    Ok(step == AdoptionStep::RollBack
        || step <= AdoptionStep::TakeOverStorage && adopted_record(store, plan).await?.is_none())
}

async fn roll_back(cx: &Context, mut plan: Plan, phase: Phase, message: String) -> Result<()> {
    plan.journal.say("putting the old PersistentVolume back").await?;
    plan.journal.advance(|adoption| adoption.spec.step = AdoptionStep::RollBack).await?;
    withdraw(&cx.client, &plan.original).await?;
    let ObjectMeta { name, labels, annotations, finalizers, .. } = plan.original.metadata;
    let metadata = ObjectMeta { name, labels, annotations, finalizers, ..ObjectMeta::default() };
    unless_there(save(&cx.client, metadata, plan.original.spec.unwrap_or_default()).await)?;
    plan.journal.end(phase, message).await
}
