//! CreateVolume: guard the claim, write or join the record, and wait for its agent.

use std::sync::atomic::Ordering;

use super::{
    Provisioner,
    import::Import,
    placement::{
        Requirement, {self},
    },
    watch::Watch,
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::Claim,
    model::{
        annotations::Annotations,
        capability::Capability,
        error::ModelError,
        id::{Kind, RecordKey, VolumeId},
        limits::IoLimits,
        parameters::{Parameters, parse_flag},
        record::{Record, Spec, State, Storage},
        resolve::{Seed, VolumeConfig, resolve},
        size::SizeRange,
    },
};

pub struct CreateVolume {
    pub name: String,
    pub size: SizeRange,
    pub capabilities: Vec<Capability>,
    pub parameters: Parameters,
    pub requirement: Requirement,
    pub source: Option<Source>,
    pub limits: IoLimits,
}

pub enum Source {
    Volume(String),
    Snapshot(String),
}

pub struct Created {
    pub record: Record,
    /// In place of the volume's id, for a claim that shares another's volume.
    pub granted_handle: Option<String>,
}

impl Provisioner {
    pub async fn create(&self, mut request: CreateVolume) -> Result<Created> {
        let claim = match self.tenants() {
            Some(tenants) => tenants.claim_for(&request.name, request.parameters.claim()?).await?,
            None => None,
        };
        let annotations =
            claim.as_ref().map(|claim| Annotations::parse(&claim.annotations)).transpose()?.unwrap_or_default();
        let config =
            resolve(&request.name, &request.capabilities, request.source.is_some(), &request.parameters, &annotations)?;
        if config.storage.kind() == Kind::Nfs {
            request.limits.check_nfs()?;
        }
        let record = match (&config.seed, claim.as_deref()) {
            (Seed::SharedFrom(from), Some(claim)) => return self.grant(&request, claim, from).await,
            (Seed::Import { .. }, Some(claim)) if claim.terminating => {
                return Err(
                    ModelError::wrong_use(&claim.reference, "it is being deleted, and so imports nothing").into()
                );
            }
            (Seed::Import { origin, node }, Some(claim)) => {
                let import = Import {
                    name: request.name.clone(),
                    node: self.node_for_import(&config.storage, node.as_deref(), &request.requirement)?,
                    storage: config.storage,
                    origin: origin.clone(),
                    size: request.size,
                    claim: claim.reference.clone(),
                    terms: claim.terms.clone(),
                    settings: config.settings,
                    limits: request.limits,
                };
                self.import(import).await?
            }
            _ => {
                if config.is_share && !self.has_shares {
                    let problem =
                        "shares need a cluster, and a controller that runs with --share-config, as the chart's does";
                    return Err(ModelError::invalid("readWriteMany", problem).into());
                }
                if config.is_share && config.seed != Seed::Nothing {
                    // A copy is made beside its source, and its pods can be anywhere.
                    request.requirement = Requirement::default();
                }
                self.create_own(&request, &config, claim.as_deref()).await?
            }
        };
        Ok(Created { record, granted_handle: None })
    }

    async fn check_policies(&self, VolumeConfig { settings, .. }: &VolumeConfig) -> Result<()> {
        match self.tenants() {
            Some(tenants) => tenants.check_policies(settings).await,
            None if settings.snapshot_policy.is_some() => {
                Err(ModelError::invalid("snapshotPolicy", "it needs a cluster").into())
            }
            None => Ok(()),
        }
    }

