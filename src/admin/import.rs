//! `cistern import`: makes a claim for an LV or a directory that exists already. A run that is cut short can be
//! repeated.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::{Api, Client, api::PostParams};
use serde_json::json;

use super::error::Result;
use crate::{
    controller::{
        operations::{persistent_volume, wait::unless_there},
        provision::{
            Provisioner,
            import::{Import, import_volume},
            placement::Requirement,
            scheduling::node_for_import,
        },
    },
    kube::{
        api::write, claims::Claims, class_secrets::name_secrets, classes::class_named, error::ApiError,
        events::about_claim,
    },
    model::{
        DRIVER_NAME,
        annotations::Annotations,
        capability::{Access, Capability, Sharing},
        claim::{ClaimName, ClaimRef, Terms},
        error::ModelError,
        id::digest,
        limits::IoLimits,
        mount_options::MountOptions,
        parameters::Parameters,
        record::Record,
        resolve::{point_at, resolve},
        settings::{Origin, Settings},
        size_range::SizeRange,
    },
};

pub struct ImportAsClaim {
    /// The name of the LV, or the path of the directory on its export.
    pub original: String,
    pub claim: ClaimName,
    pub class: String,
    pub node: Option<String>,
    pub block: bool,
    pub managed: bool,
}

impl ImportAsClaim {
    /// Creates the record, the PersistentVolume and the claim. The claim comes last, when the size is known and nothing
    /// can be refused any more.
    pub async fn run(self, client: &Client, provisioner: &Provisioner) -> Result<Record> {
        let (name, claim) = (format!("import-{}", digest(&[&self.claim.to_string(), &self.original])), &self.claim);
        let existing = Claims::new(client.clone()).named(&claim.namespace, &claim.name).await?;
        if existing.is_some_and(|claim| claim.bound_to.as_ref() != Some(&name)) {
            return Err(
                ModelError::Exists { what: format!("claim {claim}"), difference: "another volume".into() }.into()
            );
        }
        let class = class_named(client, &self.class).await?.filter(|class| class.provisioner == DRIVER_NAME);
        let class = class
            .ok_or_else(|| ModelError::invalid("--class", format!("Cistern has no StorageClass {:?}", self.class)))?;
        if Parameters::parse(&class.parameters.clone().unwrap_or_default())?.replicas()? > 1 {
            return Err(ModelError::invalid(
                "--class",
                "an import gets replicas afterwards; name a class without them",
            )
            .into());
        }
        let mut import = self.import(name.clone(), &class, provisioner)?;
        if let Some(encryption) = &mut import.settings.encryption {
            name_secrets(encryption, &class, &name, claim, &BTreeMap::new())?;
        }
        let modes = import.terms.access_modes.clone();
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &claim.namespace);
        let make_claim = async |bytes: u64, dry_run| {
            let spec = json!({
                "accessModes": modes,
                "resources": {"requests": {"storage": bytes.to_string()}},
                "storageClassName": self.class,
                "volumeMode": if self.block { "Block" } else { "Filesystem" },
                "volumeName": name,
            });
            let object = serde_json::from_value(json!({"metadata": {"name": claim.name}, "spec": spec}));
            let object = object.map_err(|error| ApiError::unreadable("the claim", error))?;
            let params = PostParams { dry_run, field_manager: None };
            unless_there(write("create claim", claim, api.create(&params, &object)).await)
        };
        // A dry run finds a missing namespace now, before the storage is touched.
        make_claim(1 << 30, true).await?;

        let mut awaited = about_claim(import.claim.clone());
        awaited.uid = None;
        let record = import_volume(provisioner, import).await?;
        let policy = class.reclaim_policy.as_deref().unwrap_or("Delete");
        unless_there(persistent_volume::create(client, &name, &record, awaited, policy).await)?;
        make_claim(record.size().0, false).await?;
        Ok(record)
    }

    fn import(&self, name: String, class: &StorageClass, provisioner: &Provisioner) -> Result<Import> {
        let mut parameters = class.parameters.clone().unwrap_or_default();
        // subDir says where new volumes go, which has no bearing on an import.
        parameters.retain(|key, _| !key.eq_ignore_ascii_case("subDir"));
        let parameters = Parameters::parse(&parameters)?;
        let options = MountOptions::parse(&class.mount_options.clone().unwrap_or_default())?;
        let access = if self.block { Access::Block } else { Access::Mount { fs_type: None, options, group: None } };
        let capability = Capability { access, sharing: Sharing::OneNode, read_only: false };
        let mut config = resolve(&name, &[capability], true, &parameters, &Annotations::default())?;
        let origin =
            Origin { name: point_at(&mut config.storage, &self.original)?, managed: self.managed, expected: None };
        let ClaimName { namespace, name: claim } = self.claim.clone();
        let mode = if parameters.is_nfs() { "ReadWriteMany" } else { "ReadWriteOnce" };
        Ok(Import {
            name,
            node: node_for_import(&*provisioner.store, &config.storage, self.node.as_deref(), &Requirement::default())?,
            storage: config.storage,
            origin,
            size: SizeRange::default(),
            // The claim does not exist yet, so it has no UID.
            claim: ClaimRef { namespace, name: claim, uid: "imported".into() },
            terms: Terms {
                storage_class: Some(self.class.clone()),
                attributes_class: None,
                access_modes: vec![mode.into()],
            },
            settings: if self.managed {
                config.settings
            } else {
                Settings { encryption: config.settings.encryption, ..Settings::default() }
            },
            limits: IoLimits::default(),
        })
    }
}
