//! Repeats a sync, and serves the last result over HTTP for the controller. Runs in a shared volume's sync pod.

use std::{net::SocketAddr, time::Duration};

use axum::{Router, routing::get};
use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use ureq::Agent;

use super::{Outcome, Sync};
use crate::{
    host::{error::HostError, interfaces},
    pods::error::{PodError, Result},
    work::{clock, tasks::blocking},
};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const FETCH_LIMIT: Duration = Duration::from_secs(3);
const MAX_REPORT_BYTES: u64 = 64 << 10;
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// In seconds since 1970.
    pub ended_at: i64,
    /// The revision that is published, or why the sync failed.
    pub outcome: Result<String, String>,
}

impl Report {
    pub const PORT: u16 = 9809;
    /// It gives `null` until the first sync has ended. The digit is the version of the format.
    const PATH: &str = "/report1";

    pub async fn fetch(pod: SocketAddr) -> Result<Option<Self>> {
        blocking(move || {
            let config = Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(FETCH_LIMIT)).build();
            let reply = Agent::new_with_config(config).get(format!("http://{pod}{}", Self::PATH)).call();
            let text = reply.and_then(|reply| reply.into_body().with_config().limit(MAX_REPORT_BYTES).read_to_string());
            serde_json::from_str(&text.map_err(|error| PodError::fetch("the report", error))?)
                .map_err(|error| HostError::unreadable("the report", error).into())
        })
        .await
    }
}

/// Syncs every `interval`, or sooner with back-off after a failure, and serves the latest report. Returns only if the
/// report's port cannot be opened.
pub async fn follow(sync: Sync, interval: Duration) -> Result<()> {
    let (reports, latest) = watch::channel(None::<Report>);
    let listener = interfaces::listen_on_all(Report::PORT).await?;
    let page = async move || serde_json::to_string(&*latest.borrow()).unwrap_or_default();
    tokio::spawn(axum::serve(listener, Router::new().route(Report::PATH, get(page))).into_future());
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(interval).without_max_times();
    let mut retry_delays = backoff.build();
    loop {
        let started = Instant::now();
        let outcome = sync.clone().run().await;
        let pause = if outcome.is_ok() {
            retry_delays = backoff.build();
            interval
        } else {
            retry_delays.next().unwrap_or(interval)
        };
        match &outcome {
            Ok(Outcome { revision, changed: true }) => tracing::info!(revision, "published"),
            Ok(_) => {}
            Err(error) => tracing::warn!("the sync failed: {error}"),
        }
        let outcome = outcome
            .map(|outcome| outcome.revision)
            .map_err(|error| error.to_string().chars().take(MAX_ERROR_CHARS).collect());
        reports.send_replace(Some(Report { ended_at: clock::now(), outcome }));
        sleep_until(started + pause).await;
    }
}
