//! Finds the claim that a CreateVolume is for, whose annotations can override its class.

use std::sync::Arc;

use kube::Client;

use crate::kube::{
    claim_index::ClaimIndex,
    claims::{Claim, Claims},
    error::Result,
};

const UID_BYTES: usize = 36;

#[derive(Clone)]
pub struct Tenants {
    claims: Claims,
    index: ClaimIndex,
}

impl Tenants {
    /// For a command, which has no watch: claims are read live.
    pub fn new(client: Client) -> Self {
        Self::with_index(client, ClaimIndex::default())
    }

    pub fn with_index(client: Client, index: ClaimIndex) -> Self {
        Self { claims: Claims::new(client), index }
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
