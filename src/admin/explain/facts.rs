//! All that there is to read about one claim.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client,
    api::{ApiResource, GroupVersionKind},
    core::DeserializeGuard,
};

use super::{
    installation::{Installation, is_ignored},
    warnings::Warnings,
};
use crate::{
    admin::error::Result,
    kube::{
        api::{call, list_all, unless_gone},
        claims::{Claim, Claims},
        classes::class_of,
        crds::{
            mirrors::MirrorRelationship,
            operations::{Move, Operation},
        },
        object::dynamic_api,
        pods,
    },
    model::{
        claim::ClaimName, error::ModelError, handle::Handle, names::is_plain_name, parameters::Parameters,
        record::Record, size::Bytes,
    },
    store::Store,
};

pub enum DataSource {
    Snapshot(String),
    /// Another claim, and whether it is bound. `None` if it does not exist.
    Claim(String, Option<bool>),
}

pub struct Facts {
    pub claim: Claim,
    pub size: Bytes,
    pub class: Option<StorageClass>,
    /// The handle of the claim's PersistentVolume. Empty for another driver's volume.
    pub handle: Option<String>,
    pub record: Option<Arc<Record>>,
    /// The record has waited for its agent, and nothing has happened.
    pub is_ignored: bool,
    pub journal: Option<Move>,
    pub relationship: Option<MirrorRelationship>,
    /// The pods that use the claim and have not ended.
    pub pods: Vec<Pod>,
    pub installation: Arc<Installation>,
    /// What the claim is to be filled from, until it is bound.
    pub source: Option<DataSource>,
    /// The VolumeAttributesClass that the claim names, if there is none of that name.
    pub missing_attributes_class: Option<String>,
    pub warnings: Warnings,
}

impl Facts {
    /// Returns `None` if the claim does not exist.
    pub async fn read(
        client: &Client,
        store: &dyn Store,
        installation: Arc<Installation>,
        name: &ClaimName,
    ) -> Result<Option<Self>> {
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &name.namespace);
        let Some(object) = call("read claim", name, unless_gone(api.get(&name.name))).await? else { return Ok(None) };
        let requests = object.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
        let size = requests.and_then(|quantity| quantity.0.parse().ok()).unwrap_or_default();
        let spec = object.spec.clone().unwrap_or_default();
        let claim = Claim::from(object);
        let class = class_of(client, &claim.terms).await?;
        let handle = Claims::new(client.clone()).bound_handle(&claim).await?;
        let id = handle.as_deref().and_then(|handle| Handle::parse(handle).claimed_volume());
        let is_of_claim = |record: &&Arc<Record>| match &handle {
            Some(_) => Some(record.id()) == id.as_ref(),
            None => record.identity.claim.as_ref() == Some(&claim.reference),
        };
        let record =
            installation.inventory.records.iter().filter(is_of_claim).min_by_key(|record| record.is_doomed()).cloned();
        let is_ignored = is_ignored(store, record.as_deref()).await?;
        let mut pods = pods::with_claim(client, &name.namespace, &name.name).await?;
        pods.retain(|pod| !pods::has_ended(pod));
        let warnings = Warnings::read(client, &name.namespace).await?;
        let journals: Vec<DeserializeGuard<Move>> = list_all("Moves", &Api::all(client.clone()), None).await?;
        let relationships: Vec<MirrorRelationship> =
            list_all("MirrorRelationships", &Api::namespaced(client.clone(), &name.namespace), None).await?;
        Ok(Some(Self {
            journal: journals
                .into_iter()
                .filter_map(|journal| journal.0.ok())
                .find(|journal| journal.spec.claim == name.to_string() && !journal.phase().has_ended()),
            relationship: relationships.into_iter().find(|found| found.spec.local() == name.name),
            source: if claim.bound_to.is_none() { data_source(&api, &spec).await? } else { None },
            missing_attributes_class: missing_attributes_class(client, spec).await?,
            claim,
            size,
            class,
            handle,
            record,
            is_ignored,
            pods,
            installation,
            warnings,
        }))
    }

    /// The class's parameters, or `None` if the claim has no class.
    pub fn parameters(&self) -> Option<Result<Parameters, ModelError>> {
        self.class.as_ref().map(|class| Parameters::parse(&class.parameters.clone().unwrap_or_default()))
    }
}

async fn data_source(
    claims: &Api<PersistentVolumeClaim>,
    spec: &PersistentVolumeClaimSpec,
) -> Result<Option<DataSource>> {
    let Some(source) = &spec.data_source else { return Ok(None) };
    Ok(match (source.kind.as_str(), source.name.clone()) {
        ("VolumeSnapshot", name) => Some(DataSource::Snapshot(name)),
        ("PersistentVolumeClaim", name) if is_plain_name(&name, 253) => {
            let found = call("read claim", &name, unless_gone(claims.get(&name))).await?;
            Some(DataSource::Claim(name, found.map(|claim| Claim::from(claim).bound_to.is_some())))
        }
        _ => None,
    })
}

async fn missing_attributes_class(client: &Client, spec: PersistentVolumeClaimSpec) -> Result<Option<String>> {
    let Some(name) = spec.volume_attributes_class_name.filter(|name| is_plain_name(name, 253)) else { return Ok(None) };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("storage.k8s.io", "v1", "VolumeAttributesClass"));
    // Kubernetes 1.33 does not serve this version at all.
    let found = call("read class", &name, dynamic_api(client, &resource, None).get_opt(&name)).await?;
    Ok(found.is_none().then_some(name))
}
