//! Talking to the API server: calls with a deadline, and informers.

use std::{
    collections::HashSet,
    fmt::{Debug, Display},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Resource,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::{
    model::error::{Error, Result},
    work::Tasks,
};

const DEADLINE: Duration = Duration::from_secs(15);

/// `verb` and `object` say what the request was for, as in "read" and "claim team/db".
pub async fn call<T>(verb: &str, object: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let cause = match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) if status.code == 409 => return Err(Error::Conflict(object.to_string())),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(other)) => format!("the API server cannot be reached ({other})"),
        Err(_) => format!("the API server did not answer within {}s", DEADLINE.as_secs()),
    };
    Err(Error::Store { action: format!("{verb} {object}"), cause })
}

/// `None` only if the API server says that this very object does not exist.
/// A missing resource type is a 404 too, and must not pass for a missing object.
pub async fn unless_gone<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<Option<T>> {
    match request.await {
        Err(kube::Error::Api(status))
            if status.is_not_found() && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Which object an informer is telling of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ObjectName {
    pub namespace: Option<String>,
    pub name: String,
}

/// Calls `seen` for each object now and after each change, and with `None` once it is gone, even if that happened
/// while the watch was down. Only names are kept. The returned future resolves after the first full list.
pub fn inform<K, F>(tasks: &Tasks, api: Api<K>, config: watcher::Config, mut seen: F) -> oneshot::Receiver<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    F: FnMut(&ObjectName, Option<K>) + Send + 'static,
{
    let (synced, wait) = oneshot::channel();
    let name_of = |object: &K| ObjectName {
        namespace: object.meta().namespace.clone(),
        name: object.meta().name.clone().unwrap_or_default(),
    };
    tasks.background(async move {
        let resource = api.resource_url().to_owned();
        let mut events = watcher(api, config).default_backoff().boxed();
        let (mut synced, mut known, mut unconfirmed) = (Some(synced), HashSet::new(), HashSet::new());
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => unconfirmed.extend(known.drain()),
                Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                    let name = name_of(&object);
                    unconfirmed.remove(&name);
                    seen(&name, Some(object));
                    known.insert(name);
                }
                Ok(watcher::Event::Delete(object)) => {
                    let name = name_of(&object);
                    known.remove(&name);
                    seen(&name, None);
                }
                Ok(watcher::Event::InitDone) => {
                    for name in std::mem::take(&mut unconfirmed) {
                        seen(&name, None);
                    }
                    let _ = synced.take().map(|synced| synced.send(()));
                }
                Err(error) => tracing::warn!(resource, "the watch broke and will be resumed: {error}"),
            }
        }
    });
    wait
}
