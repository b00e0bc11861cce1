//! Prometheus metrics, and the HTTP server that gives them out.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    model::{
        error::{IoContext, Result},
        grant::ClaimName,
        size::Bytes,
    },
    work::Tasks,
};

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByProblem = Family<[(&'static str, &'static str); 1], Gauge>;

pub struct Metrics {
    registry: Registry,
    orphans: ByProblem,
    orphan_bytes: ByProblem,
    mirror_lag: Family<[(&'static str, String); 2], Gauge>,
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let (orphans, orphan_bytes) = (ByProblem::default(), ByProblem::default());
        let mut registry = Registry::with_prefix("cistern");
        registry.register("orphans", "Volumes and snapshots that lack a record or an owner", orphans.clone());
        registry.register("orphan_bytes", "Their total size", orphan_bytes.clone());
        let mirror_lag = Family::default();
        let help = "The age of what a mirror holds, or of the mirror while it holds nothing";
        registry.register("mirror_lag_seconds", help, mirror_lag.clone());
        Arc::new(Self { registry, orphans, orphan_bytes, mirror_lag })
    }

    pub fn set_mirror_lag(&self, ClaimName { namespace, name }: ClaimName, seconds: Option<i64>) {
        let labels = [("namespace", namespace), ("name", name)];
        match seconds {
            Some(seconds) => drop(self.mirror_lag.get_or_create(&labels).set(seconds)),
            None => drop(self.mirror_lag.remove(&labels)),
        }
    }

    pub fn set_orphans(&self, problem: &'static str, count: usize, size: Bytes) {
        self.orphans.get_or_create(&[("problem", problem)]).set(count.try_into().unwrap_or(i64::MAX));
        self.orphan_bytes.get_or_create(&[("problem", problem)]).set(size.signed());
    }

    pub async fn serve(self: Arc<Self>, tasks: &Tasks, address: SocketAddr) -> Result<()> {
        let listener =
            tokio::net::TcpListener::bind(address).await.doing(format_args!("serve metrics on {address}"))?;
        let page = async move || {
            let mut text = String::new();
            encode(&mut text, &self.registry)
                .map(|()| ([(CONTENT_TYPE, FORMAT)], text))
                .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        };
        tasks.background(async move {
            if let Err(error) = axum::serve(listener, Router::new().route("/metrics", get(page))).await {
                tracing::error!("the metrics server failed: {error}");
            }
        });
        Ok(())
    }
}
