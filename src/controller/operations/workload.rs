//! A claim whose volume is about to be replaced or overwritten, and the pods that have to stop for that.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolume, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, ResourceExt,
    core::{Selector, SelectorExt},
};
use tokio::time::{Instant, sleep};

use super::{
    context::Context,
    observer::Observer,
    wait::{until, until_after},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        api::list_all,
        claims::{Claims, bound_claim},
        error::ApiError,
        object::Object,
        pods,
    },
    model::{
        claim::{ClaimName, ClaimRef},
        error::ModelError,
        failure::Failure,
        id::VolumeId,
        intake::Progress,
        share::server_name,
    },
};

const BUDGET_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Which of a claim's pods must stop.
#[derive(Clone, Copy)]
pub enum Stopping {
    All,
    /// Those that run, or were made by this time, in Unix seconds.
    StartedBy(i64),
}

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
            return Err(ControllerError::Budget { claim: name.to_string(), budget: budget.name_any() });
        }
    }
    Ok(())
}

/// Repeats `check` for up to `patience`, while a disruption budget is all that it objects to.
pub async fn within_budgets<T, F>(patience: Duration, observer: &dyn Observer, check: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + patience;
    loop {
        match Box::pin(check()).await {
            Err(objection @ ControllerError::Budget { .. }) if Instant::now() < deadline => {
                observer.show(&Progress::default(), Some(&objection.to_string())).await?;
            }
            outcome => return outcome,
        }
        sleep(BUDGET_POLL_INTERVAL).await;
    }
}

/// Lists the pods that use any of the claims and have not ended. The claims must be of one namespace.
pub async fn pods_of(client: &Client, names: &[ClaimName]) -> Result<Vec<Pod>> {
    let Some(first) = names.first() else { return Ok(Vec::new()) };
    let mut all = list_all("pods", &Api::<Pod>::namespaced(client.clone(), &first.namespace), None).await?;
    all.retain(|pod| {
        !pods::has_ended(pod) && pods::claims_of(pod).any(|claim| names.iter().any(|name| name.name == claim))
    });
    Ok(all)
}

/// Evicts the claim's pods, and waits for them to end.
pub async fn stop_pods(client: &Client, claim: &ClaimRef, stopping: Stopping, observer: &dyn Observer) -> Result<()> {
    let all = pods::with_claim(client, &claim.namespace, &claim.name).await?;
    let grace = all.iter().filter_map(|pod| pod.spec.as_ref()?.termination_grace_period_seconds).max();
    let grace = Duration::from_secs(grace.unwrap_or(0).unsigned_abs()).min(Duration::from_hours(24));
    let must_stop = |pod: &Pod| match stopping {
        Stopping::All => true,
        Stopping::StartedBy(time) => {
            pods::is_running(pod) || pod.creation_timestamp().is_none_or(|made| made.0.as_second() <= time)
        }
    };
    until_after(grace, &format!("the pods of claim {claim} to end"), || async move {
        let mut pods = pods::with_claim(client, &claim.namespace, &claim.name).await?;
        pods.retain(|pod| pods::may_have_mounts(pod) && must_stop(pod));
        let mut obstacle = pods.first().map(|pod| format!("waiting for pod {} to end", pod.name_any()));
        for pod in &pods {
            match pods::evict(client, pod).await {
                // A disruption budget may forbid the eviction for a while.
                Err(error) if error.is_transient() => obstacle = Some(error.to_string()),
                evicted => evicted?,
            }
        }
        observer.show(&Progress::default(), obstacle.as_deref()).await?;
        Ok(pods.is_empty())
    })
    .await
}

/// Stops the server of a share that is fenced, once its clients have sent their last writes and unmounted it. The shares'
/// reconciler starts it again after the fence. Any other volume is left alone.
pub async fn stop_server(cx: &Context, id: &VolumeId, observer: &dyn Observer) -> Result<()> {
    if !id.is_share() {
        return Ok(());
    }
    let server = &Object::<StatefulSet>::namespaced(&cx.client, &cx.home, server_name(id));
    until(&format!("the clients and the server of share {id} to stop"), || async move {
        let nodes = cx.store().nodes().all();
        let client = nodes.iter().find(|node| node.up && node.report.published.contains(&id.to_string()));
        let obstacle = client.map(|node| format!("a pod on node {} has it", node.name));
        observer.show(&Progress::default(), obstacle.as_deref()).await?;
        if let Some(found) = server.get().await?.filter(|_| obstacle.is_none()) {
            server.delete(&found.metadata).await?;
        }
        Ok(obstacle.is_none())
    })
    .await
}

pub fn refuse(name: &ClaimName, problem: impl std::fmt::Display) -> ControllerError {
    ModelError::invalid(format!("claim {name}"), problem).into()
}
