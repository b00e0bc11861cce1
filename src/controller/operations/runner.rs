//! Runs each operation of one kind until it has ended, and deletes it some time after that.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::BoxFuture;
use kube::{ResourceExt, runtime::watcher};

use super::{context::Context, journal::Journal};
use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        crds::operations::{CANCEL, Operation, Phase},
        informer::inform,
        lease::Leadership,
        object::{dynamic_api, is_terminating, resource_of},
    },
    model::failure::Failure,
    store::reconcile::reconcile_queue,
    work::{
        clock,
        queue::Requeue,
        tasks::{Tasks, locked},
    },
};

/// An operation mostly waits for agents, which have limits of their own.
const CONCURRENCY: usize = 64;
const RESYNC: Duration = Duration::from_secs(20);
/// How long an outcome stays, if no command takes it.
const KEEP_FAILED_SECONDS: u64 = 24 * 3600;
const KEEP_OTHERS_SECONDS: u64 = 60;

type Run<K> = for<'a> fn(&'a Context, Journal<K>) -> BoxFuture<'a, Result<()>>;

pub fn run_each<K: Operation>(tasks: &Tasks, cx: &Arc<Context>, leadership: &Leadership, run: Run<K>) {
    let (shutdown, shared, lease) = (tasks.clone(), cx.clone(), leadership.clone());
    let queue = reconcile_queue(tasks, CONCURRENCY, move |name: String| {
        let (shutdown, cx, lease) = (shutdown.clone(), shared.clone(), lease.clone());
        // A run can be dropped at any point, since it can be killed at any.
        async move {
            tokio::select! {
                biased;
                () = shutdown.stopping() => Ok(Requeue::No),
                () = lease.lost() => Ok(Requeue::No),
                outcome = reconcile(&cx, &name, run) => outcome,
            }
        }
    });
    let known = Arc::new(Mutex::new(HashMap::new()));
    let (api, gists, woken) = (dynamic_api(&cx.client, &resource_of::<K>(), None), known.clone(), queue.clone());
    inform(tasks, api, watcher::Config::default(), move |seen, object| {
        let Some(object) = object else { return drop(locked(&gists).remove(&seen.name)) };
        // A run's own writes must not wake it, or a failure would be tried again with no pause.
        let is_cancelled = object.annotations().contains_key(CANCEL) || is_terminating(&object.metadata);
        let gist = (object.uid(), object.data["status"]["phase"].clone(), is_cancelled);
        if locked(&gists).insert(seen.name.clone(), gist.clone()) != Some(gist) {
            woken.push(seen.name.clone());
        }
    });
    let mut leadership = leadership.clone();
    tasks.background(async move {
        loop {
            drop(tokio::time::timeout(RESYNC, leadership.changed()).await);
            locked(&known).keys().for_each(|name| queue.push(name.clone()));
        }
    });
}

async fn reconcile<K: Operation>(cx: &Context, name: &str, run: Run<K>) -> Result<Requeue> {
    let Some(journal) = Journal::<K>::named(&cx.client, name).await? else { return Ok(Requeue::No) };
    if let Some(ended_at) = journal.status().and_then(|status| status.ended_at) {
        let keep = if journal.phase() == Phase::Failed { KEEP_FAILED_SECONDS } else { KEEP_OTHERS_SECONDS };
        if ended_at.abs_diff(clock::now()) >= keep {
            journal.delete().await?;
        }
        return Ok(Requeue::No);
    }
    journal.protect().await?;
    match run(cx, journal.clone()).await {
        Ok(()) => Ok(Requeue::No),
        Err(ControllerError::Cancelled | ControllerError::Superseded(_)) => Ok(Requeue::WithBackoff),
        Err(error) if error.is_conflict() => Err(error),
        Err(error) => journal.note_error(&error).await.and(Err(error)),
    }
}
