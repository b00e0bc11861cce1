//! Posts an event on a Node when one of its pools stops or starts taking volumes, and for what its agent finds damaged.
//! Every replica runs it.

use std::collections::HashMap;

use kube::{Api, Client, runtime::watcher};

use crate::{
    kube::{
        crds::NodePools,
        events::{Notice, about_node},
        informer::inform,
    },
    model::damage::Damage,
    work::tasks::Tasks,
};

/// For one change of a report. The metric counts the rest.
const MAX_DAMAGE_EVENTS: usize = 20;

pub fn start(tasks: &Tasks, client: Client) {
    // By node, and then by pool.
    let mut problems = HashMap::<String, HashMap<String, String>>::new();
    let mut damage = HashMap::<String, Vec<Damage>>::new();
    let posting = tasks.clone();
    inform(tasks, Api::<NodePools>::all(client.clone()), watcher::Config::default(), move |node, report| {
        let mut before = problems.remove(&node.name).unwrap_or_default();
        let report = report.map(|pools| pools.spec.report).unwrap_or_default();
        let post = |notice: Notice| {
            let client = client.clone();
            posting.background(async move { notice.post(&client).await });
        };
        let known = damage.remove(&node.name).unwrap_or_default();
        for new in report.damage.iter().filter(|found| !known.contains(found)).take(MAX_DAMAGE_EVENTS) {
            post(Notice::warning(about_node(&node.name), "Damaged", &new.problem));
        }
        damage.extend((!report.damage.is_empty()).then(|| (node.name.clone(), report.damage)));
        for pool in report.pools {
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
                post(notice);
            }
            if let Some(problem) = pool.problem {
                problems.entry(node.name.clone()).or_default().insert(pool.name, problem);
            }
        }
    });
}
