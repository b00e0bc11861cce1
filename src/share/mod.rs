//! Shares: volumes that Cistern serves over NFS itself, for ReadWriteMany claims and for shared volumes.

mod access;
mod claimed;
mod clients;
mod config;
mod declared;
mod ganesha;
mod key;
mod object;
mod portal;
mod server;
mod watch;
mod webhook;
mod workload;

use std::sync::Arc;

pub use config::ShareConfig;
pub use declared::{Summary as SharedVolumeSummary, definitions, summaries as shared_volumes};
pub use ganesha::Ganesha;
use kube::{Client, Resource};
use object::{Object, resource_of};
pub use webhook::Webhook;

use crate::{metrics::Metrics, provision::Provisioner, store::Store};

/// The controller's part. One replica at a time does it.
pub struct Shares {
    client: Client,
    /// Cistern's own, where the servers run. A tenant's could be deleted while pods still need them to unmount.
    namespace: String,
    config: ShareConfig,
    store: Arc<dyn Store>,
    provisioner: Arc<Provisioner>,
    metrics: Arc<Metrics>,
    seen: declared::Seen,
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
        Arc::new(Self { client, namespace, config, store, provisioner, metrics, seen: declared::Seen::default() })
    }

    fn own<K: Resource<DynamicType = ()>>(&self, name: impl Into<String>) -> Object {
        Object::new(&self.client, resource_of::<K>(), Some(&self.namespace), name)
    }

    fn global<K: Resource<DynamicType = ()>>(&self, name: &str) -> Object {
        Object::new(&self.client, resource_of::<K>(), None, name)
    }
}
