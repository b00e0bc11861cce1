//! Prometheus metrics, the health probes, and the HTTP server for both. `docs/monitoring.md` lists the metrics.
//!
//! Runs in the controller and in the node agent. A scrape reads only memory, so a dead disk cannot block it.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::work::{
    clock,
    tasks::{Tasks, locked},
};

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Pair = [(&'static str, String); 2];
type ByProblem = Family<[(&'static str, &'static str); 1], Gauge>;
type ByPair = Family<Pair, Gauge<f64, AtomicU64>>;
type Calls = Family<Pair, Histogram, fn() -> Histogram>;

/// The duration of CSI calls. Buckets run from 4 ms to about a minute, which is the sidecars' timeout.
static CALLS: LazyLock<Calls> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.004, 4.0, 8))));

pub fn observe_call(method: &'static str, code: tonic::Code, took: Duration) {
    CALLS.get_or_create(&[("method", method.into()), ("code", format!("{code:?}"))]).observe(took.as_secs_f64());
}

/// One pool, as its node last reported it.
pub struct PoolSample {
    pub node: String,
    pub pool: String,
    pub size: Option<u64>,
    pub available: u64,
    pub wiping: u64,
    pub data_percent: Option<u8>,
    pub metadata_percent: Option<u8>,
    pub is_usable: bool,
}

/// One replicated volume.
pub struct ReplicaSample {
    pub namespace: String,
    pub name: String,
    pub wanted: u8,
    pub in_service: u8,
    pub resync_percent: Option<u8>,
    pub differences: u64,
}

/// One volume that is mounted on this node.
pub struct VolumeSample {
    pub namespace: String,
    pub name: String,
    pub used_percent: Option<u8>,
    /// Its reads and its writes.
    pub io: Option<[TransferSample; 2]>,
}

pub struct TransferSample {
    pub requests: u64,
    pub bytes: u64,
    pub millis: u64,
}

/// What the nodes have last reported, and what the records say.
pub struct Samples {
    pub pools: Vec<PoolSample>,
    /// For each node, how many stored things are damaged.
    pub damaged: Vec<(String, usize)>,
    pub backup_age: Lag,
    pub replicas: Vec<ReplicaSample>,
}

pub struct Metrics {
    samples: Box<dyn Fn() -> Samples + Send + Sync>,
    is_ready: AtomicBool,
    orphans: ByProblem,
    orphan_bytes: ByProblem,
    volumes: Mutex<Vec<VolumeSample>>,
    pub mirror_lag: Lag,
    pub sync_lag: Lag,
}

/// For each mirror, sync or backup, the Unix time of the data that it holds.
#[derive(Default)]
pub struct Lag(Mutex<HashMap<Pair, i64>>);

impl Lag {
    pub fn set(&self, namespace: &str, name: &str, since: Option<i64>) {
        let (mut all, labels) = (locked(&self.0), named(namespace, name));
        match since {
            Some(since) => all.insert(labels, since),
            None => all.remove(&labels),
        };
    }

    fn now(&self) -> Family<Pair, Gauge> {
        let family = Family::<Pair, Gauge>::default();
        for (labels, since) in locked(&self.0).iter() {
            family.get_or_create(labels).set(clock::now() - since);
        }
        family
    }
}

