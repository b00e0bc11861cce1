//! Where a restore, a clone or a mirror goes, and what its record says.

use super::{
    Provisioner,
    placement::local_node,
    query::get_volume,
    records::new_record,
    request::{CreateVolume, Source},
    scheduling::{NfsRota, is_in_pool, node_for_copy, topology_of},
    snapshot_lookup::get_snapshot,
    sources::{relationship_of, volume_to_clone, volume_to_mirror},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::{Claim, Claims},
    model::{
        capability::{Capability, Content},
        error::ModelError,
        id::RecordKey,
        intake::{Intake, Mirror, Pass, Role},
        record::{Record, placement::Storage},
        resolve::{Seed, VolumeConfig},
        size_range::SizeRange,
    },
    store::{Store, nodes::Nodes},
    work::clock,
};

/// Returns the volume or snapshot that the request, or its claim's `cloneFromPVC`, asks to copy.
pub(super) async fn find_source(
    provisioner: &Provisioner,
    request: &CreateVolume,
    config: &VolumeConfig,
    claim: Option<(&Claims, &Claim)>,
) -> Result<Option<Record>> {
    let store = &*provisioner.store;
    let source = match (&request.source, &config.seed, claim) {
        (Some(Source::Volume(volume)), ..) => get_volume(store, volume).await?,
        (Some(Source::Snapshot(snapshot)), ..) => get_snapshot(provisioner, snapshot).await?,
        (None, Seed::CloneOf(name), Some((claims, claim))) => {
            let id = volume_to_clone(claims, &claim.reference.namespace, name).await?;
            get_volume(store, &id.to_string()).await?
        }
        _ => return Ok(None),
    };
    Ok(Some(source))
}

/// Returns the record of a restore or a clone. A local copy stays in its source's pool if the request allows that, and
/// is otherwise filled by a transfer. A backup is always restored from its bucket.
pub(super) fn copy_record(
    nodes: &Nodes,
    nfs: &NfsRota,
    request: &CreateVolume,
    config: &VolumeConfig,
    key: RecordKey,
    source: &Record,
) -> Result<Record> {
    let (size, mut settings) = (size_for(request, config, source)?, config.settings.clone());
    settings.inherit_header(&source.identity.settings)?;
    let mut intake = None;
    let first_pass = |pass| Some(Intake { pass: Some(Pass { fresh: true, ..pass }), ..Intake::default() }.into());
    let (node, storage) = match (config.storage.clone(), source.id().is_local()) {
        (directory @ Storage::Nfs(_), false) => (nfs.agent(nodes)?, directory),
        (Storage::Local { pool, .. }, true) if source.upload().is_some() => {
            intake = first_pass(Pass::new(Some(source.id().clone()), Role::Last));
            let (needed, content) = (size.required.plus(settings.header_size()), content_for(config, source)?);
            (local_node(&nodes.all(), pool.as_deref(), needed, &request.requirement)?, Storage::Local { pool, content })
        }
        (Storage::Local { pool, .. }, true) => {
            let (home, content) = (&source.placement.node, content_for(config, source)?);
            let may_stay = request.requirement.allows(&topology_of(nodes, home));
            if may_stay && pool.as_deref().is_none_or(|pool| is_in_pool(nodes, source, pool)) {
                (home.clone(), Storage::Local { pool: source.pool().map(String::from), content })
            } else {
                let pass = if source.key().kind.is_snapshot() {
                    Pass::new(Some(source.id().clone()), Role::Last)
                } else {
                    Pass::through_snapshot(source.id(), Role::Last)
                };
                intake = first_pass(pass);
                // The source's node is preferred after those that were asked for, since a copy there needs no network.
                let mut requirement = request.requirement.clone();
                requirement.preferred.push(topology_of(nodes, home));
                let node = node_for_copy(nodes, source, pool.as_deref(), size, &requirement, |_| true)?;
                (node, Storage::Local { pool, content })
            }
        }
        _ => return Err(unusable("local and NFS volumes cannot be copied into each other")),
    };
    settings.individual |= source.identity.settings.individual;
    let mut record = new_record(key, &request.name, node, size, storage);
    record.identity.source = Some(source.id().clone());
    record.identity.settings = settings;
    record.edit_volume(|volume| {
        volume.intake = intake;
        volume.restored_from = source.upload().map(|upload| upload.repository.clone());
    });
    Ok(record)
}

