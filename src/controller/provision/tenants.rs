//! What provisioning knows of tenants: their claims, whose annotations can override a class, their pods and their limits.

use std::sync::Arc;

use kube::Client;

use crate::kube::{
    allowances::Allowances,
    claim_index::ClaimIndex,
    claims::{Claim, Claims},
    error::Result,
    unscheduled_pods::UnscheduledPods,
};

const UID_BYTES: usize = 36;

#[derive(Clone)]
pub struct Tenants {
    pub claims: Claims,
    pub index: ClaimIndex,
    pub allowances: Allowances,
    pub unscheduled: UnscheduledPods,
    /// The namespace that Cistern is installed in.
    pub home: String,
}

impl Tenants {
    /// For an administrator's command, which has no watch and no limit: claims are read live.
    pub fn for_command(client: Client) -> Self {
        let (index, allowances, unscheduled) = Default::default();
        Self { home: client.default_namespace().into(), claims: Claims::new(client), index, allowances, unscheduled }
    }

    pub(super) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// Returns the claim that a volume of this name is for. A request may leave out the claim's name, but the volume's
    /// name always ends in the claim's UID.
    pub(super) async fn claim_for(&self, volume_name: &str, named: Option<(&str, &str)>) -> Result<Option<Arc<Claim>>> {
        let Some((namespace, name)) = named else {
            let uid = volume_name.len().checked_sub(UID_BYTES).and_then(|start| volume_name.get(start..));
            return Ok(match uid.filter(|uid| uid.parse::<uuid::Uuid>().is_ok()) {
                Some(uid) => self.index.with_uid(uid).await,
                None => None,
            });
        };
        let has_its_uid = |claim: &Arc<Claim>| volume_name.ends_with(&claim.reference.uid);
        match self.index.named(namespace, name).filter(has_its_uid) {
            None => Ok(self.claims.named(namespace, name).await?.map(Arc::new).filter(has_its_uid)),
            seen => Ok(seen),
        }
    }
}
