//! The annotations that count for a claim, which differ from its own if Velero has made it.

use std::collections::BTreeMap;

use crate::{
    controller::error::Result,
    kube::{
        claims::{Claim, Claims},
        events::{Notice, about_claim},
        velero::{Restored, target_of_download},
    },
    model::{annotations::Annotations, settings::SETTING_KEYS},
};

/// A restored claim gets its data from the backup, whatever its first volume was cloned, imported or mirrored from. A
/// data mover's own claim gets the settings of the claim that its volume is for.
pub(super) async fn annotations_for(claims: &Claims, claim: &Claim, has_source: bool) -> Result<Annotations> {
    let Some(restored) = &claim.restored else { return Ok(Annotations::parse(&claim.annotations)?) };
    let mut all = claim.annotations.clone();
    if let Restored::ForDownload(name) = restored
        && let Some(target) = target_of_download(claims.client(), &claim.reference.namespace, name).await?
        && let Some(target) = claims.named(&target.namespace, &target.name).await?
    {
        all.extend(settings_in(target.annotations));
    }
    let lasting = Annotations::lasting(&all, has_source);
    let ignored: Vec<&str> = all.keys().filter(|name| !lasting.contains_key(*name)).map(String::as_str).collect();
    Annotations::parse(&all)?;
    if !ignored.is_empty() {
        let message = format!("Velero has restored this claim, so these do not apply: {}", ignored.join(", "));
        Notice::normal(about_claim(claim.reference.clone()), "AnnotationsIgnored", message).post(claims.client()).await;
    }
    Ok(Annotations::parse(&lasting)?)
}

fn settings_in(all: BTreeMap<String, String>) -> impl Iterator<Item = (String, String)> {
    let is_setting =
        |name: &str| Annotations::key_of(name).is_some_and(|key| key == "fileSystem" || SETTING_KEYS.contains(&key));
    all.into_iter().filter(move |(name, _)| is_setting(name))
}
