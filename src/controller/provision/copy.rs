//! Where a restore, a clone or a mirror goes, and what its record says.

use super::{
    Provisioner,
    create::{CreateVolume, Source},
    placement::{
        Requirement, {self},
    },
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::Claim,
    model::{
        capability::{Capability, Content},
        error::ModelError,
        id::RecordKey,
        intake::{Intake, Mirror, Pass, Role},
        record::{Record, Spec, Storage},
        resolve::{Seed, VolumeConfig},
        size::SizeRange,
    },
    work::clock,
};

impl Provisioner {
    pub(super) async fn source(
        &self,
        request: &CreateVolume,
        config: &VolumeConfig,
        claim: Option<&Claim>,
    ) -> Result<Option<Record>> {
        Ok(Some(match (&request.source, &config.seed, self.tenants().zip(claim)) {
            (Some(Source::Volume(volume)), ..) => self.get(volume).await?,
            (Some(Source::Snapshot(snapshot)), ..) => self.get_snapshot(snapshot).await?,
            (None, Seed::CloneOf(name), Some((tenants, claim))) => {
                self.get(&tenants.volume_to_clone(&claim.reference.namespace, name).await?.to_string()).await?
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn copy_spec(
        &self,
        request: &CreateVolume,
        config: &VolumeConfig,
        key: RecordKey,
        source: &Record,
    ) -> Result<Spec> {
        let (size, mut intake) = (size_for(request, config, source)?, None);
        let (node, storage) = match (config.storage.clone(), &source.spec.storage) {
            (directory @ Storage::Nfs(_), Storage::Nfs(_)) => (self.nfs_agent()?, directory),
            (Storage::Local { pool, .. }, Storage::Local { .. }) => {
                let (home, content) = (&source.spec.node, content_for(config, source)?);
                let may_stay = request.requirement.allows(&self.topology_of(home));
                if may_stay && pool.as_deref().is_none_or(|pool| self.is_in_pool(source, pool)) {
                    (home.clone(), Storage::Local { pool: source.pool().map(String::from), content })
                } else {
                    let pass = if source.key().kind.is_snapshot() {
                        Pass::new(Some(source.id().clone()), Role::Last)
                    } else {
                        Pass::through_snapshot(source.id(), Role::Last)
                    };
                    intake = Some(Intake { pass: Some(Pass { fresh: true, ..pass }), ..Intake::default() }.into());
                    // Its source's node comes next to those that were asked for, since that needs no network.
                    let mut requirement = request.requirement.clone();
                    requirement.preferred.push(self.topology_of(home));
                    let node = self.node_for_copy(source, pool.as_deref(), size, &requirement, |_| true)?;
                    (node, Storage::Local { pool, content })
                }
            }
            _ => return Err(unusable("local and NFS volumes cannot be copied into each other")),
        };
        let mut settings = config.settings.clone();
        settings.individual |= source.spec.settings.individual;
        let plain = Spec::new(key, &request.name, node, size, storage);
        Ok(Spec { source: Some(source.id().clone()), settings, intake, ..plain })
    }

    /// It starts empty, and its relationship orders the passes.
    pub(super) async fn mirror_spec(
        &self,
        request: &CreateVolume,
        config: &VolumeConfig,
        key: RecordKey,
        claim: &Claim,
        name: &str,
    ) -> Result<Spec> {
        let tenants = self.tenants().ok_or(ModelError::Missing("for a mirror, a cluster"))?;
        let (relationship, wanted) = tenants.relationship_of(claim, name).await?;
        let (remote_uid, id) = tenants.volume_to_mirror(&relationship.namespace, wanted.remote()).await?;
        let source = self.get(&id.to_string()).await?;
        let (size, content) = (size_for(request, config, &source)?, content_for(config, &source)?);
        let pool = request.parameters.pool()?;
        let may_have_it = |node: &str| wanted.may_be_on(node, &source.spec.node);
        let node = self.node_for_copy(&source, pool, size, &request.requirement, may_have_it)?;
        let mirror = Mirror { relationship, remote_uid, as_of: clock::now(), ..Mirror::default() };
        let pass = Pass { fresh: true, ..Pass::new(None, Role::Interim) };
        let intake = Some(Intake { pass: Some(pass), mirror: Some(mirror), ..Intake::default() }.into());
        let storage = Storage::Local { pool: pool.map(String::from), content };
        Ok(Spec { settings: config.settings.clone(), intake, ..Spec::new(key, &request.name, node, size, storage) })
    }

    /// A node that has the pool, and can fetch from the source's.
    pub fn node_for_copy(
        &self,
        source: &Record,
        pool: Option<&str>,
        size: SizeRange,
        requirement: &Requirement,
        may_have_it: impl Fn(&str) -> bool,
    ) -> Result<String> {
        let (mut nodes, home) = (self.store.nodes().all(), &source.spec.node);
        // This says it best if the pool is unknown.
        placement::local_node(&nodes, pool, size.required, requirement)?;
        let serves = nodes.iter().any(|node| node.name == *home && node.report.peer.is_some());
        nodes.retain(|node| may_have_it(&node.name));
        placement::local_node(&nodes, pool, size.required, requirement).map_err(|_| {
            ControllerError::NoNode(format!(
                "it must be on another node than {home}, or on the one that its relationship names"
            ))
        })?;
        nodes.retain(|node| node.name == *home || serves && node.report.peer.is_some());
        placement::local_node(&nodes, pool, size.required, requirement).map_err(|_| {
            ControllerError::NoNode(format!(
                "its source is on node {home}, and a copy between nodes needs --peer-ip on both"
            ))
        })
    }
}

fn size_for(request: &CreateVolume, config: &VolumeConfig, source: &Record) -> Result<SizeRange> {
    if !source.is_usable() {
        return Err(ModelError::Waiting(format!("snapshot {} to be ready", source.id())).into());
    }
    source.check_managed("copied").and(source.check_whole())?;
    let original = source.spec.source.as_ref().filter(|_| source.key().kind.is_snapshot()).unwrap_or(source.id());
    if original.is_share() && !config.is_share {
        // Its files lie in a directory that only its server knows of, and the volume would seem empty.
        return Err(unusable(
            "a share can be copied only into a share; ask for ReadWriteMany or ReadOnlyMany, or use a class with \
             readWriteMany: always",
        ));
    }
    match request.size.limit.filter(|limit| *limit < source.size()) {
        Some(limit) => Err(ModelError::SizeOutOfRange { smallest: source.size(), limit }.into()),
        None => Ok(SizeRange { required: request.size.required.max(source.size()), ..request.size }),
    }
}

/// A copy holds what its source holds, whose claim may have chosen another filesystem than the class's.
fn content_for(config: &VolumeConfig, source: &Record) -> Result<Content> {
    let Storage::Local { content, .. } = source.spec.storage else { return Err(unusable("it is not a local volume")) };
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
