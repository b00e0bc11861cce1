//! A cache of the pods that have several claims and no node yet.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, runtime::watcher};
use tokio::sync::oneshot;

use super::{
    informer::{ObjectName, inform},
    pods::claims_of,
};
use crate::{
    model::claim::ClaimRef,
    work::tasks::{Tasks, locked},
};

/// The names of each pod's claims. The default follows no watch, and stays empty.
#[derive(Clone, Default)]
pub struct UnscheduledPods(Arc<Mutex<HashMap<ObjectName, Vec<String>>>>);

impl UnscheduledPods {
    /// The receiver resolves after the first list.
    pub fn follow(tasks: &Tasks, client: Client) -> (Self, oneshot::Receiver<()>) {
        let (pods, without_node) = (Self::default(), watcher::Config::default().fields("spec.nodeName="));
        let known = pods.0.clone();
        let synced = inform(tasks, Api::<Pod>::all(client), without_node, move |name, pod| {
            match pod.map(|pod| claims_of(&pod).collect::<Vec<_>>()).filter(|claims| claims.len() > 1) {
                Some(claims) => locked(&known).insert(name.clone(), claims),
                None => locked(&known).remove(name),
            };
        });
        (pods, synced)
    }

    /// The names of the other claims of the pods that wait for `claim`.
    pub fn companions_of(&self, claim: &ClaimRef) -> BTreeSet<String> {
        let known = locked(&self.0);
        let having = known
            .iter()
            .filter(|(pod, claims)| pod.namespace.as_ref() == Some(&claim.namespace) && claims.contains(&claim.name));
        having.flat_map(|(_, claims)| claims).filter(|name| **name != claim.name).cloned().collect()
    }
}
