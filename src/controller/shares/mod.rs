//! Shares: volumes that Cistern serves over NFS itself, for ReadWriteMany claims and for shared volumes.

mod access;
mod claimed;
pub mod clients;
pub mod config;
pub mod declared;
mod key;
pub mod object;
mod portal;
mod server;
mod watch;
mod workload;

use std::sync::Arc;

use kube::{Client, Resource};

use self::{
    config::ShareConfig,
    declared::seen::Seen,
    object::{Object, resource_of},
};
use super::provision::Provisioner;
use crate::{metrics::Metrics, store::Store};

/// The controller's part. One replica at a time does it.
pub struct Shares {
    client: Client,
    /// Cistern's own, where the servers run. A tenant's could be deleted while pods still need them to unmount.
    namespace: String,
    config: ShareConfig,
    store: Arc<dyn Store>,
    provisioner: Arc<Provisioner>,
    metrics: Arc<Metrics>,
    seen: Seen,
}

impl Shares {
    pub fn new(
        client: Client,
        namespace: String,
        config: ShareConfig,
        store: Arc<dyn Store>,
        provisioner: Arc<Provisioner>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self { client, namespace, config, store, provisioner, metrics, seen: Seen::default() })
    }

    fn own<K: Resource<DynamicType = ()>>(&self, name: impl Into<String>) -> Object {
        Object::new(&self.client, resource_of::<K>(), Some(&self.namespace), name)
    }

    fn global<K: Resource<DynamicType = ()>>(&self, name: &str) -> Object {
        Object::new(&self.client, resource_of::<K>(), None, name)
    }
}
