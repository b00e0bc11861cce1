//! Finds the Secrets of a new encrypted volume, so that a class without one is refused before any storage is made.

use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::{Api, ResourceExt};

use crate::{
    controller::error::Result,
    kube::{
        api::{call, unless_gone},
        claims::{Claim, Claims},
        class_secrets::name_secrets,
    },
    model::{names::is_plain_name, settings::Settings},
};

/// Does nothing for a plain volume, or for one without a claim or a class.
pub(super) async fn find_secrets(
    settings: &mut Settings,
    volume: &str,
    claim: Option<(&Claims, &Claim)>,
) -> Result<()> {
    let (Some(encryption), Some((claims, claim))) = (&mut settings.encryption, claim) else { return Ok(()) };
    let Some(class) = claim.terms.storage_class.as_ref().filter(|name| is_plain_name(name, 253)) else { return Ok(()) };
    let (client, reference) = (claims.client(), &claim.reference);
    let class = call("read class", class, unless_gone(Api::<StorageClass>::all(client.clone()).get(class))).await?;
    // `Claim` has only Cistern's annotations, and a template can name any.
    let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &reference.namespace);
    let object = call("read claim", reference, unless_gone(api.get(&reference.name))).await?;
    if let Some((class, object)) = class.zip(object) {
        name_secrets(encryption, &class, volume, &reference.clone().into(), object.annotations())?;
    }
    Ok(())
}
