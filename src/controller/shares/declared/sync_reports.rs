//! Polls the sync pods for their reports. A sync pod has no credentials for the cluster, so it cannot write a status.

use std::{
    collections::HashMap,
    error::Error,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, runtime::watcher};

use crate::{
    controller::shares::{
        cluster::{Cluster, Component},
        job::Job,
    },
    kube::{
        informer::inform,
        lease::Leadership,
        object::{annotation, label},
    },
    model::{share::LABEL, share_key::ShareKey, sync_report::Report},
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

/// The annotation on a sync pod that holds the version of its source's Secret. A new source thus restarts the pod,
/// and is synced at once.
pub const SOURCE_VERSION: &str = "cistern.dev/source-version";

const POLL_INTERVAL: Duration = Duration::from_secs(3);
const CONCURRENCY: usize = 16;
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPORT_BYTES: usize = 64 << 10;

/// The running sync pods, by name.
#[derive(Default)]
pub struct SyncReports(Mutex<HashMap<String, SyncPod>>);

#[derive(Clone, PartialEq)]
struct SyncPod {
    key: ShareKey,
    address: SocketAddr,
    source_version: String,
    report: Option<Report>,
}

impl SyncPod {
    /// `None` until the pod has an address.
    fn of(pod: Pod) -> Option<Self> {
        Some(Self {
            key: ShareKey::parse(label(&pod.metadata, LABEL)?)?,
            source_version: annotation(&pod.metadata, SOURCE_VERSION)?.into(),
            address: SocketAddr::new(pod.status?.pod_ip?.parse().ok()?, Report::PORT),
            report: None,
        })
    }
}

impl SyncReports {
    /// Starts to watch the pods and, while `lease` is held, to poll them. A new report queues its volume.
    pub fn follow(self: Arc<Self>, tasks: &Tasks, cluster: &Cluster, queue: Queue<Job>, lease: Leadership) {
        let (known, api) = (self.clone(), Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace));
        inform(tasks, api, watcher::Config::default().labels(&Component::Sync.selector()), move |seen, pod| {
            match pod.and_then(SyncPod::of) {
                Some(pod) => locked(&known.0).insert(seen.name.clone(), pod),
                None => locked(&known.0).remove(&seen.name),
            };
        });
        tasks.background(self.poll(queue, lease));
    }

    /// Returns the last report of the share's pod, if that pod has this version of the source.
    pub fn latest(&self, key: &ShareKey, source_version: &str) -> Option<Report> {
        locked(&self.0).values().find(|pod| pod.key == *key && pod.source_version == source_version)?.report.clone()
    }

    async fn poll(self: Arc<Self>, queue: Queue<Job>, lease: Leadership) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let pods = if lease.is_held() { locked(&self.0).clone() } else { HashMap::new() };
            let asked = stream::iter(pods).map(|(name, pod)| async move { (fetch(pod.address).await, name, pod) });
            let mut answers = asked.buffer_unordered(CONCURRENCY);
            while let Some((answer, name, pod)) = answers.next().await {
                match answer {
                    Ok(report) if report == pod.report => {}
                    Ok(report) => {
                        // The pod may have been replaced meanwhile.
                        if let Some(known) = locked(&self.0).get_mut(&name).filter(|known| **known == pod) {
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

/// Asks a pod for its report, which is `None` until its first sync has ended.
async fn fetch(pod: SocketAddr) -> Result<Option<Report>, Box<dyn Error + Send + Sync>> {
    let ask = async {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let reply = client.get(format!("http://{pod}{}", Report::PATH).parse()?).await?;
        let text = Limited::new(reply.into_body(), MAX_REPORT_BYTES).collect().await?.to_bytes();
        Ok(serde_json::from_slice(&text)?)
    };
    tokio::time::timeout(FETCH_TIMEOUT, ask).await?
}
