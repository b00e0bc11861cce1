//! Turns another driver's PersistentVolume into one of Cistern's, in place. Every step can be repeated, and the journal
//! says which is next. Until the storage has been taken over, the old PersistentVolume can be put back.

pub mod plan;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, PersistentVolumeSpec};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, PostParams},
};
use serde_json::json;

use self::plan::Plan;
use super::{
    agents::Agents,
    error::{AdminError, Result},
    peer::Layout,
    persistent_volume::{self, PROVISIONED_BY},
    wait::{unless_there, until},
    workload::stop_pods,
};
use crate::{
    controller::provision::{
        Provisioner,
        import::{Import, import_volume},
    },
    kube::{
        api::{call, delete_exactly, patch_exactly, write},
        crds::journals::{Adoption, AdoptionStep},
        error::ApiError,
        events::{Notice, about_claim},
    },
    model::{
        DRIVER_NAME,
        capability::Content,
        claim::Terms,
        error::ModelError,
        failure::Failure,
        id::{Kind, RecordKey},
        limits::IoLimits,
        record::{Record, placement::Storage},
        settings::{Origin, Settings},
        size_range::SizeRange,
    },
    store::Store,
};

const FORMAT_VERSION: u32 = 1;
/// kubelet may need a moment to let go of an LV after its pod has gone.
const IN_USE_ATTEMPTS: usize = 10;

pub struct Adopter {
    pub agents: Agents,
    pub store: Arc<dyn Store>,
    pub provisioner: Arc<Provisioner>,
}

impl Adopter {
    /// If the storage is refused, it rolls back and fails.
    pub async fn carry_out(&self, mut plan: Plan, mut progress: impl FnMut(&str)) -> Result<()> {
        let client = &self.agents.client;
        if !plan.is_begun {
            plan.journal =
                write("create", "the journal", self.journals().create(&PostParams::default(), &plan.journal)).await?;
        }
        loop {
            let next = match plan.journal.spec.step {
                AdoptionStep::RemoveOldVolume => {
                    // Without it no new pod can have the claim, and the old driver is never asked to delete anything.
                    progress("taking the old PersistentVolume away");
                    persistent_volume::withdraw(client, &plan.original).await.map(|()| AdoptionStep::StopPods)?
                }
                AdoptionStep::StopPods => {
                    progress("evicting its pods");
                    stop_pods(client, &plan.claim, "; run this again, or with --roll-back")
                        .await
                        .map(|()| AdoptionStep::TakeOverStorage)?
                }
                AdoptionStep::TakeOverStorage => {
                    progress("taking the storage over");
                    match self.take_over(&plan).await {
                        Err(refusal) if !refusal.is_transient() && self.record(&plan).await?.is_none() => {
                            progress("putting the old PersistentVolume back");
                            return Box::pin(self.roll_back(plan)).await.and(Err(refusal));
                        }
                        taken => taken.map(|()| AdoptionStep::SaveNewVolume)?,
                    }
                }
                AdoptionStep::SaveNewVolume => {
                    progress("saving the new PersistentVolume");
                    Box::pin(self.save_new_volume(&plan)).await.map(|()| AdoptionStep::RemoveOldResource)?
                }
                AdoptionStep::RemoveOldResource => {
                    if let Layout::LogicalVolume { resource, .. } = &plan.layout {
                        progress("removing the old driver's resource");
                        self.remove_old_resource(resource, &plan.original.name_any()).await?;
                    }
                    Notice::normal(about_claim(plan.claim), "Adopted", "its volume is now Cistern's")
                        .post(client)
                        .await;
                    return delete_exactly("the journal", &self.journals(), &plan.journal, None)
                        .await
                        .map_err(AdminError::from);
                }
                AdoptionStep::RollBack => {
                    return Box::pin(self.roll_back(plan))
                        .await
                        .and(
                            Err(ModelError::Waiting("another run; this one has finished rolling back".into()).into()),
                        );
                }
            };
            self.note(&mut plan, next).await?;
        }
    }

    pub async fn roll_back(&self, mut plan: Plan) -> Result<()> {
        let step = plan.journal.spec.step;
        if step != AdoptionStep::RollBack
            && (step > AdoptionStep::TakeOverStorage || self.record(&plan).await?.is_some())
        {
            return Err(ModelError::wrong_use(
                plan.original.name_any(),
                "its storage has been taken over; run `cistern adopt` again to finish",
            )
            .into());
        }
        self.note(&mut plan, AdoptionStep::RollBack).await?;
        persistent_volume::withdraw(&self.agents.client, &plan.original).await?;
        let ObjectMeta { name, labels, annotations, finalizers, .. } = plan.original.metadata;
        let metadata = ObjectMeta { name, labels, annotations, finalizers, ..ObjectMeta::default() };
        unless_there(
            persistent_volume::save(&self.agents.client, metadata, plan.original.spec.unwrap_or_default()).await,
        )?;
        Ok(delete_exactly("the journal", &self.journals(), &plan.journal, None).await?)
    }

    /// It fails if another run has moved the journal on.
    async fn note(&self, plan: &mut Plan, step: AdoptionStep) -> Result<()> {
        let written =
            patch_exactly("the journal", &self.journals(), &plan.journal, json!({"spec": {"step": step}})).await?;
        plan.journal = written.ok_or_else(|| ApiError::Conflict("the journal".into()))?;
        Ok(())
    }

