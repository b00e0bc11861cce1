//! Finds the Secrets of a new encrypted volume, so that a class without one is refused before any storage is made.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, ResourceExt};

use crate::{
    controller::error::Result,
    kube::{
        api::{call, unless_gone},
        claims::{Claim, Claims},
        class_secrets::name_secrets,
        classes::class_of,
    },
    model::settings::Settings,
};

/// Does nothing for a plain volume, or for one without a claim or a class.
pub(super) async fn find_secrets(
    settings: &mut Settings,
    volume: &str,
    claim: Option<(&Claims, &Claim)>,
) -> Result<()> {
    let (Some(encryption), Some((claims, claim))) = (&mut settings.encryption, claim) else { return Ok(()) };
    let (client, reference) = (claims.client(), &claim.reference);
    let Some(class) = class_of(client, &claim.terms).await? else { return Ok(()) };
    // `Claim` has only Cistern's annotations, and a template can name any.
    let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &reference.namespace);
    let object = call("read claim", reference, unless_gone(api.get(&reference.name))).await?;
    if let Some(object) = object {
        name_secrets(encryption, &class, volume, &reference.clone().into(), object.annotations())?;
    }
    Ok(())
}
