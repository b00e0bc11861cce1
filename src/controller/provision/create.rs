//! CreateVolume: guard the claim, write or join the record, and wait for its agent.

use super::{
    Provisioner,
    admission::guard_claim,
    copy::{copy_record, mirror_record, source_record},
    grant::grant_volume,
    helpers::snapshot_source_of,
    import::{Import, import_volume},
    namesake::check_no_namesake,
    placement::{
        Requirement, {self},
    },
    records::{create_or_join, draft, has_namesake},
    request::{CreateVolume, Created, Source},
    scheduling::{is_in_pool, node_for_import, topology_of},
    watch::Watch,
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::Claim,
    model::{
        annotations::Annotations,
        error::ModelError,
        id::{Kind, RecordKey, VolumeId},
        parameters::parse_flag,
        record::{Record, desired::State, placement::Storage},
        resolve::{Seed, VolumeConfig, resolve},
    },
};

pub async fn create_volume(provisioner: &Provisioner, mut request: CreateVolume) -> Result<Created> {
    let claim = match provisioner.tenants.as_ref() {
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
        (Seed::SharedFrom(from), Some(claim)) => return grant_volume(provisioner, &request, claim, from).await,
        (Seed::Import { .. }, Some(claim)) if claim.terminating => {
            return Err(ModelError::wrong_use(&claim.reference, "it is being deleted, and so imports nothing").into());
        }
        (Seed::Import { origin, node }, Some(claim)) => {
            let import = Import {
                name: request.name.clone(),
                node: node_for_import(&*provisioner.store, &config.storage, node.as_deref(), &request.requirement)?,
                storage: config.storage,
                origin: origin.clone(),
                size: request.size,
                claim: claim.reference.clone(),
                terms: claim.terms.clone(),
                settings: config.settings,
                limits: request.limits,
            };
            import_volume(provisioner, import).await?
        }
        _ => {
            if config.is_share && !provisioner.has_shares {
                let problem =
                    "shares need a cluster, and a controller that runs with --share-config, as the chart's does";
                return Err(ModelError::invalid("readWriteMany", problem).into());
            }
            if config.is_share && config.seed != Seed::Nothing {
                // A copy is made beside its source, and its pods can be anywhere.
                request.requirement = Requirement::default();
            }
            create_own(provisioner, &request, &config, claim.as_deref()).await?
        }
    };
    Ok(Created { record, granted_handle: None })
}

async fn check_policies(provisioner: &Provisioner, VolumeConfig { settings, .. }: &VolumeConfig) -> Result<()> {
    match provisioner.tenants.as_ref() {
        Some(tenants) => tenants.check_policies(settings).await,
        None if settings.snapshot_policy.is_some() => {
            Err(ModelError::invalid("snapshotPolicy", "it needs a cluster").into())
        }
        None => Ok(()),
    }
}

async fn create_own(
    provisioner: &Provisioner,
    request: &CreateVolume,
    config: &VolumeConfig,
    seen: Option<&Claim>,
) -> Result<Record> {
    let kind = config.storage.kind();
    let guarded = provisioner.tenants.as_ref().zip(request.parameters.claim()?);
    let node = request.requirement.only_node().filter(|_| guarded.is_some() && kind == Kind::Local);
    let key = RecordKey::for_request(kind, &request.name, node);
    let mut watch = Watch::start(&*provisioner.store, &key);

    let claim = match guarded {
        Some((tenants, (namespace, name))) => {
            guard_claim(&tenants.claims, namespace, name, &request.name).await.map(Some)
        }
        None => Ok(None),
    };
    let record = match (claim, provisioner.store.get(&key).await?) {
        // A replay, after the claim was bound.
        (Err(ControllerError::ClaimUnusable { .. }), Some(record)) if record.desired.state == State::Kept => record,
        (Err(error), _) => return Err(error),
        (Ok(_), Some(record)) => record,
        (Ok(claim), None) => {
            check_policies(provisioner, config).await?;
            let ignores_orphans = ignores_orphans(seen)?;
            if let (Some((claim, _)), Some(tenants), false) = (&claim, provisioner.tenants.as_ref(), ignores_orphans) {
                check_no_namesake(provisioner, tenants, claim).await?;
            }
            let state = if claim.is_some() { State::Provisional } else { State::Kept };
            let (claim, terms) = claim.unzip();
            let mut record = match (&config.seed, seen) {
                (Seed::Mirror(name), Some(claim)) => {
                    mirror_record(provisioner, request, config, key, claim, name).await?
                }
                _ => volume_record(
                    provisioner,
                    request,
                    config,
                    key,
                    source_record(provisioner, request, config, seen).await?,
                )?,
            };
            if config.is_share {
                record.identity.volume_id = record.identity.volume_id.into_share();
            }
            record.desired.state = state;
            record.identity.claim = claim;
            record.identity.terms = terms.unwrap_or_default();
            record.edit_volume(|volume| {
                volume.limits = request.limits;
                volume.ignores_orphans = ignores_orphans;
            });
            create_or_join(&*provisioner.store, record).await?
        }
    };
    if record.origin().is_some() {
        // Its claim has gone or changed. A PersistentVolume made now would be released, and the data deleted.
        return Err(exists(request, "storage that another claim imported"));
    }
    if record.desired.state == State::Retired {
        return Err(ModelError::Busy { volume: record.id().to_string(), with: "its record is being retired" }.into());
    }
    // The annotations that it was made by may have been edited since.
    if !record.is_doomed() && !record.identity.settings.individual {
        check_same(provisioner, &record, request, config)?;
    }
    let record = snapshot_source_of(&*provisioner.store, record, watch.time_left()).await?;
    let record = watch.until(record, Record::is_usable).await.inspect_err(|error| {
        if kind == Kind::Nfs && matches!(error, ControllerError::Model(ModelError::Reported(_))) {
            provisioner.nfs.advance();
        }
    })?;
    if !request.size.accepts(record.size()) {
        return Err(exists(request, &format!("a size of {}", record.size())));
    }
    Ok(record)
}

