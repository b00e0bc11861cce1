//! Seeded faults against two volumes that are being written to. After each, every acknowledged write must be there, no
//! two pods may have written at once, and the legs must be equal.

mod faults;
mod ledger;
mod workload;

use std::{
    env,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    faults::{FAULTS, Scene},
    workload::Workload,
};
use crate::{
    lab::{Node, each},
    volume::Volume,
};

/// Without CHAOS_FAULTS, no fault begins after this time.
const DEFAULT_TIME: Duration = Duration::from_mins(38);

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().filter(|text| !text.is_empty()).map(|text| text.parse().expect(name))
}

#[test]
#[ignore = "needs the lab: make chaos"]
fn no_fault_loses_an_acknowledged_write() {
    let (seed, limit, start) = (number("CHAOS_SEED").unwrap_or(1), number("CHAOS_FAULTS"), Instant::now());
    let only = env::var("CHAOS_ONLY").unwrap_or_default();
    let kinds: Vec<_> = FAULTS.iter().filter(|(name, _)| only.split(',').any(|part| name.contains(part))).collect();
    assert!(!kinds.is_empty(), "no fault's name has {only:?} in it");
    println!("\nchaos: repeat this run with CHAOS_SEED={seed}");

    let mut scene = Scene::new(Node::all(), seed);
    let volumes = [("two", [("replicas", "2"), ("pool", "thin")]), ("three", [("replicas", "3"), ("pool", "thick")])];
    for (index, volume) in each(&volumes, |(name, parameters)| Volume::create(name, parameters)).into_iter().enumerate()
    {
        scene.workloads.push(Workload::start(volume, Arc::clone(&scene.cluster), seed + index as u64));
    }
    each(&scene.workloads, |workload| workload.check());

    let (mut faults, mut due) = (0, Vec::new());
    while limit.map_or(start.elapsed() < DEFAULT_TIME, |limit| faults < limit) {
        if due.is_empty() {
            due.clone_from(&kinds);
            scene.random.shuffle(&mut due);
        }
        let ((name, fault), node, began) = (due.pop().unwrap(), scene.victim(), Instant::now());
        faults += 1;
        let roles: Vec<String> = scene.workloads.iter().map(|workload| workload.role_of(node)).collect();
        println!("{} fault {faults}: {name}, on {node} ({})", k8s_openapi::jiff::Timestamp::now(), roles.join(", "));
        each(&scene.workloads, |workload| workload.hurry());
        fault(&mut scene, node);
        each(&scene.workloads, |workload| workload.check());
        println!("  passed in {}s", began.elapsed().as_secs());
    }
    let (writes, pods): (Vec<u64>, Vec<u64>) = each(&scene.workloads, |workload| workload.finish()).into_iter().unzip();
    let (writes, failovers) = (writes.iter().sum::<u64>(), pods.iter().map(|pods| pods - 1).sum::<u64>());
    println!(
        "chaos: {faults} faults, {failovers} failovers, {writes} acknowledged writes; none lost, one writer, equal legs"
    );
}
