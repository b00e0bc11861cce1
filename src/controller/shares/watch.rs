//! The watches that wake every kind of share: records, export policies, and the objects that serve shares.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolume, PersistentVolumeClaim, Service},
};
use kube::{Client, runtime::watcher};

use super::{cluster::Cluster, declared::index::VolumeIndex, job::Job};
use crate::{
    kube::{
        crds::policies::ExportPolicy,
        informer::inform,
        object::{dynamic_api, label, resource_of},
    },
    model::{share::LABEL, share_key::ShareKey},
    store::{Store, cache::Change},
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

pub fn follow_records(tasks: &Tasks, store: &dyn Store, queue: Queue<Job>) {
    let mut changes = store.cache().follow_all();
    tasks.background(async move {
        while let Some(Change { before, after }) = changes.recv().await {
            for record in [before, after].into_iter().flatten().filter(|record| record.id().is_share()) {
                queue.push(Job::Share(ShareKey::Claimed(record.id().clone())));
            }
        }
    });
}

pub fn follow_export_policies(tasks: &Tasks, client: &Client, queue: Queue<Job>) {
    let policies = dynamic_api(client, &resource_of::<ExportPolicy>(), None);
    inform(tasks, policies, watcher::Config::default(), move |_, _| queue.push(Job::Access));
}

/// The share of each object that has the share label, so that an object which has outlived its share is found.
#[derive(Default)]
pub struct LabelledObjects(Mutex<HashMap<String, ShareKey>>);

impl LabelledObjects {
    /// Starts the watches, which queue a share whenever one of its objects changes.
    pub fn follow(tasks: &Tasks, cluster: &Cluster, volumes: &Arc<VolumeIndex>, queue: &Queue<Job>) -> Arc<Self> {
        let (all, own) = (Arc::<Self>::default(), Some(cluster.namespace.as_str()));
        for (resource, namespace) in [
            (resource_of::<StatefulSet>(), own),
            (resource_of::<Service>(), own),
            (resource_of::<PersistentVolumeClaim>(), None),
            (resource_of::<PersistentVolume>(), None),
        ] {
            let api = dynamic_api(&cluster.client, &resource, namespace);
            let (all, volumes, queue, own) = (all.clone(), volumes.clone(), queue.clone(), cluster.namespace.clone());
            inform(tasks, api, watcher::Config::default().labels(LABEL), move |seen, object| {
                let name = format!("{} {:?} {}", resource.kind, seen.namespace, seen.name);
                let now = object.and_then(|object| ShareKey::parse(label(&object.metadata, LABEL)?));
                // A tenant can put any label on a claim.
                let is_tenants = seen.namespace.as_ref().is_some_and(|namespace| *namespace != own);
                let now = now.filter(|key| !is_tenants || volumes.has_key(key));
                let before = match now.clone() {
                    Some(key) => locked(&all.0).insert(name, key),
                    None => locked(&all.0).remove(&name),
                };
                if let Some(key) = now.or(before) {
                    queue.push(Job::Share(key));
                }
            });
        }
        all
    }

    pub fn keys(&self) -> Vec<ShareKey> {
        locked(&self.0).values().cloned().collect()
    }
}
