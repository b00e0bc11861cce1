//! Records as custom resources: one cluster-scoped object for each, with a finalizer and labels to select by.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use serde_json::json;
use tokio::sync::oneshot;

use super::patch::whole_patch;
use crate::{
    kube::{
        api::{call, list_each, set_finalizer, unless_gone, write},
        crds,
        error::{ApiError, Result},
        finalizers::RECORD_FINALIZER,
        informer::inform,
        velero::EXCLUDED,
    },
    model::{
        damage::UnreadableRecord,
        id::{Kind, RecordKey, VolumeId},
        node::short_name,
        record::{
            Record, Revision, legs,
            stored::{NEWEST_VERSION, version_of},
        },
    },
    store::{Selection, Survey, cache::Cache},
    work::tasks::Tasks,
};

const NODE_LABEL: &str = "cistern.dev/node";
const CLAIM_LABEL: &str = "cistern.dev/claim-uid";
const GROUP_LABEL: &str = "cistern.dev/group";
const SOURCE_LABEL: &str = "cistern.dev/source";
const TENANT_LABEL: &str = "cistern.dev/tenant";
const VOLUME_LABEL: &str = "cistern.dev/volume-id";
const REPLICATED_LABEL: &str = "cistern.dev/replicated";
const INSTALLATION_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Records {
    client: Client,
    /// For an agent that serves replicas, its node. It sees each replicated volume as its own leg.
    viewer: Option<String>,
}

impl Records {
    pub fn new(client: Client, viewer: Option<String>) -> Self {
        Self { client, viewer }
    }

