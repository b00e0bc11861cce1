//! Posts an event on a Node when one of its pools stops or starts taking volumes. Every replica runs it.

use std::collections::HashMap;

use kube::{Api, Client, runtime::watcher};

use crate::{
    kube::{
        crds::NodePools,
        events::{Notice, about_node},
        informer::inform,
    },
    work::tasks::Tasks,
};

pub fn start(tasks: &Tasks, client: Client) {
    // By node, and then by pool.
    let mut problems = HashMap::<String, HashMap<String, String>>::new();
    let posting = tasks.clone();
    inform(tasks, Api::<NodePools>::all(client.clone()), watcher::Config::default(), move |node, report| {
        let mut before = problems.remove(&node.name).unwrap_or_default();
        for pool in report.into_iter().flat_map(|report| report.spec.report.pools) {
            let (about, name) = (about_node(&node.name), &pool.name);
            let notice = match (before.remove(name), &pool.problem) {
                (old, Some(new)) if old.as_ref() != Some(new) => {
                    Some(Notice::warning(about, "PoolUnusable", format!("pool {name} takes no new volumes: {new}")))
                }
                (Some(_), None) => {
                    Some(Notice::normal(about, "PoolUsable", format!("pool {name} takes volumes again")))
                }
                _ => None,
            };
            if let Some(notice) = notice {
                let client = client.clone();
                posting.background(async move { notice.post(&client).await });
            }
            if let Some(problem) = pool.problem {
                problems.entry(node.name.clone()).or_default().insert(pool.name, problem);
            }
        }
    });
}