impl Metrics {
    /// `samples` is called for each scrape.
    pub fn new(samples: impl Fn() -> Samples + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            samples: Box::new(samples),
            is_ready: AtomicBool::new(false),
            orphans: ByProblem::default(),
            orphan_bytes: ByProblem::default(),
            volumes: Mutex::default(),
            mirror_lag: Lag::default(),
            sync_lag: Lag::default(),
        })
    }

    pub fn serve(self: Arc<Self>, tasks: &Tasks, listener: tokio::net::TcpListener) {
        let routes = Router::new().route("/metrics", get(page)).route("/readyz", get(readiness));
        let routes = routes.route("/healthz", get(async || "ok\n")).with_state(self);
        tasks.background(async move {
            if let Err(error) = axum::serve(listener, routes).await {
                tracing::error!("the metrics server failed: {error}");
            }
        });
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    pub fn set_orphans(&self, problem: &'static str, count: usize, bytes: i64) {
        self.orphans.get_or_create(&[("problem", problem)]).set(count.try_into().unwrap_or(i64::MAX));
        self.orphan_bytes.get_or_create(&[("problem", problem)]).set(bytes);
    }

    pub fn set_volumes(&self, volumes: Vec<VolumeSample>) {
        *locked(&self.volumes) = volumes;
    }

    fn register_volumes(&self, registry: &mut Registry) {
        let volumes = locked(&self.volumes);
        let used = gauges(&volumes, |it| named(&it.namespace, &it.name), |it| it.used_percent.map(ratio));
        registry.register("volume_used_ratio", "How full a mounted filesystem is", used);
        let mut of_io = |name, help, figure: fn(&TransferSample) -> f64| {
            let family = Family::<[(&str, String); 3], Counter<f64, AtomicU64>>::default();
            for volume in volumes.iter() {
                for (direction, transfers) in ["read", "write"].into_iter().zip(volume.io.iter().flatten()) {
                    let [namespace, name] = named(&volume.namespace, &volume.name);
                    family.get_or_create(&[namespace, name, ("direction", direction.into())]).inc_by(figure(transfers));
                }
            }
            registry.register(name, help, family);
        };
        of_io("volume_io_requests", "The requests that a volume has completed", |it| float(it.requests));
        of_io("volume_io_bytes", "Their size", |it| float(it.bytes));
        of_io("volume_io_seconds", "The time that they took", |it| float(it.millis) / 1000.0);
    }

    /// Builds a registry for one scrape, so that a pool or a mirror that has gone leaves no series behind.
    fn registry(&self) -> Registry {
        let (mut registry, Samples { pools, damaged, backup_age, replicas }) =
            (Registry::with_prefix("cistern"), (self.samples)());
        let by_node = Family::<[(&str, String); 1], Gauge>::default();
        for (node, count) in damaged {
            by_node.get_or_create(&[("node", label(&node))]).set(count.try_into().unwrap_or(i64::MAX));
        }
        registry.register("damaged", "Stored things that are missing or cannot be read", by_node);
        registry.register("rpc_duration_seconds", "How long CSI calls took", CALLS.clone());
        registry.register("orphans", "Volumes and snapshots that lack a record or an owner", self.orphans.clone());
        registry.register("orphan_bytes", "Their total size", self.orphan_bytes.clone());
        registry.register("mirror_lag_seconds", "The age of what a mirror holds", self.mirror_lag.now());
        registry.register("sync_lag_seconds", "The time since a sync last succeeded", self.sync_lag.now());
        registry.register("backup_age_seconds", "The age of what a volume's last good backup holds", backup_age.now());
        let mut of_pools = |name, help, figure: fn(&PoolSample) -> Option<f64>| {
            registry.register(
                name,
                help,
                gauges(&pools, |it| [("node", label(&it.node)), ("pool", label(&it.pool))], figure),
            );
        };
        of_pools("pool_size_bytes", "The size of a pool", |pool| pool.size.map(float));
        of_pools("pool_available_bytes", "The largest volume that it can make", |pool| Some(float(pool.available)));
        of_pools("pool_wiping_bytes", "What deleted volumes hold until they are wiped", |pool| {
            Some(float(pool.wiping))
        });
        of_pools("pool_data_used_ratio", "How full it is", |pool| pool.data_percent.map(ratio));
        of_pools("pool_metadata_used_ratio", "How full a thin pool's metadata is", |pool| {
            pool.metadata_percent.map(ratio)
        });
        of_pools("pool_usable", "Whether it takes new volumes", |pool| Some(pool.is_usable.into()));
        let mut of_replicas = |name, help, figure: fn(&ReplicaSample) -> Option<f64>| {
            registry.register(name, help, gauges(&replicas, |it| named(&it.namespace, &it.name), figure));
        };
        of_replicas("legs_wanted", "How many legs a replicated volume should have", |it| Some(it.wanted.into()));
        of_replicas("legs_in_service", "Its current legs on ready nodes", |it| Some(it.in_service.into()));
        of_replicas("resync_ratio", "How far its resync has come", |it| it.resync_percent.map(ratio));
        of_replicas("scrub_differences_bytes", "What its last scrub found to differ", |it| Some(float(it.differences)));
        self.register_volumes(&mut registry);
        registry
    }
}

fn named(namespace: &str, name: &str) -> Pair {
    [("namespace", label(namespace)), ("name", label(name))]
}

fn gauges<S>(samples: &[S], labels: fn(&S) -> Pair, figure: fn(&S) -> Option<f64>) -> ByPair {
    let family = ByPair::default();
    for (sample, figure) in samples.iter().filter_map(|sample| Some((sample, figure(sample)?))) {
        family.get_or_create(&labels(sample)).set(figure);
    }
    family
}

#[expect(clippy::cast_precision_loss, reason = "Prometheus keeps every sample as a float")]
fn float(bytes: u64) -> f64 {
    bytes as f64
}

fn ratio(percent: u8) -> f64 {
    f64::from(percent) / 100.0
}

/// Makes `text` safe as a label's value, since the encoder escapes nothing.
fn label(text: &str) -> String {
    text.replace(['"', '\\', '\n'], "?")
}

async fn page(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    let mut text = String::new();
    let encoded = encode(&mut text, &metrics.registry());
    encoded.map(|()| ([(CONTENT_TYPE, FORMAT)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn readiness(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    if metrics.is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not serving\n")
    }
}
