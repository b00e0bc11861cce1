//! Watches a kind of object without caching it. A broken watch resumes with backoff, and no deletion is missed.

use std::{collections::HashSet, fmt::Debug};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::work::tasks::Tasks;

/// The object that an event is about.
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
        let mut events = events_of(api, config);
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

/// Returns kube's watch events, with a backoff that also works for a list that keeps failing.
///
/// Any event resets kube's backoff, and each try at a list begins with `Init`. So `Init` is held back until the list
/// has returned something.
fn events_of<K>(api: Api<K>, config: watcher::Config) -> BoxStream<'static, watcher::Result<watcher::Event<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut held = None;
    let events = watcher(api, config).flat_map(move |event| {
        let (first, second) = match event {
            Ok(watcher::Event::Init) => {
                held = Some(event);
                (None, None)
            }
            Ok(_) => (held.take(), Some(event)),
            Err(_) => (None, Some(event)),
        };
        stream::iter(first.into_iter().chain(second))
    });
    events.default_backoff().boxed()
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        sync::{Arc, Mutex},
        time::Duration,
    };

    use k8s_openapi::api::core::v1::Node;
    use kube::{Client, client::Body};
    use serde_json::{Value, json};
    use tokio::time::sleep;

    use super::*;
    use crate::work::tasks::locked;

    fn refusal(code: u16) -> (u16, Value) {
        (code, json!({"kind": "Status", "status": "Failure", "code": code}))
    }

    fn list_of(name: &str) -> (u16, Value) {
        (200, json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": name}}]}))
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_list_is_tried_less_and_less_often_and_then_tells_what_has_gone() {
        let (lists, told) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(Vec::new())));
        let (counted, heard) = (lists.clone(), told.clone());
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let mut lists = locked(&counted);
            let is_watch = request.uri().to_string().contains("watch=true");
            *lists += usize::from(!is_watch);
            let (code, body) = match *lists {
                1 if is_watch => (200, json!({"type": "ERROR", "object": refusal(410).1})),
                1 => list_of("old"),
                10 if !is_watch => list_of("new"),
                _ => refusal(403),
            };
            let response = http::Response::builder().status(code).body(Body::from(format!("{body}\n").into_bytes()));
            async move { Ok::<_, Infallible>(response.unwrap()) }
        });
        let (tasks, nodes) = (Tasks::default(), Api::<Node>::all(Client::new(server, "default")));
        inform(&tasks, nodes, watcher::Config::default(), move |seen, node| {
            locked(&heard).push(format!("{} {}", seen.name, node.is_some()));
        });

        sleep(Duration::from_secs(30)).await;
        assert!((5..=6).contains(&*locked(&lists)), "{lists:?}");
        assert_eq!(*locked(&told), ["old true"]);
        sleep(Duration::from_mins(10)).await;
        assert_eq!(*locked(&told), ["old true", "new true", "old false"]);
    }
}