    async fn create_own(&self, request: &CreateVolume, config: &VolumeConfig, seen: Option<&Claim>) -> Result<Record> {
        let kind = config.storage.kind();
        let guarded = self.guard.as_ref().zip(request.parameters.claim()?);
        let node = request.requirement.only_node().filter(|_| guarded.is_some() && kind == Kind::Local);
        let key = RecordKey::for_request(kind, &request.name, node);
        let mut watch = Watch::start(&*self.store, &key);

        let claim = match guarded {
            Some((guard, (namespace, name))) => {
                guard.begin_create_volume(namespace, name, &request.name).await.map(Some)
            }
            None => Ok(None),
        };
        let record = match (claim, self.store.get(&key).await?) {
            // A replay, after the claim was bound.
            (Err(ControllerError::ClaimUnusable { .. }), Some(record)) if record.spec.state == State::Kept => record,
            (Err(error), _) => return Err(error),
            (Ok(_), Some(record)) => record,
            (Ok(claim), None) => {
                self.check_policies(config).await?;
                let ignores_orphans = ignores_orphans(seen)?;
                if let (Some((claim, _)), Some(tenants), false) = (&claim, self.tenants(), ignores_orphans) {
                    self.check_no_namesake(&tenants, claim).await?;
                }
                let state = if claim.is_some() { State::Provisional } else { State::Kept };
                let (claim, terms) = claim.unzip();
                let mut spec = match (&config.seed, seen) {
                    (Seed::Mirror(name), Some(claim)) => self.mirror_spec(request, config, key, claim, name).await?,
                    _ => self.volume_spec(request, config, key, self.source(request, config, seen).await?)?,
                };
                if config.is_share {
                    spec.volume_id = spec.volume_id.into_share();
                }
                self.create_or_join(Spec {
                    state,
                    claim,
                    terms: terms.unwrap_or_default(),
                    limits: request.limits,
                    ignores_orphans,
                    ..spec
                })
                .await?
            }
        };
        if record.spec.origin.is_some() {
            // Its claim has gone or changed. A PersistentVolume made now would be released, and the data deleted.
            return Err(exists(request, "storage that another claim imported"));
        }
        if record.spec.state == State::Retired {
            return Err(
                ModelError::Busy { volume: record.id().to_string(), with: "its record is being retired" }.into()
            );
        }
        // The annotations that it was made by may have been edited since.
        if !record.is_doomed() && !record.spec.settings.individual {
            self.check_same(&record, request, config)?;
        }
        let record = self.cut_source_of(record, watch.time_left()).await?;
        let record = watch.until(record, Record::is_usable).await.inspect_err(|error| {
            if kind == Kind::Nfs && matches!(error, ControllerError::Model(ModelError::Reported(_))) {
                self.nfs_turn.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        if !request.size.accepts(record.size()) {
            return Err(exists(request, &format!("a size of {}", record.size())));
        }
        Ok(record)
    }

    fn volume_spec(
        &self,
        request: &CreateVolume,
        config: &VolumeConfig,
        key: RecordKey,
        source: Option<Record>,
    ) -> Result<Spec> {
        if self.has_namesake(&key) {
            return Err(exists(request, "another kind of storage"));
        }
        let settings = config.settings.clone();
        let Some(source) = source else {
            let node = match &config.storage {
                Storage::Local { pool, .. } => placement::local_node(
                    &self.store.nodes().all(),
                    pool.as_deref(),
                    request.size.required,
                    &request.requirement,
                )?,
                Storage::Nfs(_) => self.nfs_agent()?,
            };
            return Ok(Spec { settings, ..Spec::new(key, &request.name, node, request.size, config.storage.clone()) });
        };
        self.copy_spec(request, config, key, &source)
    }

    fn check_same(&self, record: &Record, request: &CreateVolume, config: &VolumeConfig) -> Result<()> {
        let wanted = &config.storage;
        if record.id().is_share() != config.is_share {
            return Err(exists(request, "other access modes"));
        }
        let source = request.source.as_ref().map(|(Source::Volume(id) | Source::Snapshot(id))| VolumeId::parse(id));
        if source != record.spec.source.clone().map(Some) {
            return Err(exists(request, "another source"));
        }
        let (Storage::Local { pool, content }, Storage::Local { pool: asked_for, content: made }) =
            (wanted, &record.spec.storage)
        else {
            return if *wanted == record.spec.storage { Ok(()) } else { Err(exists(request, "other parameters")) };
        };
        let serves = config.capabilities.iter().all(|capability| capability.check_local(*made).is_ok());
        if !serves || source.is_none() && content != made {
            return Err(exists(request, &format!("{made} on it")));
        }
        let follows_source = source.is_some() && pool.is_none();
        if pool != asked_for && pool.as_deref().is_none_or(|pool| !self.is_in_pool(record, pool)) && !follows_source {
            return Err(exists(request, "its storage in another pool"));
        }
        if !request.requirement.allows(&self.topology_of(&record.spec.node)) {
            return Err(exists(request, &format!("its storage on node {}", record.spec.node)));
        }
        Ok(())
    }
}

fn ignores_orphans(claim: Option<&Claim>) -> Result<bool> {
    let text = claim.and_then(|claim| Annotations::lone(&claim.annotations, "ignoreOrphans")).map(str::trim);
    let flag = text.filter(|text| !text.is_empty()).map_or(Ok(false), parse_flag);
    Ok(flag.map_err(|problem| ModelError::invalid("annotation cistern.dev/ignoreOrphans", problem))?)
}

fn exists(request: &CreateVolume, difference: &str) -> ControllerError {
    ModelError::Exists { what: format!("volume {}", request.name), difference: difference.into() }.into()
}
