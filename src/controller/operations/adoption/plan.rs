//! An `Adoption`, and what the PersistentVolume in it says.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Client, ResourceExt};

use super::layout::{Layout, layout_of};
use crate::{
    controller::{error::Result, operations::journal::Journal},
    kube::{
        claims::{Claims, bound_claim},
        crds::operations::Adoption,
        error::ApiError,
    },
    model::claim::{ClaimName, ClaimRef},
};

pub struct Plan {
    pub journal: Journal<Adoption>,
    /// The old driver's PersistentVolume.
    pub original: PersistentVolume,
    pub claim: ClaimRef,
    pub layout: Layout,
}

impl Plan {
    pub fn of(journal: Journal<Adoption>) -> Result<Self> {
        let unreadable = |problem: String| ApiError::unreadable(format!("Adoption {}", journal.name_any()), problem);
        let original = serde_json::from_str(&journal.spec.original).map_err(|error| unreadable(error.to_string()))?;
        let claim = bound_claim(&original).ok_or_else(|| unreadable("it names no claim".into()))?;
        Ok(Self { layout: layout_of(&original)?, journal, original, claim })
    }

    /// Finds the claim's adoption. The claim need not exist, since it may have been deleted meanwhile. An Adoption that
    /// cannot be read is passed over, unless the claim is bound to a volume of its name.
    pub async fn under_way(client: &Client, name: &ClaimName) -> Result<Option<Self>> {
        for object in Journal::<Adoption>::all_open(client).await? {
            let volume_name = object.metadata.name.clone();
            match Journal::decode(client, object).map_err(Into::into).and_then(Self::of) {
                Ok(plan) if *name == plan.claim.clone().into() => return Ok(Some(plan)),
                Ok(_) => {}
                Err(error) => {
                    let claim = Claims::new(client.clone()).named(&name.namespace, &name.name).await?;
                    if claim.is_some_and(|claim| claim.bound_to == volume_name) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(None)
    }
}
