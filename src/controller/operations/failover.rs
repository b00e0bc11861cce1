//! Carries out a `Failover`: promotes the mirror of a claim whose node is lost, and exchanges the volumes of the two claims.
//!
//! The workload's claim so gets the mirror's volume. The mirror's claim gets the source, fenced and retained, and its
//! relationship can later reestablish that as the new mirror. No claim is deleted.

use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use kube::Api;
use serde_json::{Value, json};

use super::{
    context::Context,
    journal::Journal,
    observer::Observer,
    persistent_volume::{put_back, withdraw},
    wait::until,
};
use crate::{
    controller::error::Result,
    kube::{
        api::delete_exactly,
        claims::bound_claim,
        crds::{
            mirrors::MirrorRelationship,
            operations::{Failover, FailoverEnd, FailoverStep, Operation, Phase},
        },
        error::ApiError,
        events::{Notice, about_claim},
        object::Object,
        pods,
    },
    model::{claim::ClaimRef, intake::Progress, record::Record},
};

/// A claim's PersistentVolume, as it was.
struct Binding {
    volume: PersistentVolume,
    claim: ClaimRef,
}

impl Binding {
    fn of(end: &FailoverEnd) -> Result<Self, ApiError> {
        let unreadable = |problem: String| ApiError::unreadable("a PersistentVolume in the Failover", problem);
        let volume = serde_json::from_str(&end.original).map_err(|error| unreadable(error.to_string()))?;
        Ok(Self { claim: bound_claim(&volume).ok_or_else(|| unreadable("it names no claim".into()))?, volume })
    }
}

pub async fn run(cx: &Context, mut journal: Journal<Failover>) -> Result<()> {
    let (spec, store) = (journal.spec.clone(), cx.store());
    let (workload, mut spare) = (Binding::of(&spec.source)?, Binding::of(&spec.mirror)?);
    let (source, mirror, claim) = (&spec.source.identity.volume_id, &spec.mirror.identity.volume_id, &workload.claim);
    loop {
        let next = match journal.spec.step {
            FailoverStep::Promote => {
                if journal.is_cancelled() || store.find(mirror).await?.is_none_or(|mirror| !mirror.is_usable()) {
                    let phase = if journal.is_cancelled() { Phase::Cancelled } else { Phase::Failed };
                    return journal.end(phase, format!("Claim {claim} keeps its volume on node {}.", spec.node)).await;
                }
                journal.say(&format!("{claim}: promoting its mirror")).await?;
                change_relationship(cx, &journal, claim, json!({"state": "promoted", "force": true})).await?;
                let (journal, what) = (&journal, format!("MirrorRelationship {} to be promoted", spec.relationship));
                until(&what, || async move {
                    let record = store.find(mirror).await?.ok_or_else(|| ApiError::Gone(format!("volume {mirror}")))?;
                    journal.show(&Progress::default(), record.obstacle()).await?;
                    Ok(record.intake().is_none())
                })
                .await?;
                FailoverStep::Withdraw
            }
            FailoverStep::Withdraw => {
                journal.say(&format!("{claim}: giving it the mirror's volume")).await?;
                // The next promotion, in the other direction, must take the last changes again.
                change_relationship(cx, &journal, claim, json!({"force": null})).await?;
                withdraw(&cx.client, &workload.volume).await?;
                withdraw(&cx.client, &spare.volume).await?;
                FailoverStep::Exchange
            }
            FailoverStep::Exchange => {
                let old = store.find(source).await?;
                store
                    .amend_if_there(mirror, &|record| take_over(record, &spec.source, &workload, old.as_ref()))
                    .await?;
                store.amend_if_there(source, &|record| set_aside(record, &spec.mirror, &spare, claim)).await?;
                FailoverStep::SaveVolumes
            }
            FailoverStep::SaveVolumes => {
                spare.volume.spec.get_or_insert_default().persistent_volume_reclaim_policy = Some("Retain".into());
                for (binding, id) in [(&workload, mirror), (&spare, source)] {
                    if let Some(record) = store.find(id).await? {
                        put_back(&cx.client, &binding.volume, &record).await?;
                    }
                }
                FailoverStep::RemovePods
            }
            FailoverStep::RemovePods => {
                remove_pods(cx, claim, &spec.node).await?;
                let message = format!(
                    "Claim {claim} now has its mirror's volume. Claim {} holds its old one on node {}, fenced and retained.",
                    spare.claim, spec.node
                );
                Notice::warning(about_claim(claim.clone()), "FailedOver", &message).post(&cx.client).await;
                return journal.end(Phase::Succeeded, message).await;
            }
        };
        journal.advance(|failover| failover.spec.step = next).await?;
    }
}

/// A relationship that has been deleted promotes its mirror too.
async fn change_relationship(cx: &Context, failover: &Failover, claim: &ClaimRef, spec: Value) -> Result<()> {
    let object = Object::<MirrorRelationship>::namespaced(&cx.client, &claim.namespace, &failover.spec.relationship);
    if let Some(found) = object.get().await? {
        object.patch(&found.metadata, json!({"spec": spec})).await?;
    }
    Ok(())
}

/// Makes the record that of the volume which `binding` had, in all but its storage.
fn rebind(record: &mut Record, FailoverEnd { identity, .. }: &FailoverEnd, binding: &Binding) {
    record.identity.volume_name.clone_from(&identity.volume_name);
    record.identity.claim = Some(binding.claim.clone());
    record.identity.terms.clone_from(&identity.terms);
    record.identity.settings.encryption.clone_from(&identity.settings.encryption);
    record.identity.settings.inherit_policies(&identity.settings);
    // Its label names the other claim, which `cistern recover` must not bind it to.
    record.desired.tenure.rebound = true;
}

fn take_over(mirror: &mut Record, end: &FailoverEnd, binding: &Binding, source: Option<&Record>) {
    rebind(mirror, end, binding);
    let Some(source) = source else { return };
    mirror.desired.size.required = mirror.desired.size.required.max(source.size());
    mirror.edit_volume(|volume| {
        volume.limits = source.limits();
        volume.annotations = source.seen_annotations().cloned();
        volume.last_backup = source.last_backup().cloned().map(Box::new);
    });
}

fn set_aside(source: &mut Record, end: &FailoverEnd, binding: &Binding, replacement: &ClaimRef) {
    rebind(source, end, binding);
    source.desired.tenure.retain = true;
    source.edit_volume(|volume| {
        volume.replaced_by = vec![replacement.clone().into()];
        volume.annotations = None;
    });
}

/// No kubelet will confirm the end of the pods on the lost node, and a StatefulSet would wait for that for ever.
async fn remove_pods(cx: &Context, claim: &ClaimRef, node: &str) -> Result<()> {
    let api = Api::<Pod>::namespaced(cx.client.clone(), &claim.namespace);
    for pod in pods::with_claim(&cx.client, &claim.namespace, &claim.name).await? {
        if pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(node) {
            delete_exactly("pod", &api, &pod, Some(0)).await?;
        }
    }
    Ok(())
}
