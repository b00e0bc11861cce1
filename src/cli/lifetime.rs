//! A serving process from start to exit: logging, signals, and a shutdown that lets running work finish.

use std::{io::IsTerminal, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{args::roles::LogFormat, roles::Role};
use crate::{
    csi::{
        registration::register_with_kubelet,
        server::{
            Socket, {self},
        },
    },
    work::tasks::Tasks,
};

/// Shorter than the chart's termination grace period. Work that is cut short is taken up again at the next start.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(110);

/// Starts a role, and serves it until a signal. `start` runs on the main thread, which is not one of the runtime's, so
/// it may block.
pub fn run<F: Future<Output = Result<Role>>>(format: LogFormat, start: impl FnOnce(Tasks) -> F) -> Result<()> {
    supervise(format, async |tasks, stop| serve(start(tasks.clone()), tasks, stop).await)
}

/// Runs work that has no end, and drops it at once on a signal.
pub fn run_until_signal(work: impl AsyncFnOnce(&Tasks) -> Result<()>) -> Result<()> {
    supervise(LogFormat::Text, async |tasks, stop| stop.run_until_cancelled(work(tasks)).await.unwrap_or(Ok(())))
}

fn supervise(format: LogFormat, work: impl AsyncFnOnce(&Tasks, &CancellationToken) -> Result<()>) -> Result<()> {
    start_logging(format)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (tasks, stop) = (Tasks::default(), stop_on_signal()?);
        let too_slow = async {
            stop.cancelled().await;
            tokio::time::sleep(SHUTDOWN_LIMIT).await;
        };
        tokio::select! {
            outcome = work(&tasks, &stop) => outcome,
            () = tasks.crashed() => bail!("a background task crashed"),
            () = too_slow => bail!("gave up waiting for running work"),
        }
    });
    // A thread stuck on a dead NFS server must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

async fn serve(start: impl Future<Output = Result<Role>>, tasks: &Tasks, stop: &CancellationToken) -> Result<()> {
    let Some(role) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let socket = Socket::bind(role.endpoint.clone()).await?;
    if let Some(directory) = &role.registration_dir {
        register_with_kubelet(tasks, directory, &role.endpoint).await?;
    }
    let (endpoint, state_dir) = (role.endpoint.display(), role.state.path.display());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %endpoint, %state_dir, "serving");
    // The agent stops last, since calls in progress may be waiting for it.
    role.metrics.set_ready(true);
    let stopping = async {
        stop.cancelled().await;
        role.metrics.set_ready(false);
    };
    server::serve(socket, role.services, stopping).await?;
    tasks.stop().await;
    if let Some(uninstall) = role.uninstall {
        uninstall.release_claims_if_under_way().await.context("claims may keep Cistern's finalizer")?;
    }
    tracing::info!("stopped");
    Ok(())
}

fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping once running work has finished");
        trigger.cancel();
    });
    Ok(stop)
}

fn start_logging(format: LogFormat) -> Result<()> {
    let levels = std::env::var("RUST_LOG").ok().filter(|levels| !levels.is_empty());
    let filter: Targets =
        levels.as_deref().unwrap_or("warn,cistern=info").parse().context("RUST_LOG is not a list of levels")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}
