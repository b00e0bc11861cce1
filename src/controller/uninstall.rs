//! What a controller does last when Cistern is being uninstalled: it removes the finalizers from claims, which nothing
//! else ever would. No volume leaks, since a Provisional record names its claim, and the next controller decides on
//! that record.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, PersistentVolumeClaim},
};
use kube::{Api, Client, Resource, ResourceExt};

use crate::kube::{
    api::{call, list_each, set_finalizer, unless_gone},
    claims::{Claim, Claims},
    error::Result,
};

/// The external provisioner puts this on the source of a clone. That provisioner is a sidecar, and goes with the
/// controller.
const CLONING_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";
/// Each replica does the same at about the same time, so conflicts are common.
const ATTEMPTS: usize = 5;

pub struct Uninstall {
    pub client: Client,
    pub namespace: String,
    /// The name of the controllers' Deployment.
    pub deployment: String,
}

impl Uninstall {
    /// Releases every claim if Cistern is being uninstalled. Call this only once the process can no longer guard a
    /// claim.
    pub async fn release_claims_if_under_way(&self) -> Result<()> {
        if !self.is_under_way().await? {
            return Ok(());
        }
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            outcome = Ok(());
            for claim in self.held_claims().await? {
                outcome = outcome.and(self.release(claim).await);
            }
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Whether the Deployment or its namespace is being deleted. A namespace loses its pods before its Deployments.
    async fn is_under_way(&self) -> Result<bool> {
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
        let deployment = call("read Deployment", &self.deployment, unless_gone(deployments.get(&self.deployment)));
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let namespace = call("read namespace", &self.namespace, unless_gone(namespaces.get(&self.namespace)));
        Ok(is_gone_or_terminating(deployment.await?) || is_gone_or_terminating(namespace.await?))
    }

    async fn held_claims(&self) -> Result<Vec<PersistentVolumeClaim>> {
        let mut held = Vec::new();
        let note = |claim: PersistentVolumeClaim| {
            if is_being_cloned(&claim) || Claim::from(claim.clone()).is_guarded() {
                held.push(claim);
            }
        };
        list_each("claims", &Api::all(self.client.clone()), None, note).await?;
        Ok(held)
    }

    async fn release(&self, object: PersistentVolumeClaim) -> Result<()> {
        let claim = Claim::from(object.clone());
        let is_our_source = is_being_cloned(&object) && self.has_our_volume(&claim).await?;
        if !is_our_source && !claim.is_guarded() {
            return Ok(());
        }
        if is_our_source {
            let api = Api::namespaced(self.client.clone(), &claim.reference.namespace);
            set_finalizer("claim", &api, &object, CLONING_FINALIZER, false).await?;
        }
        // If the claim had both finalizers, this write conflicts, and the next attempt makes it.
        if claim.is_guarded() {
            Claims::new(self.client.clone()).release(&claim).await?;
        }
        tracing::info!(claim = %claim.reference, "released, since Cistern is being uninstalled");
        Ok(())
    }

    /// Whether the claim is bound to a volume of Cistern's. Its annotations do not tell: an adopted claim names its
    /// former driver.
    async fn has_our_volume(&self, claim: &Claim) -> Result<bool> {
        let handle = Claims::new(self.client.clone()).bound_handle(claim).await?;
        Ok(handle.is_some_and(|handle| !handle.is_empty()))
    }
}

fn is_gone_or_terminating(object: Option<impl Resource>) -> bool {
    object.is_none_or(|object| object.meta().deletion_timestamp.is_some())
}

fn is_being_cloned(claim: &PersistentVolumeClaim) -> bool {
    claim.finalizers().iter().any(|finalizer| finalizer == CLONING_FINALIZER)
}