/// Returns the record of a new mirror, which starts empty. The mirror's relationship orders the passes.
pub(super) async fn mirror_record(
    store: &dyn Store,
    claims: &Claims,
    request: &CreateVolume,
    config: &VolumeConfig,
    key: RecordKey,
    claim: &Claim,
    name: &str,
) -> Result<Record> {
    let (relationship, wanted) = relationship_of(claims, claim, name).await?;
    let (remote_uid, id) = volume_to_mirror(claims, &relationship.namespace, wanted.remote()).await?;
    let source = get_volume(store, &id.to_string()).await?;
    let (size, content) = (size_for(request, config, &source)?, content_for(config, &source)?);
    let (pool, mut settings) = (request.parameters.pool()?, config.settings.clone());
    settings.inherit_header(&source.identity.settings)?;
    let is_eligible = |node: &str| wanted.may_be_on(node, &source.placement.node);
    let node = node_for_copy(store.nodes(), &source, pool, size, &request.requirement, is_eligible)?;
    let mirror = Mirror { relationship, remote_uid, as_of: clock::now(), ..Mirror::default() };
    let pass = Pass { fresh: true, ..Pass::new(None, Role::Interim) };
    let intake = Some(Intake { pass: Some(pass), mirror: Some(mirror), ..Intake::default() }.into());
    let storage = Storage::Local { pool: pool.map(String::from), content };
    let mut record = new_record(key, &request.name, node, size, storage);
    record.identity.settings = settings;
    record.edit_volume(|volume| volume.intake = intake);
    Ok(record)
}

fn size_for(request: &CreateVolume, config: &VolumeConfig, source: &Record) -> Result<SizeRange> {
    if !source.is_ready() {
        return Err(ModelError::Waiting(format!("snapshot {} to be ready", source.handle())).into());
    }
    source.check_managed("copied").and(source.check_whole())?;
    if is_of_share(source) && !config.is_share && !is_image_of(config, source) {
        // A share's files lie in a directory that only its server knows of, so a plain copy would seem empty.
        return Err(unusable(
            "a share can be copied only into a share; ask for ReadWriteMany or ReadOnlyMany, or use a class with \
             readWriteMany: true",
        ));
    }
    match request.size.limit.filter(|limit| *limit < source.size()) {
        Some(limit) => Err(ModelError::SizeOutOfRange { smallest: source.size(), limit }.into()),
        None => Ok(SizeRange { required: request.size.required.max(source.size()), ..request.size }),
    }
}

/// Whether this is a share, or a snapshot of one.
pub(super) fn is_of_share(source: &Record) -> bool {
    source.identity.source.as_ref().filter(|_| source.id().is_snapshot()).unwrap_or(source.id()).is_share()
}

/// Whether a block volume is asked for, with a snapshot's bytes whatever they hold. Backup tools do that, and
/// Kubernetes lets them only if an administrator has annotated the VolumeSnapshotContent.
fn is_image_of(config: &VolumeConfig, source: &Record) -> bool {
    source.id().is_snapshot() && config.storage.content() == Some(Content::Block)
}

/// Returns the source's filesystem or block mode, if that serves the request. The source's claim may have chosen
/// another filesystem than the class's.
fn content_for(config: &VolumeConfig, source: &Record) -> Result<Content> {
    let Storage::Local { content, .. } = source.placement.storage else {
        return Err(unusable("it is not a local volume"));
    };
    if is_image_of(config, source) {
        return Ok(Content::Block);
    }
    let check = |capability: &Capability| {
        if config.names_filesystem { capability.check_local(content) } else { source.check(capability) }
    };
    config.capabilities.iter().try_for_each(check)?;
    if config.settings.snapshot_directory && content == Content::Btrfs {
        return Err(
            ModelError::invalid("snapshotDirectory", "its source has btrfs, whose snapshots cannot be shown").into()
        );
    }
    Ok(content)
}

fn unusable(problem: &str) -> ControllerError {
    ModelError::invalid("volume_content_source", problem).into()
}
