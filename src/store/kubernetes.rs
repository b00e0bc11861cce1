//! Records as custom resources.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::PartialObjectMeta,
    runtime::watcher,
};
use serde_json::json;
use tokio::sync::{oneshot, watch};

use super::{Selection, Store, cache::Cache, nodes::Nodes, patch::whole_patch};
use crate::{
    kube::{
        api::{call, handle_of, list_each, set_finalizer, unless_gone, write},
        crds::{self, NodePools, NodePoolsSpec},
        error::{ApiError, Result},
        informer::inform,
    },
    model::{
        DRIVER_NAME,
        agent_request::AgentRequest,
        cluster::ClusterId,
        handle::Handle,
        id::{Kind, RecordKey, VolumeId},
        node::{NodeReport, Topology, node_topology, short_name},
        record::{Record, Revision, stored::FORMAT_VERSION},
    },
    work::tasks::Tasks,
};

pub const RECORD_FINALIZER: &str = "cistern.dev/storage";
const NODE_LABEL: &str = "cistern.dev/node";
const CLAIM_LABEL: &str = "cistern.dev/claim-uid";
const GROUP_LABEL: &str = "cistern.dev/group";
const SOURCE_LABEL: &str = "cistern.dev/source";
const VOLUME_LABEL: &str = "cistern.dev/volume-id";

pub struct KubernetesStore {
    client: Client,
    cache: Cache,
    nodes: Nodes,
    requests: watch::Sender<Option<AgentRequest>>,
    /// An agent outside a pod may never have a Node, which differs from having lost it.
    had_node: AtomicBool,
    may_have_lost_report: AtomicBool,
    /// The labels of a Node that are repeated in its topology, besides zone and region.
    topology_labels: Vec<String>,
}

impl KubernetesStore {
    pub fn new(client: Client, topology_labels: Vec<String>) -> Arc<Self> {
        Arc::new(Self {
            client,
            cache: Cache::default(),
            nodes: Nodes::default(),
            requests: watch::Sender::default(),
            had_node: AtomicBool::new(false),
            may_have_lost_report: AtomicBool::new(true),
            topology_labels,
        })
    }

    /// Fails if the API server says that the CRDs or the rights to them are missing. One that cannot be reached
    /// is no failure: it may come back, and a node must unmount volumes meanwhile.
    pub async fn check_installation(&self) -> Result<()> {
        for kind in Kind::ALL {
            let (api, first) = (self.api(kind), ListParams::default().limit(1));
            let listed = tokio::time::timeout(std::time::Duration::from_secs(5), api.list_metadata(&first)).await;
            let cause = match listed {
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
                cause: String::into(cause),
            });
        }
        Ok(())
    }

    /// Fills the cache with one node's records, or with all of them.
    pub fn follow_records(self: &Arc<Self>, tasks: &Tasks, node: Option<&str>) -> Vec<oneshot::Receiver<()>> {
        let selector = node.map(|node| format!("{NODE_LABEL}={}", short_name(node)));
        let config = watcher::Config { label_selector: selector, ..watcher::Config::default() };
        let follow = |kind| {
            let store = self.clone();
            inform(tasks, self.api(kind), config.clone(), move |name, object| {
                let key = RecordKey { kind, name: name.name.clone() };
                match object.map(|object| decode(kind, object)).transpose() {
                    Ok(record) => store.cache.set(&key, record),
                    Err(error) => tracing::error!("{error}"),
                }
            })
        };
        Kind::ALL.map(follow).into()
    }

    pub fn follow_requests(self: &Arc<Self>, tasks: &Tasks, node: &str) {
        let (store, own) = (self.clone(), watcher::Config::default().fields(&format!("metadata.name={node}")));
        inform(tasks, Api::<PartialObjectMeta<NodePools>>::all(self.client.clone()), own, move |_, report| {
            let text = report.as_ref().and_then(|report| report.annotations().get(AgentRequest::ANNOTATION));
            let request = text.and_then(|text| {
                serde_json::from_str(text).inspect_err(|error| tracing::warn!("cannot read an errand: {error}")).ok()
            });
            store.may_have_lost_report.fetch_or(report.is_none(), Ordering::Relaxed);
            store.requests.send_if_modified(|known| std::mem::replace(known, request) != *known || report.is_none());
        });
    }

    pub fn follow_nodes(self: &Arc<Self>, tasks: &Tasks) -> Vec<oneshot::Receiver<()>> {
        let store = self.clone();
        let reports = inform(tasks, self.reports(), watcher::Config::default(), move |node, pools| {
            store.nodes.set_report(&node.name, pools.map(|pools| pools.spec.report));
        });
        let store = self.clone();
        let health =
            inform(tasks, Api::<Node>::all(self.client.clone()), watcher::Config::default(), move |name, node| {
                store.nodes.set_down(&name.name, node.as_ref().is_none_or(is_unready));
            });
        vec![reports, health]
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &crds::resource(kind))
    }

    fn reports(&self) -> Api<NodePools> {
        Api::all(self.client.clone())
    }

    async fn node(&self, name: &str) -> Result<Option<PartialObjectMeta<Node>>> {
        let node =
            call("read node", name, unless_gone(Api::<Node>::all(self.client.clone()).get_metadata(name))).await?;
        self.had_node.fetch_or(node.is_some(), Ordering::Relaxed);
        Ok(node)
    }
}

