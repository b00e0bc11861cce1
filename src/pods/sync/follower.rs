//! Syncs again and again, and tells whoever asks how the last sync went. It runs in a shared volume's sync pod.

use std::time::Duration;

use axum::{Router, routing::get};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{Outcome, Sync};
use crate::{host::interfaces, model::sync_report::Report, pods::error::Result, work::clock};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const MAX_ERROR_CHARS: usize = 1000;

pub async fn follow(sync: Sync, interval: Duration) -> Result<()> {
    let (reports, latest) = watch::channel(None::<Report>);
    let listener = interfaces::listen_on_all(Report::PORT).await?;
    let page = async move || serde_json::to_string(&*latest.borrow()).unwrap_or_default();
    tokio::spawn(axum::serve(listener, Router::new().route(Report::PATH, get(page))).into_future());
    let mut retry = FIRST_RETRY;
    loop {
        let started = Instant::now();
        let outcome = sync.clone().run().await;
        let pause = if outcome.is_ok() { interval } else { retry.min(interval) };
        retry = if outcome.is_ok() { FIRST_RETRY } else { pause * 2 };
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
