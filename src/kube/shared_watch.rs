//! One watch of a kind of object, shared by several subscribers.
//!
//! Starting the watch consumes it, so every subscriber is there for the first list and misses no event. Subscribers
//! are called in turn with a reference to the object: nothing is queued, copied or cached for them.

use std::fmt::Debug;

use kube::{Api, Resource, runtime::watcher};
use serde::de::DeserializeOwned;

use super::informer::{ObjectName, inform};
use crate::work::tasks::Tasks;

type Subscriber<T> = Box<dyn FnMut(&ObjectName, Option<&T>) + Send>;

/// `T` is the form in which subscribers see an object.
pub struct SharedWatch<T>(Vec<Subscriber<T>>);

impl<T> Default for SharedWatch<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: 'static> SharedWatch<T> {
    /// Calls `seen` as `inform` does, once the watch has started. `seen` must not block.
    pub fn subscribe(&mut self, seen: impl FnMut(&ObjectName, Option<&T>) + Send + 'static) {
        self.0.push(Box::new(seen));
    }

    /// Watches every object of `api`. `convert` runs once for each event, whatever the number of subscribers.
    pub fn start<K>(mut self, tasks: &Tasks, api: Api<K>, convert: fn(K) -> T)
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        inform(tasks, api, watcher::Config::default(), move |name, object| {
            let object = object.map(convert);
            for seen in &mut self.0 {
                seen(name, object.as_ref());
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        sync::{Arc, Mutex},
        time::Duration,
    };

    use k8s_openapi::api::core::v1::Node;
    use kube::{Client, ResourceExt, client::Body};
    use serde_json::json;

    use super::*;
    use crate::work::tasks::locked;

    #[tokio::test(start_paused = true)]
    async fn every_subscriber_sees_the_first_list() {
        let server = tower::service_fn(|request: http::Request<Body>| async move {
            if request.uri().to_string().contains("watch=true") {
                std::future::pending::<()>().await;
            }
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "a"}}]});
            Ok::<_, Infallible>(http::Response::new(Body::from(list.to_string().into_bytes())))
        });
        let heard = Arc::new(Mutex::new(Vec::new()));
        let mut watch = SharedWatch::<String>::default();
        for subscriber in [1, 2] {
            let heard = heard.clone();
            watch.subscribe(move |_, name| locked(&heard).push(format!("{subscriber} {}", name.unwrap())));
        }
        watch.start(&Tasks::default(), Api::<Node>::all(Client::new(server, "default")), |node| node.name_any());

        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(*locked(&heard), ["1 a", "2 a"]);
    }
}