#[async_trait]
impl Store for KubernetesStore {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>> {
        let object = call("read record", key, unless_gone(self.api(key.kind).get(&key.name))).await?;
        object.map(|object| decode(key.kind, object)).transpose()
    }

    async fn list(&self, selection: Selection<'_>) -> Result<Vec<Record>> {
        let label_selector = match selection {
            Selection::Volumes | Selection::Snapshots | Selection::Nfs | Selection::All => None,
            Selection::Node(name) => Some(format!("{NODE_LABEL}={}", short_name(name))),
            Selection::Claim(uid) => Some(format!("{CLAIM_LABEL}={uid}")),
            Selection::Group(id) => Some(format!("{GROUP_LABEL}={id}")),
            Selection::CopiesOf(id) => Some(format!("{SOURCE_LABEL}={id}")),
        };
        let mut records = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|kind| selection.covers(*kind)) {
            list_each("records", &self.api(kind), label_selector.clone(), |object| records.push(decode(kind, object)))
                .await?;
        }
        records.into_iter().collect()
    }

    async fn insert(&self, record: Record) -> Result<Record> {
        let (key, identity) = (record.key(), &record.identity);
        let mut object = DynamicObject::new(&key.name, &crds::resource(key.kind)).data(json!(record));
        object.finalizers_mut().push(RECORD_FINALIZER.into());
        let labels = object.labels_mut();
        labels.insert(NODE_LABEL.into(), short_name(&record.placement.node));
        labels.insert(VOLUME_LABEL.into(), identity.volume_id.to_string());
        labels.extend(identity.group.as_ref().map(|group| (GROUP_LABEL.into(), group.id.clone())));
        labels.extend(identity.source.as_ref().map(|source| (SOURCE_LABEL.into(), source.to_string())));
        labels.extend(identity.claim.as_ref().map(|claim| (CLAIM_LABEL.into(), claim.uid.clone())));
        let (api, params) = (self.api(key.kind), PostParams::default());
        decode(key.kind, write("create", format!("record {key}"), api.create(&params, &object)).await?)
    }

    async fn update(&self, record: &Record) -> Result<Record> {
        let Revision { uid, version } = &record.revision;
        let mut patch = whole_patch(record);
        let labels = json!({NODE_LABEL: short_name(&record.placement.node)});
        patch["metadata"] = json!({"uid": uid, "resourceVersion": version, "labels": labels});
        let (key, params, patch) = (record.key(), PatchParams::default(), Patch::Merge(patch));
        let (api, what) = (self.api(key.kind), format!("record {key}"));
        let written = write("update", &what, unless_gone(api.patch(&key.name, &params, &patch))).await?;
        decode(key.kind, written.ok_or(ApiError::Conflict(what))?)
    }

    async fn remove(&self, record: &Record) -> Result<()> {
        let (key, Revision { uid, version }) = (record.key(), record.revision.clone());
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: Some(version) });
        let deleted =
            write("delete", format!("record {key}"), unless_gone(self.api(key.kind).delete(&key.name, &params)))
                .await?;
        let Some(held) = deleted.and_then(|outcome| outcome.either(Some, |_status| None)) else { return Ok(()) };
        set_finalizer("record", &self.api(key.kind), &held, RECORD_FINALIZER, false).await
    }

    fn cache(&self) -> &Cache {
        &self.cache
    }

    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn requests(&self) -> watch::Receiver<Option<AgentRequest>> {
        self.requests.subscribe()
    }

    async fn volumes_in_use(&self) -> Result<HashSet<VolumeId>> {
        let (api, mut ids) = (Api::<PersistentVolume>::all(self.client.clone()), HashSet::new());
        let volume_id = |handle: &str| Handle::parse(handle).claimed_volume();
        list_each("PersistentVolumes", &api, None, |volume| ids.extend(handle_of(&volume).and_then(volume_id))).await?;
        Ok(ids)
    }

    /// Kubernetes has no id for a cluster. This namespace cannot be deleted, so its UID lasts as long as etcd's data.
    async fn cluster(&self) -> Result<Option<ClusterId>> {
        const NAME: &str = "kube-system";
        let api = Api::<Namespace>::all(self.client.clone());
        let found = call("read namespace", NAME, api.get_metadata(NAME)).await?.metadata;
        let (uid, created) = found
            .uid
            .zip(found.creation_timestamp)
            .ok_or_else(|| ApiError::unreadable("namespace kube-system", "it has no UID"))?;
        Ok(Some(ClusterId { uid, created_at: created.0.as_second() }))
    }

    async fn take_report_loss(&self, node: &str) -> Result<bool> {
        if self.may_have_lost_report.load(Ordering::Relaxed) {
            self.report_of(node).await?;
            return Ok(self.may_have_lost_report.swap(false, Ordering::Relaxed));
        }
        Ok(false)
    }

    /// CSI allows a driver one prefix, so the Node's labels are repeated under Cistern's.
    async fn topology_of(&self, node: &str) -> Result<Topology> {
        let labels = self.node(node).await?.and_then(|node| node.metadata.labels).unwrap_or_default();
        let mut topology = node_topology(node);
        let usual = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];
        for label in self.topology_labels.iter().map(String::as_str).chain(usual) {
            let name = label.rsplit('/').next().unwrap_or(label);
            // kubelet refuses a value that differs from the label it set before, so that label wins.
            let ours = format!("{DRIVER_NAME}/{name}");
            if let Some(value) = labels.get(&ours).or_else(|| labels.get(label)) {
                topology.insert(ours, value.clone());
            }
        }
        Ok(topology)
    }

    async fn report_of(&self, node: &str) -> Result<Option<NodeReport>> {
        let stored = call("read the pools of node", node, unless_gone(self.reports().get(node))).await?;
        Ok(stored.map(|stored| stored.spec.report))
    }

    async fn publish(&self, node: &str, report: &NodeReport) -> Result<()> {
        let (api, what, params) = (self.reports(), format!("the pools of node {node}"), PostParams::default());
        let stored = call("read", &what, unless_gone(api.get(node))).await;
        let stored = stored.inspect_err(|_| self.may_have_lost_report.store(true, Ordering::Relaxed))?;
        if stored.as_ref().is_some_and(|stored| stored.spec.report == *report) {
            return Ok(());
        }
        let mut pools = NodePools::new(node, NodePoolsSpec { report: report.clone() });
        if let Some(stored) = stored {
            pools.metadata = stored.metadata;
            return call("update", &what, api.replace(node, &params, &pools)).await.map(drop);
        }
        // Owned by the Node, so that a node which leaves stops being offered.
        pools.metadata.owner_references =
            self.node(node).await?.and_then(|node| node.owner_ref(&())).map(|owner| vec![owner]);
        if pools.metadata.owner_references.is_none() && self.had_node.load(Ordering::Relaxed) {
            return Ok(());
        }
        call("create", &what, api.create(&params, &pools)).await.map(drop)
    }
}

pub fn is_unready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True")
}

/// Each object is decoded by itself, so one bad record cannot stop the watch for the rest.
fn decode(kind: Kind, object: DynamicObject) -> Result<Record> {
    let key = RecordKey { kind, name: object.name_any() };
    let unreadable = |cause: String| ApiError::Failed { action: format!("read record {key}"), cause: cause.into() };
    let version = &object.data["spec"]["formatVersion"];
    if *version != FORMAT_VERSION {
        return Err(unreadable(format!("its format is version {version}; upgrade Cistern to read it")));
    }
    let revision =
        Revision { uid: object.uid().unwrap_or_default(), version: object.resource_version().unwrap_or_default() };
    let record: Record = serde_json::from_value(object.data).map_err(|error| unreadable(error.to_string()))?;
    if *record.key() != key || record.placement.storage.kind().is_local() != kind.is_local() {
        return Err(unreadable("its name, id and storage do not belong together".into()));
    }
    Ok(Record { revision, ..record })
}
