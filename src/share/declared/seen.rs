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
use serde_json::Value;

use super::{CONSUMER_LABEL, Scope, consumers::key_of_claim, syncing::SOURCE_VERSION};
use crate::{
    cluster::{Leadership, pods::claims_of},
    model::{
        error::{Error, Result},
        share::LABEL,
    },
    share::{
        Shares,
        key::Key,
        object::{Object, api, text},
        watch::Job,
        workload::{COMPONENT_LABEL, SYNC},
    },
    store::{ObjectName, inform, kube_api::list_all},
    sync::Report,
    work::{Queue, Tasks, locked},
};

/// A sync pod has no credentials for the cluster, so it has to be asked.
const REPORT_INTERVAL: Duration = Duration::from_secs(3);
const REPORTS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Seen {
    volumes: Mutex<HashMap<Key, ObjectName>>,
    pods: Mutex<HashMap<ObjectName, Vec<Key>>>,
    has_all_pods: AtomicBool,
    /// By the pod's name.
    syncs: Mutex<HashMap<String, SyncPod>>,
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
        locked(&self.volumes).keys().cloned().collect()
    }

    pub fn knows(&self, key: &Key) -> bool {
        locked(&self.volumes).contains_key(key)
    }

    pub(super) fn namespaces_of_pods(&self, key: &Key) -> Result<BTreeSet<String>> {
        if !self.has_all_pods.load(Ordering::Acquire) {
            return Err(Error::Conflict("the list of pods".into()));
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
    /// A live read. `None` only if the API server says that no shared volume has that UID.
    pub(super) async fn read_declared(&self, key: &Key) -> Result<Option<(Object, Value)>> {
        let mut name = locked(&self.seen.volumes).get(key).cloned();
        for resource in Scope::ALL.map(Scope::resource) {
            if name.is_none() {
                let all = list_all(&resource.plural, &api(&self.client, &resource, None), None).await?;
                let found =
                    all.iter().find(|volume| volume.uid().as_deref().and_then(Key::of_uid).as_ref() == Some(key));
                name = found.map(|volume| ObjectName { namespace: volume.namespace(), name: volume.name_any() });
            }
        }
        let Some(ObjectName { namespace, name }) = name else { return Ok(None) };
        let scope = if namespace.is_some() { Scope::Namespaced } else { Scope::Cluster };
        let object = Object::new(&self.client, scope.resource(), namespace.as_deref(), name);
        let found =
            object.get().await?.filter(|found| Key::of_uid(text(&found["metadata"]["uid"])).as_ref() == Some(key));
        Ok(found.map(|found| (object, found)))
    }

    pub(in crate::share) fn follow_declared(self: &Arc<Self>, tasks: &Tasks, queue: &Queue<Job>, lease: Leadership) {
        for resource in Scope::ALL.map(Scope::resource) {
            let (shares, queue) = (self.clone(), queue.clone());
            let mut last: HashMap<ObjectName, (Key, Option<i64>, Option<String>)> = HashMap::new();
            inform(tasks, api(&self.client, &resource, None), watcher::Config::default(), move |name, volume| {
                let (namespace, since) =
                    (name.namespace.as_deref().unwrap_or_default(), volume.as_ref().and_then(synced_at));
                shares.metrics.sync_lag.set(namespace, &name.name, since);
                // Its own status writes must not wake the controller, or a failure would be retried with no pause.
                let now = volume.and_then(|volume| {
                    let force = volume.annotations().get(super::removal::FORCE).cloned();
                    Some((Key::of_uid(&volume.uid()?)?, volume.metadata.generation, force))
                });
                let before =
                    if let Some(now) = now.clone() { last.insert(name.clone(), now) } else { last.remove(name) };
                if before == now {
                    return;
                }
                let mut volumes = locked(&shares.seen.volumes);
                if let Some((key, ..)) = before {
                    volumes.remove(&key);
                    queue.push(Job::Share(key));
                }
                if let Some((key, ..)) = now {
                    volumes.insert(key.clone(), name.clone());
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
                let known = before.into_iter().chain(now).flatten().filter(|key| volumes.contains_key(key));
                known.for_each(|key| queue.push(Job::Share(key)));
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
