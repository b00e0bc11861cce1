//! CreateVolume: guard the claim, write or join the record, and wait for its agent.

use super::{
    Provisioner,
    admission::guard_claim,
    companions::{await_companions, companions_of},
    copy::{copy_record, find_source, is_of_share, mirror_record},
    grant::grant_volume,
    helpers::snapshot_source_of,
    import::{Import, import_volume},
    legs::check_offered,
    limits::insert_within_limits,
    namesake::check_no_namesake,
    placement::{self, Requirement},
    policies::check_policies,
    records::{exists_on_other_back_end, new_record},
    replay::{check_same, exists},
    request::{CreateVolume, Created, Source},
    restored::annotations_for,
    revise::add_replicas,
    scheduling::{NfsRota, node_for_import},
    secrets::find_secrets,
    snapshot_lookup::get_snapshot,
    watch::Watch,
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::Claim,
    model::{
        annotations::{Annotations, SeenAnnotations},
        backup::id::BackupId,
        claim::{ClaimRef, Terms},
        error::ModelError,
        id::{Kind, RecordKey},
        parameters::parse_flag,
        record::{Record, desired::State, legs, placement::Storage},
        replication::REPLICAS,
        resolve::{Seed, VolumeConfig, resolve},
    },
    store::nodes::Nodes,
    work::clock,
};

pub async fn create_volume(provisioner: &Provisioner, mut request: CreateVolume) -> Result<Created> {
    let claim = match &provisioner.tenants {
        Some(tenants) => tenants.claim_for(&request.name, request.parameters.claim()?).await?,
        None => None,
    };
    let annotations = match provisioner.claims().zip(claim.as_deref()) {
        Some((claims, claim)) => annotations_for(claims, claim, request.source.is_some()).await?,
        None => Annotations::default(),
    };
    if restores_share(provisioner, &request).await? {
        request.parameters.share_always();
    }
    let mut config =
        resolve(&request.name, &request.capabilities, request.source.is_some(), &request.parameters, &annotations)?;
    if config.storage.kind() == Kind::Nfs {
        request.limits.check_nfs()?;
    }
    if request.replicas > 1 {
        check_offered(&provisioner.store.nodes().all())?;
        if matches!(config.seed, Seed::Import { .. }) {
            return Err(
                ModelError::invalid(REPLICAS, "an import gets them afterwards, by a VolumeAttributesClass").into()
            );
        }
    }
    if !matches!(config.seed, Seed::SharedFrom(_)) {
        find_secrets(&mut config.settings, &request.name, provisioner.claims().zip(claim.as_deref())).await?;
    }
    let record = match (&config.seed, claim.as_deref()) {
        (Seed::SharedFrom(from), Some(claim)) => {
            let claims = provisioner.claims().ok_or(ModelError::Missing("a cluster"))?;
            return grant_volume(&*provisioner.store, claims, &request, claim, from, config.settings.is_encrypted())
                .await;
        }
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
            let is_from_backup = matches!(&request.source, Some(Source::Snapshot(id)) if BackupId::parse(id).is_some());
            if config.is_share && config.seed != Seed::Nothing && !is_from_backup {
                // A copy is made beside its source, and its pods can be anywhere.
                request.requirement = Requirement::default();
            }
            Box::pin(create_own(provisioner, &request, &config, claim.as_deref())).await?
        }
    };
    Ok(Created { record, granted_handle: None })
}

/// Whether a claim for one node is restored from a share's snapshot, as backup tools do it, under a class that can make
/// shares. It gets a share too, since a share's files lie where only a server finds them.
async fn restores_share(provisioner: &Provisioner, request: &CreateVolume) -> Result<bool> {
    let Some(Source::Snapshot(snapshot)) = &request.source else { return Ok(false) };
    if !request.parameters.could_share(&request.capabilities) {
        return Ok(false);
    }
    for node in [None, request.requirement.only_node()] {
        if let Some(record) = provisioner.store.get(&RecordKey::for_request(Kind::Local, &request.name, node)).await? {
            return Ok(record.id().is_share());
        }
    }
    Ok(is_of_share(&get_snapshot(provisioner, snapshot).await?))
}