    /// Fails if the API server says that the CRDs or the rights to them are missing. An unreachable API server is no
    /// failure: it may come back, and a node must unmount volumes meanwhile.
    pub async fn check_installation(&self) -> Result<()> {
        for kind in Kind::ALL {
            let (api, first) = (self.api(kind), ListParams::default().limit(1));
            let listed = tokio::time::timeout(INSTALLATION_CHECK_TIMEOUT, api.list_metadata(&first)).await;
            let cause: String = match listed {
                Ok(Err(kube::Error::Api(status))) if status.code == 404 => {
                    "its CRD is missing; run `cistern crds | kubectl apply -f -`, or `cistern recover` if there were volumes".into()
                }
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    format!("{}; install the chart's RBAC rules", status.message)
                }
                Ok(Ok(_)) => continue,
                _ => break,
            };
            return Err(ApiError::Failed {
                action: format!("list {}", crds::resource(kind).plural),
                cause: cause.into(),
            });
        }
        Ok(())
    }

    /// Keeps `cache` filled with one node's records, or with all. Each receiver resolves once one kind has been listed.
    pub fn follow(&self, tasks: &Tasks, node: Option<&str>, cache: &Arc<Cache>) -> Vec<oneshot::Receiver<()>> {
        let selector = node.map(|node| format!("{NODE_LABEL}={}", short_name(node)));
        let follow = |kind, label_selector, is_for_replicas: bool| {
            let (cache, viewer) = (cache.clone(), self.viewer.clone());
            let config = watcher::Config { label_selector, ..watcher::Config::default() };
            inform(tasks, self.api(kind), config, move |name, object| {
                let key = RecordKey { kind, name: name.name.clone() };
                match (object.map(|object| decode(kind, object)).transpose(), &viewer) {
                    (Ok(record), None) => cache.set(&key, record),
                    (Ok(record), Some(node)) => cache_for_leg(&cache, &key, record, node, is_for_replicas),
                    (Err(_), _) if is_for_replicas && cache.get(&key).is_none() => {}
                    (Err(error), _) => {
                        tracing::error!("{error}");
                        cache.set_unreadable(UnreadableRecord { key, problem: error.to_string() });
                    }
                }
            })
        };
        let replicas = self.viewer.is_some().then(|| follow(Kind::Local, Some(REPLICATED_LABEL.into()), true));
        Kind::ALL.map(|kind| follow(kind, selector.clone(), false)).into_iter().chain(replicas).collect()
    }

    pub async fn get(&self, key: &RecordKey) -> Result<Option<Record>> {
        let object = call("read record", key, unless_gone(self.api(key.kind).get(&key.name))).await?;
        object.map(|object| self.decode_view(key.kind, object)).transpose()
    }

    pub async fn survey(&self, selection: Selection<'_>) -> Result<Survey> {
        let label_selector = match selection {
            Selection::Volumes | Selection::Snapshots | Selection::Nfs | Selection::All => None,
            Selection::Node(name) => Some(format!("{NODE_LABEL}={}", short_name(name))),
            Selection::Tenant(namespace) => Some(format!("{TENANT_LABEL}={namespace}")),
            Selection::Group(id) => Some(format!("{GROUP_LABEL}={id}")),
            Selection::CopiesOf(ids) => Some(format!(
                "{SOURCE_LABEL} in ({})",
                ids.iter().map(VolumeId::to_string).collect::<Vec<_>>().join(",")
            )),
        };
        let kinds = Kind::ALL.into_iter().filter(|kind| selection.covers(*kind));
        let mut all = Survey::default();
        for Survey { records, unreadable } in
            try_join_all(kinds.map(|kind| self.survey_kind(kind, label_selector.clone()))).await?
        {
            all.records.extend(records);
            all.unreadable.extend(unreadable);
        }
        // A label names only the node of a volume's home.
        if let Selection::Node(name) = selection {
            let Survey { records, unreadable } = self.survey_kind(Kind::Local, Some(REPLICATED_LABEL.into())).await?;
            all.records.retain(|own| !records.iter().any(|replicated| replicated.key() == own.key()));
            all.records.extend(records.into_iter().filter(|record| record.is_on(name)));
            all.unreadable.retain(|own| !unreadable.iter().any(|replicated| replicated.key == own.key));
            all.unreadable.extend(unreadable);
        }
        Ok(all)
    }

    async fn survey_kind(&self, kind: Kind, label_selector: Option<String>) -> Result<Survey> {
        let mut survey = Survey::default();
        let note = |object: DynamicObject| {
            let key = RecordKey { kind, name: object.name_any() };
            match self.decode_view(kind, object) {
                Ok(record) => survey.records.push(record),
                Err(error) => survey.unreadable.push(UnreadableRecord { key, problem: error.to_string() }),
            }
        };
        list_each("records", &self.api(kind), label_selector, note).await?;
        Ok(survey)
    }

    pub async fn insert(&self, record: Record) -> Result<Record> {
        let (key, identity) = (record.key(), &record.identity);
        let mut object = DynamicObject::new(&key.name, &crds::resource(key.kind)).data(json!(record));
        object.finalizers_mut().push(RECORD_FINALIZER.into());
        let labels = object.labels_mut();
        labels.insert(NODE_LABEL.into(), short_name(&record.placement.node));
        labels.insert(EXCLUDED.0.into(), EXCLUDED.1.into());
        labels.extend(record.replication().map(|_| (REPLICATED_LABEL.into(), "true".into())));
        labels.extend(record.tenant().map(|tenant| (TENANT_LABEL.into(), tenant.into())));
        labels.insert(VOLUME_LABEL.into(), identity.volume_id.to_string());
        labels.extend(identity.group.as_ref().map(|group| (GROUP_LABEL.into(), group.id.clone())));
        labels.extend(identity.source.as_ref().map(|source| (SOURCE_LABEL.into(), source.to_string())));
        labels.extend(identity.claim.as_ref().map(|claim| (CLAIM_LABEL.into(), claim.uid.clone())));
        let (api, params) = (self.api(key.kind), PostParams::default());
        if version_of(&record) > 1 {
            // Outdated definitions would drop fields, and leave a record that nothing can read.
            let rehearsal = PostParams { dry_run: true, ..PostParams::default() };
            decode(key.kind, write("create", format!("record {key}"), api.create(&rehearsal, &object)).await?)?;
        }
        decode(key.kind, write("create", format!("record {key}"), api.create(&params, &object)).await?)
    }

    /// The agents of a volume's legs report at the same time, and need not repeat their work for each other's writes.
    pub async fn update(&self, record: &Record) -> Result<Record> {
        let mut rebased = None;
        loop {
            let record = rebased.as_ref().unwrap_or(record);
            let conflict = match self.update_whole(&legs::whole(record)).await {
                Err(conflict @ ApiError::Conflict(_)) if record.revision.whole.is_some() => conflict,
                outcome => return outcome,
            };
            let latest = Box::pin(self.get(record.key())).await?;
            rebased = Some(latest.and_then(|latest| legs::rebased(record, legs::whole(&latest))).ok_or(conflict)?);
        }
    }

    async fn update_whole(&self, record: &Record) -> Result<Record> {
        let Revision { uid, version, .. } = &record.revision;
        let mut patch = whole_patch(record);
        let (node, replicated) = (short_name(&record.placement.node), record.replication().map(|_| "true"));
        let labels = json!({NODE_LABEL: node, REPLICATED_LABEL: replicated, TENANT_LABEL: record.tenant(), EXCLUDED.0: EXCLUDED.1});
        patch["metadata"] = json!({"uid": uid, "resourceVersion": version, "labels": labels});
        let (key, params, patch) = (record.key(), PatchParams::default(), Patch::Merge(patch));
        let (api, what) = (self.api(key.kind), format!("record {key}"));
        let written = write("update", &what, unless_gone(api.patch(&key.name, &params, &patch))).await?;
        self.decode_view(key.kind, written.ok_or(ApiError::Conflict(what))?)
    }

    pub async fn remove(&self, record: &Record) -> Result<()> {
        if let Some(rest) = legs::after_removal(record) {
            return self.update(&rest).await.map(drop);
        }
        let (key, Revision { uid, version, .. }) = (record.key(), record.revision.clone());
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: Some(version) });
        let deleted =
            write("delete", format!("record {key}"), unless_gone(self.api(key.kind).delete(&key.name, &params)))
                .await?;
        let Some(held) = deleted.and_then(|outcome| outcome.either(Some, |_status| None)) else { return Ok(()) };
        set_finalizer("record", &self.api(key.kind), &held, RECORD_FINALIZER, false).await
    }

    fn decode_view(&self, kind: Kind, object: DynamicObject) -> Result<Record> {
        let record = decode(kind, object)?;
        Ok(if let Some(node) = &self.viewer { legs::view(record, node) } else { record })
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &crds::resource(kind))
    }
}

