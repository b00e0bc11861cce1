//! A cache of how much each namespace may cause to be stored.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Api, Client, runtime::watcher};
use tokio::sync::oneshot;

use super::{
    informer::{ObjectName, inform},
    quotas::bytes,
};
use crate::{
    model::size::Bytes,
    work::tasks::{Tasks, locked},
};

/// The key in a ResourceQuota's `hard`. Kubernetes keeps it, and leaves it to Cistern.
pub const ALLOWANCE: &str = "cistern.dev/storage";

/// The default follows no watch, and limits no namespace.
#[derive(Clone, Default)]
pub struct Allowances {
    for_all: Option<Bytes>,
    by_quota: Arc<Mutex<HashMap<ObjectName, Bytes>>>,
}

impl Allowances {
    /// `for_all` is for namespaces that have none of their own. The receiver resolves after the first list.
    pub fn follow(tasks: &Tasks, client: Client, for_all: Option<Bytes>) -> (Self, oneshot::Receiver<()>) {
        let allowances = Self { for_all, by_quota: Arc::default() };
        let by_quota = allowances.by_quota.clone();
        let synced =
            inform(tasks, Api::<ResourceQuota>::all(client), watcher::Config::default(), move |name, quota| {
                match quota.and_then(|quota| quota.spec?.hard?.remove(ALLOWANCE)) {
                    Some(hard) => locked(&by_quota).insert(name.clone(), bytes(&hard)),
                    None => locked(&by_quota).remove(name),
                };
            });
        (allowances, synced)
    }

    pub fn of(&self, namespace: &str) -> Option<Bytes> {
        let by_quota = locked(&self.by_quota);
        let own = by_quota.iter().filter(|(quota, _)| quota.namespace.as_deref() == Some(namespace));
        own.map(|(_, hard)| *hard).min().or(self.for_all)
    }
}