/// Creates a volume with storage of its own, unlike a grant or an import. `seen` is its claim, perhaps from the cache.
async fn create_own(
    provisioner: &Provisioner,
    request: &CreateVolume,
    config: &VolumeConfig,
    seen: Option<&Claim>,
) -> Result<Record> {
    let store = &*provisioner.store;
    let kind = config.storage.kind();
    let guarded = provisioner.claims().zip(request.parameters.claim()?);
    let node = request.requirement.only_node().filter(|_| guarded.is_some() && kind == Kind::Local);
    let key = RecordKey::for_request(kind, &request.name, node);
    let mut watch = Watch::start(store, &key);

    let claim = match guarded {
        Some((claims, (namespace, name))) => guard_claim(claims, namespace, name, &request.name).await.map(Some),
        None => Ok(None),
    };
    let record = match (claim, store.get(&key).await?) {
        // A replay, after the claim was bound.
        (Err(ControllerError::ClaimUnusable { .. }), Some(record)) if record.desired.state == State::Kept => record,
        (Err(error), _) => return Err(error),
        (Ok(_), Some(record)) => record,
        (Ok(guarded), None) => {
            let record = first_record(provisioner, request, config, key, seen, guarded).await?;
            Box::pin(insert_within_limits(provisioner, record)).await?
        }
    };
    if record.origin().is_some() {
        // The importing claim has gone or changed. A PersistentVolume made now would be released, and the data deleted.
        return Err(exists(request, "storage that another claim imported"));
    }
    if record.desired.state == State::Retired {
        return Err(ModelError::Busy { volume: record.id().to_string(), with: "its record is being retired" }.into());
    }
    if config.settings.is_encrypted() && record.encryption().is_none() && !record.is_doomed() {
        return Err(exists(request, "no encryption"));
    }
    // An individual volume is not compared: the annotations that it was made by may have been edited since.
    if !record.is_doomed() && !record.identity.settings.individual {
        check_same(store.nodes(), &record, request, config)?;
    }
    let record = snapshot_source_of(store, record, watch.time_left()).await?;
    let record =
        watch.until(record, |record| record.is_usable() && legs::are_made(record)).await.inspect_err(|error| {
            if kind == Kind::Nfs && matches!(error, ControllerError::Model(ModelError::Reported(_))) {
                provisioner.nfs.advance();
            }
        })?;
    if !request.size.accepts(record.size()) {
        return Err(exists(request, &format!("a size of {}", record.size())));
    }
    match &provisioner.tenants {
        Some(tenants) => Box::pin(await_companions(store, tenants, record)).await,
        None => Ok(record),
    }
}

/// Makes the checks that only a first try needs, and returns the record to insert. `guarded` is the claim that has the
/// guard's finalizer, if any.
async fn first_record(
    provisioner: &Provisioner,
    request: &CreateVolume,
    config: &VolumeConfig,
    key: RecordKey,
    seen: Option<&Claim>,
    guarded: Option<(ClaimRef, Terms)>,
) -> Result<Record> {
    let (store, claims) = (&*provisioner.store, provisioner.claims());
    match claims {
        Some(claims) => check_policies(claims.client(), &config.settings).await?,
        None if config.settings.snapshot_policy.is_some() => {
            return Err(ModelError::invalid("snapshotPolicy", "it needs a cluster").into());
        }
        None => {}
    }
    let ignores_orphans = ignores_orphans(seen)?;
    if let (Some((claim, _)), Some(claims), false) = (&guarded, claims, ignores_orphans) {
        check_no_namesake(store, claims, claim, provisioner.started).await?;
    }
    let mut record = if let (Seed::Mirror(name), Some(claim)) = (&config.seed, seen) {
        let claims = claims.ok_or(ModelError::Missing("for a mirror, a cluster"))?;
        mirror_record(store, claims, request, config, key, claim, name).await?
    } else {
        let source = find_source(provisioner, request, config, claims.zip(seen)).await?;
        if exists_on_other_back_end(store, &key) {
            return Err(exists(request, "another kind of storage"));
        }
        match source {
            Some(source) => copy_record(store.nodes(), &provisioner.nfs, request, config, key, &source)?,
            None => empty_record(store.nodes(), &provisioner.nfs, request, config, key)?,
        }
    };
    if config.is_share {
        record.identity.volume_id = record.identity.volume_id.into_share();
    }
    record.desired.state = if guarded.is_some() { State::Provisional } else { State::Kept };
    let (claim, terms) = guarded.unzip();
    record.identity.claim = claim;
    record.identity.terms = terms.unwrap_or_default();
    let mut held_since = None;
    if let Some((tenants, claim)) = provisioner.tenants.as_ref().zip(seen) {
        let shared_volume = claim.shared_volume.as_ref().filter(|_| claim.reference.namespace == tenants.home);
        record.desired.tenant = shared_volume.map(|volume| volume.namespace.clone());
        let is_scheduled = record.id().is_local() && request.requirement.only_node().is_some();
        if is_scheduled && !companions_of(tenants, &claim.reference).await?.is_empty() {
            held_since = Some(clock::now());
        }
    }
    record.edit_volume(|volume| {
        volume.annotations = seen.map(|claim| SeenAnnotations::of(&claim.annotations));
        volume.held_since = held_since;
        volume.limits = request.limits;
        volume.ignores_orphans = ignores_orphans;
    });
    if request.replicas > 1 {
        add_replicas(provisioner, &mut record, request.replicas).await?;
    }
    Ok(record)
}

fn empty_record(
    nodes: &Nodes,
    nfs: &NfsRota,
    request: &CreateVolume,
    config: &VolumeConfig,
    key: RecordKey,
) -> Result<Record> {
    let node = match &config.storage {
        Storage::Local { pool, .. } => {
            let size = request.size.required.plus(config.settings.header_size());
            placement::local_node(&nodes.all(), pool.as_deref(), size, &request.requirement)?
        }
        Storage::Nfs(_) => nfs.agent(nodes)?,
    };
    let mut record = new_record(key, &request.name, node, request.size, config.storage.clone());
    record.identity.settings = config.settings.clone();
    Ok(record)
}

fn ignores_orphans(claim: Option<&Claim>) -> Result<bool, ModelError> {
    let text = claim.and_then(|claim| Annotations::lone(&claim.annotations, "ignoreOrphans")).map(str::trim);
    let flag = text.filter(|text| !text.is_empty()).map_or(Ok(false), parse_flag);
    flag.map_err(|problem| ModelError::invalid("annotation cistern.dev/ignoreOrphans", problem))
}