fn volume_record(
    provisioner: &Provisioner,
    request: &CreateVolume,
    config: &VolumeConfig,
    key: RecordKey,
    source: Option<Record>,
) -> Result<Record> {
    if has_namesake(&*provisioner.store, &key) {
        return Err(exists(request, "another kind of storage"));
    }
    let settings = config.settings.clone();
    let Some(source) = source else {
        let node = match &config.storage {
            Storage::Local { pool, .. } => placement::local_node(
                &provisioner.store.nodes().all(),
                pool.as_deref(),
                request.size.required,
                &request.requirement,
            )?,
            Storage::Nfs(_) => provisioner.nfs.agent(&*provisioner.store)?,
        };
        let mut record = draft(key, &request.name, node, request.size, config.storage.clone());
        record.identity.settings = settings;
        return Ok(record);
    };
    copy_record(provisioner, request, config, key, &source)
}

fn check_same(provisioner: &Provisioner, record: &Record, request: &CreateVolume, config: &VolumeConfig) -> Result<()> {
    let wanted = &config.storage;
    if record.id().is_share() != config.is_share {
        return Err(exists(request, "other access modes"));
    }
    let source = request.source.as_ref().map(|(Source::Volume(id) | Source::Snapshot(id))| VolumeId::parse(id));
    if source != record.identity.source.clone().map(Some) {
        return Err(exists(request, "another source"));
    }
    let (Storage::Local { pool, content }, Storage::Local { pool: asked_for, content: made }) =
        (wanted, &record.placement.storage)
    else {
        return if *wanted == record.placement.storage { Ok(()) } else { Err(exists(request, "other parameters")) };
    };
    let serves = config.capabilities.iter().all(|capability| capability.check_local(*made).is_ok());
    if !serves || source.is_none() && content != made {
        return Err(exists(request, &format!("{made} on it")));
    }
    let follows_source = source.is_some() && pool.is_none();
    if pool != asked_for
        && pool.as_deref().is_none_or(|pool| !is_in_pool(&*provisioner.store, record, pool))
        && !follows_source
    {
        return Err(exists(request, "its storage in another pool"));
    }
    if !request.requirement.allows(&topology_of(&*provisioner.store, &record.placement.node)) {
        return Err(exists(request, &format!("its storage on node {}", record.placement.node)));
    }
    Ok(())
}

fn ignores_orphans(claim: Option<&Claim>) -> Result<bool> {
    let text = claim.and_then(|claim| Annotations::lone(&claim.annotations, "ignoreOrphans")).map(str::trim);
    let flag = text.filter(|text| !text.is_empty()).map_or(Ok(false), parse_flag);
    Ok(flag.map_err(|problem| ModelError::invalid("annotation cistern.dev/ignoreOrphans", problem))?)
}

fn exists(request: &CreateVolume, difference: &str) -> ControllerError {
    ModelError::Exists { what: format!("volume {}", request.name), difference: difference.into() }.into()
}
