//! CreateVolume: guard the claim, write or join the record, and wait for its agent.

use std::sync::atomic::Ordering;

use super::{Provisioner, Requirement, placement, watch::Watch};
use crate::model::{
    capability::Capability,
    error::{Error, Result},
    id::{Kind, RecordKey, VolumeId},
    limits::IoLimits,
    node::{Topology, node_topology},
    parameters::Parameters,
    record::{Record, Spec, State, Storage},
    size::SizeRange,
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

impl Provisioner {
    pub async fn create(&self, mut request: CreateVolume) -> Result<Record> {
        let Some(capabilities) = request.parameters.behind_share(&request.capabilities)? else {
            return self.create_as(&request, false).await;
        };
        if !self.has_shares {
            let problem = "shares need a cluster, and a controller that runs with --share-config, as the chart's does";
            return Err(Error::invalid("readWriteMany", problem));
        }
        request.capabilities = capabilities;
        if request.source.is_some() {
            // A copy is made beside its source, and its pods can be anywhere.
            request.requirement = Requirement::default();
        }
        self.create_as(&request, true).await
    }

    async fn create_as(&self, request: &CreateVolume, is_share: bool) -> Result<Record> {
        let storage = request.parameters.storage(&request.name, &request.capabilities)?;
        let kind = storage.kind();
        if kind == Kind::Nfs {
            request.limits.check_nfs()?;
        }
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
            (Err(Error::ClaimUnusable { .. }), Some(record)) if record.spec.state == State::Kept => record,
            (Err(error), _) => return Err(error),
            (Ok(_), Some(record)) => record,
            (Ok(claim), None) => {
                let state = if claim.is_some() { State::Provisional } else { State::Kept };
                let (claim, terms) = claim.unzip();
                let mut spec = self.volume_spec(request, key, storage.clone(), is_share).await?;
                if is_share {
                    spec.volume_id = spec.volume_id.into_share();
                }
                self.create_or_join(Spec {
                    state,
                    claim,
                    terms: terms.unwrap_or_default(),
                    limits: request.limits,
                    ..spec
                })
                .await?
            }
        };
        if record.spec.state == State::Retired {
            return Err(Error::Busy { volume: record.id().to_string(), with: "its record is being retired" });
        }
        if !record.is_doomed() {
            if record.id().is_share() != is_share {
                return Err(exists(request, "other access modes"));
            }
            self.check_same(&record, request, &storage)?;
        }
        let record = watch.until(record, Record::is_usable).await.inspect_err(|error| {
            if kind == Kind::Nfs && matches!(error, Error::Reported(_)) {
                self.nfs_turn.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        if !request.size.accepts(record.size()) {
            return Err(exists(request, &format!("a size of {}", record.size())));
        }
        Ok(record)
    }

    async fn volume_spec(
        &self,
        request: &CreateVolume,
        key: RecordKey,
        storage: Storage,
        is_share: bool,
    ) -> Result<Spec> {
        if self.has_namesake(&key) {
            return Err(exists(request, "another kind of storage"));
        }
        let source = match &request.source {
            Some(Source::Volume(volume)) => self.get(volume).await?,
            Some(Source::Snapshot(snapshot)) => self.get_snapshot(snapshot).await?,
            None => {
                let node = match &storage {
                    Storage::Local { pool, .. } => placement::local_node(
                        &self.store.nodes().all(),
                        pool.as_deref(),
                        request.size.required,
                        &request.requirement,
                    )?,
                    Storage::Nfs(_) => self.nfs_agent()?,
                };
                return Ok(Spec::new(key, &request.name, node, request.size, storage));
            }
        };
        if !source.is_usable() {
            return Err(Error::Waiting(format!("snapshot {} to be ready", source.id())));
        }
        let original = source.spec.source.as_ref().filter(|_| source.key().kind.is_snapshot()).unwrap_or(source.id());
        if original.is_share() && !is_share {
            // Its files lie in a directory that only its server knows of, and the volume would seem empty.
            let problem = "a share can be copied only into a share; ask for ReadWriteMany or ReadOnlyMany";
            return Err(Error::invalid("volume_content_source", problem));
        }
        let (node, storage) = self.place_copy(request, &source, storage)?;
        if let Some(limit) = request.size.limit.filter(|limit| *limit < source.size()) {
            return Err(Error::SizeOutOfRange { smallest: source.size(), limit });
        }
        let size = SizeRange { required: request.size.required.max(source.size()), ..request.size };
        Ok(Spec { source: Some(source.id().clone()), ..Spec::new(key, &request.name, node, size, storage) })
    }

    /// A local copy is made beside its source, and holds what its source holds.
    fn place_copy(&self, request: &CreateVolume, source: &Record, wanted: Storage) -> Result<(String, Storage)> {
        let unusable = |problem: String| Error::invalid("volume_content_source", problem);
        match (wanted, &source.spec.storage) {
            (directory @ Storage::Nfs(_), Storage::Nfs(_)) => Ok((self.nfs_agent()?, directory)),
            (Storage::Local { pool, .. }, &Storage::Local { content, .. }) => {
                request.capabilities.iter().try_for_each(|capability| capability.check_local(content))?;
                let (node, source_pool) = (&source.spec.node, source.pool().map(String::from));
                if pool.is_some() && pool != source_pool {
                    let name = source_pool.unwrap_or_default();
                    return Err(unusable(format!(
                        "it is in pool {name}, and can be copied only there; use a class of that pool"
                    )));
                }
                if !request.requirement.allows(&self.topology_of(node)) {
                    return Err(Error::NoNode(format!(
                        "its source is on node {node}; give the pod affinity to that node"
                    )));
                }
                Ok((node.clone(), Storage::Local { pool: source_pool, content }))
            }
            _ => Err(unusable("local and NFS volumes cannot be copied into each other".into())),
        }
    }

    fn check_same(&self, record: &Record, request: &CreateVolume, wanted: &Storage) -> Result<()> {
        let source = request.source.as_ref().map(|(Source::Volume(id) | Source::Snapshot(id))| VolumeId::parse(id));
        if source != record.spec.source.clone().map(Some) {
            return Err(exists(request, "another source"));
        }
        let (Storage::Local { pool, content }, Storage::Local { pool: asked_for, content: made }) =
            (wanted, &record.spec.storage)
        else {
            return if *wanted == record.spec.storage { Ok(()) } else { Err(exists(request, "other parameters")) };
        };
        let serves = request.capabilities.iter().all(|capability| capability.check_local(*made).is_ok());
        if !serves || source.is_none() && content != made {
            return Err(exists(request, &format!("{made} on it")));
        }
        let follows_source = source.is_some() && pool.is_none();
        if pool != asked_for && pool.as_deref() != record.pool() && !follows_source {
            return Err(exists(request, "its storage in another pool"));
        }
        if !request.requirement.allows(&self.topology_of(&record.spec.node)) {
            return Err(exists(request, &format!("its storage on node {}", record.spec.node)));
        }
        Ok(())
    }

    fn topology_of(&self, node: &str) -> Topology {
        let reported = self.store.nodes().all().into_iter().find(|view| view.name == node);
        reported.map_or_else(|| node_topology(node), |view| view.report.topology.clone())
    }
}

fn exists(request: &CreateVolume, difference: &str) -> Error {
    Error::Exists { what: format!("volume {}", request.name), difference: difference.into() }
}
