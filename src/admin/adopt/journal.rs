//! The `Adoption` object, which records an adoption's next step. Every write to it is conditional, so of two runs only
//! one goes on.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde_json::json;

use crate::{
    admin::error::{AdminError, Result},
    kube::{
        api::{delete_exactly, list_all, patch_exactly, write},
        claims::{Claims, bound_claim},
        crds::journals::{Adoption, AdoptionStep},
        error::ApiError,
    },
    model::claim::ClaimName,
};

pub const FORMAT_VERSION: u32 = 1;

/// Finds the claim's journal, and the PersistentVolume saved in it. The claim need not exist, since it may have been
/// deleted meanwhile. A journal that cannot be read is passed over, unless the claim is bound to a volume of its name.
pub async fn find_journal(client: &Client, name: &ClaimName) -> Result<Option<(Adoption, PersistentVolume)>> {
    for journal in list_all("Adoptions", &journals(client), None).await? {
        let read = match journal.spec.format_version {
            FORMAT_VERSION => serde_json::from_str(&journal.spec.original).map_err(|error| error.to_string()),
            _ => Err("a newer Cistern has begun it; use that one".into()),
        };
        let original: PersistentVolume = match read {
            Ok(original) => original,
            Err(problem) => {
                let claim = Claims::new(client.clone()).named(&name.namespace, &name.name).await?;
                if claim.is_some_and(|claim| claim.bound_to == journal.metadata.name) {
                    return Err(ApiError::unreadable(format!("Adoption {}", journal.name_any()), problem).into());
                }
                continue;
            }
        };
        if bound_claim(&original).is_some_and(|claim| claim.namespace == name.namespace && claim.name == name.name) {
            return Ok(Some((journal, original)));
        }
    }
    Ok(None)
}

pub async fn create_journal(client: &Client, journal: &Adoption) -> Result<Adoption, ApiError> {
    write("create", "the journal", journals(client).create(&PostParams::default(), journal)).await
}

/// Records the next step. Fails if another run has changed or deleted the journal.
pub async fn set_step(client: &Client, journal: &mut Adoption, step: AdoptionStep) -> Result<()> {
    let written = patch_exactly("the journal", &journals(client), journal, json!({"spec": {"step": step}})).await?;
    *journal = written.ok_or_else(|| AdminError::Superseded("the journal".into()))?;
    Ok(())
}

pub async fn delete_journal(client: &Client, journal: &Adoption) -> Result<()> {
    Ok(delete_exactly("the journal", &journals(client), journal, None).await?)
}

fn journals(client: &Client) -> Api<Adoption> {
    Api::all(client.clone())
}
