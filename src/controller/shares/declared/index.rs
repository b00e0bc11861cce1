//! Watches shared volumes, and finds them by their key. Only names and keys are kept in memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::jiff::Timestamp;
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, ObjectMeta},
    runtime::watcher,
};

use crate::{
    controller::shares::job::Job,
    kube::{
        api::list_all,
        crds::shared_volumes::Scope,
        error::Result,
        informer::{ObjectName, inform},
        object::{Object, annotation, dynamic_api},
        shared_volume::{self, key_of, uid_of},
    },
    metrics::Metrics,
    model::{
        share::{DATA_CLAIM, FORCE_DELETE},
        share_key::ShareKey,
    },
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

pub struct VolumeIndex {
    client: Client,
    metrics: Arc<Metrics>,
    volumes: Mutex<HashMap<ObjectName, Revision>>,
}

/// The parts of a shared volume whose change calls for work. The status is not among them: if the controller's own
/// writes woke it, a failure would be retried with no pause.
#[derive(Clone, PartialEq)]
struct Revision {
    uid: ShareKey,
    key: ShareKey,
    generation: Option<i64>,
    /// The annotations that Cistern acts on.
    annotations: [Option<String>; 2],
}

impl Revision {
    fn of(metadata: &ObjectMeta) -> Option<Self> {
        Some(Self {
            uid: uid_of(metadata)?,
            key: key_of(metadata)?,
            generation: metadata.generation,
            annotations: [FORCE_DELETE, DATA_CLAIM].map(|name| annotation(metadata, name).map(String::from)),
        })
    }
}

impl VolumeIndex {
    pub fn new(client: Client, metrics: Arc<Metrics>) -> Self {
        Self { client, metrics, volumes: Mutex::default() }
    }

    /// Starts the watches, which queue a volume's key when it changes, and keep the metric of its sync's lag.
    pub fn follow(self: &Arc<Self>, tasks: &Tasks, queue: &Queue<Job>) {
        for resource in Scope::ALL.map(Scope::resource) {
            let (index, queue) = (self.clone(), queue.clone());
            let api = dynamic_api(&self.client, &resource, None);
            inform(tasks, api, watcher::Config::default(), move |name, volume| {
                let namespace = name.namespace.as_deref().unwrap_or_default();
                index.metrics.sync_lag.set(namespace, &name.name, volume.as_ref().and_then(synced_at));
                let now = volume.and_then(|volume| Revision::of(&volume.metadata));
                let before = match now.clone() {
                    Some(now) => locked(&index.volumes).insert(name.clone(), now),
                    None => locked(&index.volumes).remove(name),
                };
                if before != now {
                    for revision in before.into_iter().chain(now) {
                        queue.push(Job::Share(revision.key));
                    }
                }
            });
        }
    }

    pub fn keys(&self) -> Vec<ShareKey> {
        locked(&self.volumes).values().map(|volume| volume.key.clone()).collect()
    }

    pub fn has_key(&self, key: &ShareKey) -> bool {
        locked(&self.volumes).values().any(|volume| volume.key == *key)
    }

    /// Returns the keys of the volumes whose current or first UID is among `uids`.
    pub fn keys_for(&self, uids: &[ShareKey]) -> Vec<ShareKey> {
        let volumes = locked(&self.volumes);
        let named = volumes.values().filter(|volume| uids.contains(&volume.uid) || uids.contains(&volume.key));
        named.map(|volume| volume.key.clone()).collect()
    }

    /// Reads the volumes that ask for `key`, live. The `owner` comes first, so that the others cannot delay it.
    pub async fn read(
        &self,
        key: &ShareKey,
        owner: Option<&ObjectName>,
    ) -> Result<Vec<(Object<DynamicObject>, DynamicObject)>> {
        let has_key = |volume: &DynamicObject| key_of(&volume.metadata).as_ref() == Some(key);
        let mut names: Vec<ObjectName> = locked(&self.volumes)
            .iter()
            .filter(|(_, volume)| volume.key == *key)
            .map(|(name, _)| name.clone())
            .collect();
        // The watch may be behind.
        if names.is_empty() {
            for resource in Scope::ALL.map(Scope::resource) {
                let all = list_all(&resource.plural, &dynamic_api(&self.client, &resource, None), None).await?;
                let found = all.into_iter().filter(has_key);
                names.extend(found.map(|volume| ObjectName { namespace: volume.namespace(), name: volume.name_any() }));
            }
        }
        names.sort_by_key(|name| Some(name) != owner);
        let mut volumes = Vec::new();
        for ObjectName { namespace, name } in names {
            let object = shared_volume::object(&self.client, namespace.as_deref(), &name);
            volumes.extend(object.get().await?.filter(has_key).map(|found| (object, found)));
        }
        Ok(volumes)
    }
}

/// Returns when the volume's sync last succeeded, or else when the volume was made. `None` if it has no source. The
/// spec is not decoded, so that a volume which is stuck on an unreadable one still shows its lag.
fn synced_at(object: &DynamicObject) -> Option<i64> {
    let succeeded = shared_volume::status_of(object).last_sync_success_time.and_then(|time| time.parse().ok());
    let since = succeeded.or(object.metadata.creation_timestamp.as_ref().map(|time| time.0));
    since.filter(|_| object.data["spec"]["source"].is_object()).map(Timestamp::as_second)
}
