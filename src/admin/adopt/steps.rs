//! Takes an adoption through its steps, or rolls it back.

use kube::{Client, ResourceExt, api::ObjectMeta};

use super::{
    journal::{create_journal, delete_journal, set_step},
    layout::Layout,
    objects::{remove_old_resource, save_new_volume},
    plan::Plan,
    storage::{adopted_record, take_over},
};
use crate::{
    admin::{error::Result, persistent_volume, wait::unless_there, workload::stop_pods},
    controller::provision::Provisioner,
    kube::{
        crds::journals::AdoptionStep,
        events::{Notice, about_claim},
        persistent_volume::save,
    },
    model::{error::ModelError, failure::Failure},
    store::Store,
};

/// Runs or resumes the adoption. If the storage is refused, rolls back and fails.
pub async fn carry_out(
    client: &Client,
    provisioner: &Provisioner,
    mut plan: Plan,
    mut progress: impl FnMut(&str),
) -> Result<()> {
    let store = &*provisioner.store;
    if !plan.is_begun {
        plan.journal = create_journal(client, &plan.journal).await?;
    }
    loop {
        let next = match plan.journal.spec.step {
            AdoptionStep::RemoveOldVolume => {
                // With no PersistentVolume, no new pod can start, and the old driver is never asked to delete anything.
                progress("taking the old PersistentVolume away");
                persistent_volume::withdraw(client, &plan.original).await?;
                AdoptionStep::StopPods
            }
            AdoptionStep::StopPods => {
                progress("evicting its pods");
                stop_pods(client, &plan.claim, "; run this again, or with --roll-back").await?;
                AdoptionStep::TakeOverStorage
            }
            AdoptionStep::TakeOverStorage => {
                progress("taking the storage over");
                match take_over(provisioner, &plan).await {
                    Ok(()) => AdoptionStep::SaveNewVolume,
                    Err(refusal) if !refusal.is_transient() && adopted_record(store, &plan).await?.is_none() => {
                        progress("putting the old PersistentVolume back");
                        Box::pin(roll_back(client, store, plan)).await?;
                        return Err(refusal);
                    }
                    Err(error) => return Err(error),
                }
            }
            AdoptionStep::SaveNewVolume => {
                progress("saving the new PersistentVolume");
                Box::pin(save_new_volume(client, store, &plan)).await?;
                AdoptionStep::RemoveOldResource
            }
            AdoptionStep::RemoveOldResource => {
                if let Layout::LogicalVolume { resource, .. } = &plan.layout {
                    progress("removing the old driver's resource");
                    remove_old_resource(client, resource, &plan.original.name_any()).await?;
                }
                Notice::normal(about_claim(plan.claim), "Adopted", "its volume is now Cistern's").post(client).await;
                return delete_journal(client, &plan.journal).await;
            }
            AdoptionStep::RollBack => {
                Box::pin(roll_back(client, store, plan)).await?;
                return Err(ModelError::Waiting("another run; this one has finished rolling back".into()).into());
            }
        };
        set_step(client, &mut plan.journal, next).await?;
    }
}

/// Puts the old PersistentVolume back. Fails if the storage has been taken over.
pub async fn roll_back(client: &Client, store: &dyn Store, mut plan: Plan) -> Result<()> {
    let step = plan.journal.spec.step;
    if step != AdoptionStep::RollBack
        && (step > AdoptionStep::TakeOverStorage || adopted_record(store, &plan).await?.is_some())
    {
        return Err(ModelError::wrong_use(
            plan.original.name_any(),
            "its storage has been taken over; run `cistern adopt` again to finish",
        )
        .into());
    }
    set_step(client, &mut plan.journal, AdoptionStep::RollBack).await?;
    persistent_volume::withdraw(client, &plan.original).await?;
    let ObjectMeta { name, labels, annotations, finalizers, .. } = plan.original.metadata;
    let metadata = ObjectMeta { name, labels, annotations, finalizers, ..ObjectMeta::default() };
    unless_there(save(client, metadata, plan.original.spec.unwrap_or_default()).await)?;
    delete_journal(client, &plan.journal).await
}
