//! A claim whose PersistentVolume is about to be replaced, and the pods that have to stop for that.

use std::time::Duration;

use k8s_openapi::api::{
    core::v1::{PersistentVolume, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{
    error::{AdminError, Result},
    wait::until_after,
};
use crate::{
    kube::{
        api::list_all,
        claims::{Claims, bound_claim},
        error::ApiError,
        pods,
    },
    model::{
        claim::{ClaimName, ClaimRef},
        error::ModelError,
        failure::Failure,
    },
};

/// Reads the PersistentVolume that the claim is bound to. Fails unless each names the other.
pub async fn volume_of(client: &Client, name: &ClaimName) -> Result<PersistentVolume> {
    let claims = Claims::new(client.clone());
    let claim = claims.named(&name.namespace, &name.name).await?.ok_or_else(|| refuse(name, "it does not exist"))?;
    if claim.terminating {
        return Err(refuse(name, "it is being deleted"));
    }
    let volume_name = claim.bound_to.ok_or_else(|| refuse(name, "it is not bound"))?;
    let volume = claims.volume(&volume_name).await?.ok_or_else(|| refuse(name, "its PersistentVolume is missing"))?;
    if bound_claim(&volume) != Some(claim.reference) {
        return Err(refuse(name, "the PersistentVolume that it names is another claim's"));
    }
    Ok(volume)
}

/// Fails if a pod has no owner to start it again, or a disruption budget protects the pods. No pod can start while the
/// claim has no volume, so a budget must let all of them go at once.
pub async fn check_stoppable(client: &Client, name: &ClaimName, pods: &[Pod]) -> Result<()> {
    if let Some(pod) = pods.iter().find(|pod| pod.owner_references().is_empty()) {
        return Err(refuse(name, format!("nothing would start pod {} again; delete it first", pod.name_any())));
    }
    let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), &name.namespace);
    for budget in list_all("PodDisruptionBudgets", &budgets, None).await? {
        let Some(selector) = budget.spec.clone().and_then(|spec| spec.selector) else { continue };
        let selector =
            Selector::try_from(selector).map_err(|error| ApiError::unreadable("a budget's selector", error))?;
        let covered = pods.iter().filter(|pod| selector.matches(pod.labels())).count();
        let allowed = budget.status.as_ref().map_or(0, |status| status.disruptions_allowed);
        if covered > usize::try_from(allowed).unwrap_or(0) {
            let budget = budget.name_any();
            return Err(refuse(name, format!("disruption budget {budget} does not let all of its pods stop at once")));
        }
    }
    Ok(())
}

/// Evicts the claim's pods, and waits for them to end. `advice` is appended to the error for a timeout.
pub async fn stop_pods(client: &Client, claim: &ClaimRef, advice: &str) -> Result<()> {
    let awaited = format!("the pods of claim {claim} to end{advice}");
    let all = pods::with_claim(client, &claim.namespace, &claim.name).await?;
    let grace = all.iter().filter_map(|pod| pod.spec.as_ref()?.termination_grace_period_seconds).max();
    let grace = Duration::from_secs(grace.unwrap_or(0).unsigned_abs()).min(Duration::from_hours(24));
    until_after(grace, &awaited, async || {
        let mut pods = pods::with_claim(client, &claim.namespace, &claim.name).await?;
        pods.retain(pods::may_have_mounts);
        for pod in &pods {
            match pods::evict(client, pod).await {
                // A disruption budget may forbid the eviction for a while.
                Err(error) if error.is_transient() => {}
                evicted => evicted?,
            }
        }
        Ok(pods.is_empty())
    })
    .await
}

pub fn refuse(name: &ClaimName, problem: impl std::fmt::Display) -> AdminError {
    ModelError::invalid(format!("claim {name}"), problem).into()
}
