//! Repeats a sync, and serves the last result over HTTP for the controller. Runs in a shared volume's sync pod.

use std::time::Duration;

use axum::{Router, routing::get};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{Outcome, Sync};
use crate::{host::interfaces, model::sync_report::Report, pods::error::Result, work::clock};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const MAX_ERROR_CHARS: usize = 1000;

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
            Ok(Outcome { revision, changed: true, .. }) => tracing::info!(revision, "published"),
            Ok(_) => {}
            Err(error) => tracing::warn!("the sync failed: {error}"),
        }
        let warning = outcome.as_ref().ok().and_then(|outcome| outcome.warning.clone());
        if let Some(warning) = &warning {
            tracing::warn!("{warning}");
        }
        let outcome = outcome
            .map(|outcome| outcome.revision)
            .map_err(|error| error.to_string().chars().take(MAX_ERROR_CHARS).collect());
        reports.send_replace(Some(Report { ended_at: clock::now(), outcome, warning }));
        sleep_until(started + pause).await;
    }
}
