//! CreateVolume: guard the claim, write or join the record, and wait for its agent.

use std::sync::{Arc, atomic::Ordering};

use super::{Provisioner, Requirement, Watch, placement, waiting_for_agent};
use crate::model::{
    capability::Capability,
    error::{Error, Result},
    id::{Kind, RecordKey, VolumeId},
    node::node_topology,
    parameters::Parameters,
    record::{ClaimRef, Phase, Record, Spec, State, Storage},
    size::SizeRange,
};

pub struct CreateVolume {
    pub name: String,
    pub size: SizeRange,
    pub capabilities: Vec<Capability>,
    pub parameters: Parameters,
    pub requirement: Requirement,
}

impl Provisioner {
    pub async fn create(&self, request: &CreateVolume) -> Result<Record> {
        let storage = request.parameters.storage(&request.name, &request.capabilities)?;
        let guarded = self.guard.as_ref().zip(request.parameters.claim()?);
        let node = request.requirement.only_node().filter(|_| guarded.is_some() && storage.kind() == Kind::Local);
        let key = RecordKey::for_request(storage.kind(), &request.name, node);
        let mut watch = self.watch(&key);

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
            (Ok(claim), None) => self.write_record(request, key, storage.clone(), claim).await?,
        };
        if record.status.failure.is_none() && record.spec.state != State::Doomed {
            self.check_same(&record, request, &storage)?;
        }
        let record = self.until_ready(&mut watch, record).await?;
        if !request.size.accepts(record.size()) {
            return Err(exists(request, &format!("a size of {}", record.size())));
        }
        Ok(record)
    }

    async fn write_record(
        &self,
        request: &CreateVolume,
        key: RecordKey,
        storage: Storage,
        claim: Option<ClaimRef>,
    ) -> Result<Record> {
        let other_kind =
            |kind| kind != key.kind && self.store.cache().get(&RecordKey { kind, ..key.clone() }).is_some();
        if Kind::ALL.into_iter().any(other_kind) {
            return Err(exists(request, "another kind of storage"));
        }
        let nodes = self.store.nodes().all();
        let node = match &storage {
            Storage::Local { pool, .. } => {
                placement::local_node(&nodes, pool.as_deref(), request.size.required, &request.requirement)?
            }
            Storage::Nfs(_) => placement::nfs_agent(&nodes, self.nfs_turn.load(Ordering::Relaxed))?,
        };
        let spec = Spec {
            format_version: Record::FORMAT_VERSION,
            volume_id: VolumeId::generate(key.clone()),
            volume_name: request.name.clone(),
            node,
            state: if claim.is_some() { State::Provisional } else { State::Kept },
            claim,
            size: request.size,
            storage,
        };
        match self.store.create(spec).await {
            // Another call for the same name got there first.
            Err(conflict @ Error::Conflict(_)) => self.store.get(&key).await?.ok_or(conflict),
            outcome => outcome,
        }
    }

    fn check_same(&self, record: &Record, request: &CreateVolume, wanted: &Storage) -> Result<()> {
        let (Storage::Local { pool, content }, Storage::Local { pool: asked_for, content: made }) =
            (wanted, &record.spec.storage)
        else {
            return if *wanted == record.spec.storage { Ok(()) } else { Err(exists(request, "other parameters")) };
        };
        if content != made {
            return Err(exists(request, &format!("{made} on it")));
        }
        if pool != asked_for && pool.as_deref() != record.pool() {
            return Err(exists(request, "its storage in another pool"));
        }
        let node = &record.spec.node;
        let reported = self.store.nodes().all().into_iter().find(|view| view.name == *node);
        let topology = reported.map_or_else(|| node_topology(node), |view| view.report.topology.clone());
        if !request.requirement.allows(&topology) {
            return Err(exists(request, &format!("its storage on node {node}")));
        }
        Ok(())
    }

    /// A failure is passed on only once the record is gone, since a final code promises that nothing is left.
    async fn until_ready(&self, watch: &mut Watch, mut record: Record) -> Result<Record> {
        let being_deleted =
            |record: &Record| Error::Busy { volume: record.id().to_string(), with: "it is being deleted" };
        loop {
            if record.spec.state == State::Doomed && record.status.failure.is_none() {
                return Err(being_deleted(&record));
            }
            if record.status.phase == Phase::Ready {
                return Ok(record);
            }
            if record.status.obstacle.is_some() {
                return Err(waiting_for_agent(&record));
            }
            match watch.next(&record).await?.after.filter(|after| after.id() == record.id()) {
                Some(after) => record = Arc::unwrap_or_clone(after),
                None => break,
            }
        }
        if record.key().kind == Kind::Nfs {
            self.nfs_turn.fetch_add(1, Ordering::Relaxed);
        }
        Err(record.status.failure.clone().map_or_else(|| being_deleted(&record), Error::Reported))
    }
}

fn exists(request: &CreateVolume, difference: &str) -> Error {
    Error::Exists { what: format!("volume {}", request.name), difference: difference.into() }
}
