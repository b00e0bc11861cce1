//! Watches the pods that the webhook has given shared volumes. Only their names and claims are kept in memory.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, runtime::watcher};

use super::index::VolumeIndex;
use crate::{
    controller::shares::job::Job,
    kube::{
        informer::{ObjectName, inform},
        pods::claims_of,
    },
    model::{share::CONSUMER_LABEL, share_key::ShareKey},
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

#[derive(Default)]
pub struct ConsumerPods {
    /// For each pod, the UIDs that its claims are named after.
    pods: Mutex<HashMap<ObjectName, Vec<ShareKey>>>,
    is_listed: AtomicBool,
}

impl ConsumerPods {
    /// Starts the watch, which queues a volume when a pod with its claim comes or goes.
    pub fn follow(self: Arc<Self>, tasks: &Tasks, client: Client, volumes: Arc<VolumeIndex>, queue: Queue<Job>) {
        let (known, labelled) = (self.clone(), watcher::Config::default().labels(CONSUMER_LABEL));
        let listed = inform(tasks, Api::<Pod>::all(client), labelled, move |name, pod| {
            let now: Option<Vec<_>> =
                pod.map(|pod| claims_of(&pod).filter_map(|claim| ShareKey::of_consumer_claim(&claim)).collect());
            let before = match now.clone() {
                Some(now) => locked(&known.pods).insert(name.clone(), now),
                None => locked(&known.pods).remove(name),
            };
            if before != now {
                let uids: Vec<_> = before.into_iter().chain(now).flatten().collect();
                for key in volumes.keys_for(&uids) {
                    queue.push(Job::Share(key));
                }
            }
        });
        tasks.background(async move { self.is_listed.store(listed.await.is_ok(), Ordering::Release) });
    }

    /// Whether the first list is complete. Until then, a claim that seems unused may have pods.
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(Ordering::Acquire)
    }

    /// Returns the namespaces in which a pod has the claim that is named after `uid`.
    pub fn namespaces_using(&self, uid: &ShareKey) -> BTreeSet<String> {
        let pods = locked(&self.pods);
        pods.iter().filter(|(_, uids)| uids.contains(uid)).filter_map(|(pod, _)| pod.namespace.clone()).collect()
    }
}
