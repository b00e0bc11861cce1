//! What the controller has seen of shared volumes, of the pods that want them, and of their syncs.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, ResourceExt, api::DynamicObject, runtime::watcher};
use serde_json::{Value, json};

use super::{
    consumers::{CONSUMER_LABEL, key_of_claim},
    definition::Scope,
    identity::DATA_CLAIM,
    removal::FORCE,
    syncing::SOURCE_VERSION,
    volume::{SharedVolume, keys_of},
};
use crate::{
    controller::{
        error::Result,
        shares::{
            Shares,
            key::Key,
            object::{Object, api, text},
            watch::Job,
            workload::{COMPONENT_LABEL, SYNC},
        },
    },
    kube::{
        api::list_all,
        error::ApiError,
        informer::{ObjectName, inform},
        lease::Leadership,
        pods::claims_of,
    },
    model::share::LABEL,
    pods::sync::follower::Report,
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

/// A sync pod has no credentials for the cluster, so it has to be asked.
const REPORT_INTERVAL: Duration = Duration::from_secs(3);
const REPORTS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Seen {
    /// The `uid` and the `key` of each.
    volumes: Mutex<HashMap<ObjectName, (Key, Key)>>,
    /// By key: the name and the `uid` of the volume that this process has found to own that storage.
    served: Mutex<HashMap<Key, (ObjectName, Key)>>,
    pods: Mutex<HashMap<ObjectName, Vec<Key>>>,
    has_all_pods: AtomicBool,
    /// By the pod's name.
    syncs: Mutex<HashMap<String, SyncPod>>,
}

/// The parts of a shared volume whose change calls for work.
#[derive(Clone, PartialEq)]
struct Revision {
    uid: Key,
    key: Key,
    generation: Option<i64>,
    /// The annotations that Cistern acts on.
    orders: [Option<String>; 2],
}

#[derive(Clone, PartialEq)]
struct SyncPod {
    key: Key,
    address: SocketAddr,
    source_version: String,
    report: Option<Report>,
}

impl Seen {
    pub fn keys(&self) -> Vec<Key> {
        locked(&self.volumes).values().map(|(_, key)| key.clone()).collect()
    }

    pub fn knows(&self, key: &Key) -> bool {
        locked(&self.volumes).values().any(|(_, found)| found == key)
    }

    pub(super) fn served(&self, key: &Key) -> Option<(ObjectName, Key)> {
        locked(&self.served).get(key).cloned()
    }

    pub(super) fn is_served(&self, volume: &SharedVolume) -> bool {
        self.served(&volume.key).is_some_and(|(_, uid)| uid == volume.uid)
    }

    pub(super) fn note_served(&self, volume: &SharedVolume) {
        let name = ObjectName { namespace: volume.namespace.clone(), name: volume.name.clone() };
        locked(&self.served).insert(volume.key.clone(), (name, volume.uid.clone()));
    }

    pub(super) fn forget_served(&self, key: &Key) {
        locked(&self.served).remove(key);
    }

    /// Those whose pods have the claim that is named after `key`.
    pub(super) fn namespaces_of_pods(&self, key: &Key) -> Result<BTreeSet<String>> {
        if !self.has_all_pods.load(Ordering::Acquire) {
            return Err(ApiError::Conflict("the list of pods".into()).into());
        }
        let pods = locked(&self.pods);
        Ok(pods.iter().filter(|(_, keys)| keys.contains(key)).filter_map(|(pod, _)| pod.namespace.clone()).collect())
    }

    pub(super) fn report(&self, key: &Key, source_version: &str) -> Option<Report> {
        let syncs = locked(&self.syncs);
        syncs.values().find(|pod| pod.key == *key && pod.source_version == source_version)?.report.clone()
    }
}

/// For a volume that has a source: when a sync last succeeded, or else when it was made.
fn synced_at(volume: &DynamicObject) -> Option<i64> {
    let succeeded = text(&volume.data["status"]["lastSyncSuccessTime"]).parse::<Timestamp>().ok();
    let since = succeeded.or_else(|| volume.creation_timestamp().map(|time| time.0));
    since.filter(|_| volume.data["spec"]["source"].is_object()).map(Timestamp::as_second)
}

impl Shares {
    /// The shared volumes that have this key, read live.
    pub(super) async fn read_declared(&self, key: &Key) -> Result<Vec<(Object, Value)>> {
        let has_key = |found: &Value| keys_of(found).is_some_and(|(_, found)| found == *key);
        let mut names: Vec<ObjectName> = locked(&self.seen.volumes)
            .iter()
            .filter(|(_, (_, found))| found == key)
            .map(|(name, _)| name.clone())
            .collect();
        if names.is_empty() {
            for resource in Scope::ALL.map(Scope::resource) {
                let all = list_all(&resource.plural, &api(&self.client, &resource, None), None).await?;
                let found = all.iter().filter(|volume| has_key(&json!({"metadata": volume.metadata})));
                names.extend(found.map(|volume| ObjectName { namespace: volume.namespace(), name: volume.name_any() }));
            }
        }
        // The owner goes first, so that others who ask for its key cannot hold it up.
        let owner = self.seen.served(key).map(|(name, _)| name);
        names.sort_by_key(|name| Some(name) != owner.as_ref());
        let mut volumes = Vec::new();
        for object in names.iter().map(|name| self.declared(name)) {
            volumes.extend(object.get().await?.filter(has_key).map(|found| (object, found)));
        }
        Ok(volumes)
    }

    pub(super) fn declared(&self, ObjectName { namespace, name }: &ObjectName) -> Object {
        let scope = if namespace.is_some() { Scope::Namespaced } else { Scope::Cluster };
        Object::new(&self.client, scope.resource(), namespace.as_deref(), name)
    }

    pub(in crate::controller::shares) fn follow_declared(
        self: &Arc<Self>,
        tasks: &Tasks,
        queue: &Queue<Job>,
        lease: Leadership,
    ) {
        for resource in Scope::ALL.map(Scope::resource) {
            let (shares, queue) = (self.clone(), queue.clone());
            let mut last: HashMap<ObjectName, Revision> = HashMap::new();
            inform(tasks, api(&self.client, &resource, None), watcher::Config::default(), move |name, volume| {
                let (namespace, since) =
                    (name.namespace.as_deref().unwrap_or_default(), volume.as_ref().and_then(synced_at));
                shares.metrics.sync_lag.set(namespace, &name.name, since);
                // Its own status writes must not wake the controller, or a failure would be retried with no pause.
                let now = volume.and_then(|volume| {
                    let (uid, key) = keys_of(&json!({"metadata": volume.metadata}))?;
                    let orders = [FORCE, DATA_CLAIM].map(|name| volume.annotations().get(name).cloned());
                    Some(Revision { uid, key, generation: volume.metadata.generation, orders })
                });
                let before =
                    if let Some(now) = now.clone() { last.insert(name.clone(), now) } else { last.remove(name) };
                if before == now {
                    return;
                }
                let mut volumes = locked(&shares.seen.volumes);
                if let Some(Revision { key, .. }) = before {
                    volumes.remove(name);
                    queue.push(Job::Share(key));
                }
                if let Some(Revision { uid, key, .. }) = now {
                    volumes.insert(name.clone(), (uid, key.clone()));
                    queue.push(Job::Share(key));
                }
            });
        }
        if self.config.consumers {
            self.clone().follow_consumers(tasks, queue.clone());
        }
        if self.config.sync {
            self.clone().follow_sync_pods(tasks);
            tasks.background(self.clone().collect_reports(queue.clone(), lease));
        }
    }

    fn follow_consumers(self: Arc<Self>, tasks: &Tasks, queue: Queue<Job>) {
        let (shares, labelled) = (self.clone(), watcher::Config::default().labels(CONSUMER_LABEL));
        let listed = inform(tasks, Api::<Pod>::all(self.client.clone()), labelled, move |name, pod| {
            let now: Option<Vec<Key>> =
                pod.map(|pod| claims_of(&pod).filter_map(|claim| key_of_claim(&claim)).collect());
            let mut pods = locked(&shares.seen.pods);
            let before = if let Some(now) = now.clone() { pods.insert(name.clone(), now) } else { pods.remove(name) };
            if before != now {
                let volumes = locked(&shares.seen.volumes);
                let named: Vec<Key> = before.into_iter().chain(now).flatten().collect();
                for (_, key) in volumes.values().filter(|(uid, key)| named.contains(uid) || named.contains(key)) {
                    queue.push(Job::Share(key.clone()));
                }
            }
        });
        tasks.background(async move { self.seen.has_all_pods.store(listed.await.is_ok(), Ordering::Release) });
    }

    fn follow_sync_pods(self: Arc<Self>, tasks: &Tasks) {
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        inform(
            tasks,
            api,
            watcher::Config::default().labels(&format!("{COMPONENT_LABEL}={SYNC}")),
            move |seen, pod| {
                let pod = pod.and_then(|pod| {
                    Some(SyncPod {
                        key: Key::parse(pod.labels().get(LABEL)?)?,
                        source_version: pod.annotations().get(SOURCE_VERSION)?.clone(),
                        address: SocketAddr::new(pod.status?.pod_ip?.parse().ok()?, Report::PORT),
                        report: None,
                    })
                });
                let mut syncs = locked(&self.seen.syncs);
                drop(if let Some(pod) = pod { syncs.insert(seen.name.clone(), pod) } else { syncs.remove(&seen.name) });
            },
        );
    }

    async fn collect_reports(self: Arc<Self>, queue: Queue<Job>, lease: Leadership) {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let pods = if lease.is_held() { locked(&self.seen.syncs).clone() } else { HashMap::new() };
            let asked =
                stream::iter(pods).map(|(name, pod)| async move { (Report::fetch(pod.address).await, name, pod) });
            let mut answers = asked.buffer_unordered(REPORTS_AT_ONCE);
            while let Some((answer, name, pod)) = answers.next().await {
                match answer {
                    Ok(report) if report == pod.report => {}
                    Ok(report) => {
                        if let Some(known) = locked(&self.seen.syncs).get_mut(&name).filter(|known| **known == pod) {
                            known.report = report;
                            queue.push(Job::Share(pod.key));
                        }
                    }
                    Err(error) => tracing::debug!(pod = name, "{error}"),
                }
            }
        }
    }
}