/// Feeds the cache of an agent from one of its two watches: that of its node's records, or that of all replicated
/// volumes. A volume can be in both, and their events come in any order, so only the second speaks for a replicated one.
fn cache_for_leg(cache: &Cache, key: &RecordKey, record: Option<Record>, node: &str, is_for_replicas: bool) {
    let replicated = cache.get(key).filter(|cached| cached.replication().is_some());
    if is_for_replicas {
        let own = record.filter(|record| record.members().is_some_and(|members| members.involves(node)));
        if own.is_some() || replicated.is_some() {
            cache.set(key, own.map(|record| legs::view(record, node)));
        }
        return;
    }
    let is_outdated = |record: &Record| {
        let is_same_object = |cached: &Arc<Record>| cached.revision.uid == record.revision.uid;
        record.replication().is_some() || replicated.as_ref().is_some_and(is_same_object)
    };
    if !record.as_ref().map_or(replicated.is_some(), is_outdated) {
        cache.set(key, record);
    }
}

/// Decodes one object. Objects are watched untyped, so that one bad record cannot stop the watch for the rest.
fn decode(kind: Kind, object: DynamicObject) -> Result<Record> {
    let key = RecordKey { kind, name: object.name_any() };
    let unreadable = |cause: String| ApiError::Failed {
        action: format!("read {} {}", crds::resource(kind).kind, key.name),
        cause: cause.into(),
    };
    let version = &object.data["spec"]["formatVersion"];
    if !version.as_u64().is_some_and(|version| (1..=NEWEST_VERSION.into()).contains(&version)) {
        return Err(unreadable(format!("its format is version {version}; upgrade Cistern to read it")));
    }
    if object.data["status"].is_null() {
        return Err(unreadable("it has no status, as after a restore by a backup tool; run `cistern recover`".into()));
    }
    let (uid, version) = (object.uid().unwrap_or_default(), object.resource_version().unwrap_or_default());
    let revision = Revision { uid, version, whole: None };
    let record: Record = serde_json::from_value(object.data).map_err(|error| unreadable(error.to_string()))?;
    if *record.key() != key || record.placement.storage.kind().is_local() != kind.is_local() {
        return Err(unreadable("its name, id and storage do not belong together".into()));
    }
    Ok(Record { revision, ..record })
}
