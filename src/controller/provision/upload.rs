//! Orders the upload that makes a snapshot a backup.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;

use super::Provisioner;
use crate::{
    controller::error::Result,
    kube::{
        api::{call, unless_gone},
        claims::{Claim, Claims, bound_claim},
    },
    model::{
        annotations::Annotations,
        backup::{
            id::RepositoryName,
            upload::{BackupAge, SavedClaim, Upload},
        },
        claim::ClaimRef,
        record::Record,
    },
    work::clock,
};

/// A claim's labels go into the snapshot's record and into the backup's description.
const MAX_LABELS: usize = 64;

/// Does nothing without a target. Also notes in the volume's record that it is to have backups, so that a first one
/// which never succeeds shows too.
pub(super) async fn order_upload(
    provisioner: &Provisioner,
    snapshot: &mut Record,
    volume: &Record,
    target: Option<&str>,
) -> Result<()> {
    let Some(target) = target else { return Ok(()) };
    let (identity, now) = (&volume.identity, clock::now());
    let found = match provisioner.claims() {
        Some(claims) => claim_of(claims, volume).await?,
        None => None,
    };
    let (reference, claim) = found.unzip();
    let note = |volume: &mut Record| {
        let age = BackupAge { as_of: volume.last_backup().map_or(now, |age| age.as_of), claim: reference.clone() };
        volume.edit_volume(|volume| volume.last_backup = Some(age.into()));
    };
    provisioner.store.amend(volume.id(), &note).await?;
    let repository = RepositoryName::of(volume.id(), &identity.volume_name, identity.claim.as_ref());
    snapshot
        .edit_snapshot(|snapshot| snapshot.upload = Some(Upload { target: target.into(), repository, claim }.into()));
    Ok(())
}

/// The claim that has the volume now, which need not be the one that it was made for.
async fn claim_of(claims: &Claims, volume: &Record) -> Result<Option<(ClaimRef, SavedClaim)>> {
    let bound = claims.volume(&volume.identity.volume_name).await?.as_ref().and_then(bound_claim);
    let Some(reference) = bound.or(volume.identity.claim.clone()) else { return Ok(None) };
    let api = Api::<PersistentVolumeClaim>::namespaced(claims.client().clone(), &reference.namespace);
    let object = call("read claim", &reference, unless_gone(api.get(&reference.name))).await?;
    let object = object.filter(|object| object.metadata.uid.as_ref() == Some(&reference.uid));
    let labels = object.iter().flat_map(|object| object.metadata.labels.clone().unwrap_or_default());
    let labels = labels.filter(|(key, _)| !key.starts_with("velero.io/")).take(MAX_LABELS).collect();
    let (terms, annotations) = match object.map(Claim::from) {
        Some(claim) => (claim.terms, Annotations::lasting(&claim.annotations, true)),
        None => (volume.identity.terms.clone(), [].into()),
    };
    let (namespace, name) = (reference.namespace.clone(), reference.name.clone());
    let (storage_class, access_modes) = (terms.storage_class, terms.access_modes);
    Ok(Some((reference, SavedClaim { namespace, name, storage_class, access_modes, labels, annotations })))
}