    async fn take_over(&self, plan: &Plan) -> Result<()> {
        for _ in 0..IN_USE_ATTEMPTS {
            let Some(import) = import_of(plan)? else { return Ok(()) };
            match import_volume(&self.provisioner, import).await {
                Err(error) if error.to_string().contains("is in use") => {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
                outcome => return outcome.map(drop).map_err(AdminError::from),
            }
        }
        Err(ModelError::in_use(plan.original.name_any(), "something still has its LV open or mounted").into())
    }

    async fn record(&self, plan: &Plan) -> Result<Option<Record>> {
        let kind = if matches!(plan.layout, Layout::LogicalVolume { .. }) { Kind::Local } else { Kind::Nfs };
        let record = self.store.get(&RecordKey::for_request(kind, &plan.original.name_any(), None)).await?;
        Ok(record.filter(|record| !record.is_doomed()))
    }

    async fn save_new_volume(&self, plan: &Plan) -> Result<()> {
        let ObjectMeta { name, labels, .. } = plan.original.metadata.clone();
        let old = plan.original.spec.clone().unwrap_or_default();
        let read_only =
            old.nfs.as_ref().and_then(|nfs| nfs.read_only).or(old.csi.as_ref().and_then(|csi| csi.read_only));
        let mut spec =
            PersistentVolumeSpec { nfs: None, node_affinity: None, volume_attributes_class_name: None, ..old };
        let source = match (&plan.layout, plan.journal.spec.mount_only) {
            (Layout::Path(attributes), _) => mounted(plan, attributes.clone()),
            (Layout::Directory(directory), true) => mounted(plan, Storage::Nfs(directory.clone()).context()),
            _ => {
                let record =
                    self.record(plan).await?.ok_or_else(|| ModelError::NoSuchVolume(plan.original.name_any()))?;
                spec.node_affinity = persistent_volume::affinity(&record);
                persistent_volume::source(&record)
            }
        };
        spec.csi = Some(CSIPersistentVolumeSource { read_only, ..source });
        if plan.journal.spec.mount_only {
            spec.persistent_volume_reclaim_policy = Some("Retain".into());
        }
        let annotations = Some([(PROVISIONED_BY.into(), DRIVER_NAME.into())].into());
        unless_there(
            persistent_volume::save(
                &self.agents.client,
                ObjectMeta { name, labels, annotations, ..ObjectMeta::default() },
                spec,
            )
            .await,
        )
    }

    /// The LV no longer has the name that the old driver would remove, and without the finalizer it does not try.
    async fn remove_old_resource(&self, resource: &ApiResource, name: &str) -> Result<()> {
        let (client, named) = (&self.agents.client, ListParams::default().fields(&format!("metadata.name={name}")));
        until(&format!("{} {name} to go", resource.kind), async || {
            {
                {
                    let all = Api::<DynamicObject>::all_with(client.clone(), resource);
                    let found = call("list", &resource.plural, async {
                        match all.list(&named).await {
                            // The old driver has been removed, with its definitions.
                            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
                            listed => listed.map(|list| list.items),
                        }
                    });
                    let Some(object) = found.await?.pop() else { return Ok(true) };
                    let api = object
                        .namespace()
                        .map_or(all, |namespace| Api::namespaced_with(client.clone(), &namespace, resource));
                    let annotations = json!({format!("{}/pendingdeletion", resource.group): "true"});
                    let disarm = json!({"metadata": {"finalizers": null, "annotations": annotations}});
                    patch_exactly(&resource.kind, &api, &object, disarm).await?;
                    Ok(delete_exactly(&resource.kind, &api, &object, None).await.map(|()| false)?)
                }
            }
        })
        .await
    }

    fn journals(&self) -> Api<Adoption> {
        Api::all(self.agents.client.clone())
    }
}

fn mounted(plan: &Plan, attributes: BTreeMap<String, String>) -> CSIPersistentVolumeSource {
    CSIPersistentVolumeSource {
        driver: DRIVER_NAME.into(),
        volume_handle: format!("adopted-{}", plan.claim.uid),
        volume_attributes: Some(attributes),
        ..CSIPersistentVolumeSource::default()
    }
}

/// `None` if Cistern is only to mount it.
fn import_of(Plan { journal, original, claim, layout, .. }: &Plan) -> Result<Option<Import>> {
    let spec = original.spec.clone().unwrap_or_default();
    let (storage, name, size) = match layout {
        Layout::LogicalVolume { name, .. } => {
            // The agent finds out which filesystem it is.
            let content = if spec.volume_mode.as_deref() == Some("Block") { Content::Block } else { Content::Ext4 };
            (Storage::Local { pool: journal.spec.pool.clone(), content }, name.clone(), SizeRange::default())
        }
        Layout::Directory(directory) if !journal.spec.mount_only => {
            let capacity = spec.capacity.unwrap_or_default().remove("storage").unwrap_or_default().0;
            let required = capacity.parse().map_err(|problem| ModelError::invalid("its capacity", problem))?;
            (Storage::Nfs(directory.clone()), directory.sub_dir.to_string(), SizeRange { required, limit: None })
        }
        _ => return Ok(None),
    };
    Ok(Some(Import {
        name: original.name_any(),
        node: journal.spec.node.clone(),
        storage,
        origin: Origin { name, managed: true, expected: None },
        size,
        claim: claim.clone(),
        terms: Terms {
            storage_class: spec.storage_class_name,
            attributes_class: None,
            access_modes: spec.access_modes.unwrap_or_default(),
        },
        settings: Settings::default(),
        limits: IoLimits::default(),
    }))
}
