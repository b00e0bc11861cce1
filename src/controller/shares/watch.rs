//! What wakes the work on shares.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolume, PersistentVolumeClaim, Service},
};
use kube::{ResourceExt, runtime::watcher};

use super::{
    Shares,
    key::Key,
    object::{api, resource_of},
};
use crate::{
    controller::error::Result,
    kube::{crds::policies::ExportPolicy, informer::inform, lease::Leadership},
    model::share::LABEL,
    store::{cache::Change, reconcile::reconcile_queue},
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

const WIDTH: usize = 16;
/// Also how soon a Secret that has changed is read again, if no sync ends before.
const RESYNC: Duration = Duration::from_mins(5);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Job {
    Access,
    Share(Key),
}

impl Shares {
    pub fn start(self: Arc<Self>, tasks: &Tasks, mut leadership: Leadership) {
        let (shares, lease) = (self.clone(), leadership.clone());
        let queue = reconcile_queue(tasks, WIDTH, move |job| shares.clone().work_on(job, lease.clone()));
        let labelled = self.follow_own_objects(tasks, &queue);
        self.follow_records(tasks, queue.clone());
        let (policies, woken) = (api(&self.client, &resource_of::<ExportPolicy>(), None), queue.clone());
        inform(tasks, policies, watcher::Config::default(), move |_, _| woken.push(Job::Access));
        self.follow_declared(tasks, &queue, leadership.clone());
        tasks.background(async move {
            loop {
                tokio::select! {
                    () = leadership.changed() => {}
                    () = tokio::time::sleep(RESYNC) => {}
                    () = self.store.nodes().readdressed() => {
                        queue.push(Job::Access);
                        continue;
                    }
                }
                queue.push(Job::Access);
                let records = self.store.cache().select(|record| record.id().is_share());
                let claimed = records.iter().map(|record| Key::Claimed(record.id().clone()));
                let mut keys: Vec<Key> = claimed.chain(self.seen.keys()).collect();
                keys.extend(locked(&labelled).values().cloned());
                for key in keys.into_iter().collect::<HashSet<_>>() {
                    queue.push(Job::Share(key));
                }
            }
        });
    }

    async fn work_on(self: Arc<Self>, job: Job, leadership: Leadership) -> Result<()> {
        match &job {
            // Whoever gains the lease looks at everything.
            _ if !leadership.is_held() => Ok(()),
            Job::Access => self.admit_nodes().await,
            Job::Share(key @ Key::Claimed(id)) => Box::pin(self.keep_claimed(key, id)).await,
            Job::Share(key @ Key::Declared(_)) => Box::pin(self.keep_declared(key)).await,
        }
    }

    fn follow_records(&self, tasks: &Tasks, queue: Queue<Job>) {
        let mut changes = self.store.cache().follow_all();
        tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                for record in [before, after].into_iter().flatten().filter(|record| record.id().is_share()) {
                    queue.push(Job::Share(Key::Claimed(record.id().clone())));
                }
            }
        });
    }

    /// Returns the share of each object that has the label, so that one which has outlived its share is found.
    fn follow_own_objects(self: &Arc<Self>, tasks: &Tasks, queue: &Queue<Job>) -> Arc<Mutex<HashMap<String, Key>>> {
        let (all, own) = (Arc::<Mutex<HashMap<String, Key>>>::default(), Some(self.namespace.as_str()));
        for (resource, namespace) in [
            (resource_of::<StatefulSet>(), own),
            (resource_of::<Service>(), own),
            (resource_of::<PersistentVolumeClaim>(), None),
            (resource_of::<PersistentVolume>(), None),
        ] {
            let (shares, all, queue, api) =
                (self.clone(), all.clone(), queue.clone(), api(&self.client, &resource, namespace));
            inform(tasks, api, watcher::Config::default().labels(LABEL), move |seen, object| {
                let name = format!("{} {:?} {}", resource.kind, seen.namespace, seen.name);
                let now = object.and_then(|object| Key::parse(object.labels().get(LABEL)?));
                // A tenant can put any label on a claim.
                let is_tenants = seen.namespace.as_ref().is_some_and(|namespace| *namespace != shares.namespace);
                let now = now.filter(|key| !is_tenants || shares.seen.knows(key));
                let before = match now.clone() {
                    Some(key) => locked(&all).insert(name, key),
                    None => locked(&all).remove(&name),
                };
                now.or(before).into_iter().for_each(|key| queue.push(Job::Share(key)));
            });
        }
        all
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Access => f.write_str("the clients of shares"),
            Self::Share(key) => key.fmt(f),
        }
    }
}
