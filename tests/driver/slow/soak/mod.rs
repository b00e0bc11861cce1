//! The soak: tenants use, snapshot, back up, revert, grow and move claims while processes are killed around them.
//!
//! The seed fixes what each tenant does and the order of the faults. How the two interleave is up to the machine.

mod calls;
mod faults;
mod tenant;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::{service::Service, snapshotter::Definitions};
use crate::support::{
    Backend, Driver,
    api::{self, CLAIM, OPERATIONS, RECORDS, VOLUME},
    bucket::Bucket,
    cluster::{CLASS, as_node, create_class, prepare_controller, register, take_turn},
    eventually,
};

/// Longer than the slowest retry of any party.
const PATIENCE: Duration = Duration::from_secs(90);

struct Plan {
    seed: u64,
    operations: usize,
    kills: usize,
    tenants: usize,
    guarded: bool,
    /// Encrypted volumes, on a thin and a thick pool. Otherwise plain ones, on file pools.
    in_guest: bool,
}

impl Plan {
    fn from_settings(operations: usize, kills: usize, in_guest: bool) -> Self {
        let (operations, kills) = (setting("SOAK_OPERATIONS", operations), setting("SOAK_KILLS", kills));
        Self {
            seed: setting("SOAK_SEED", 1),
            operations,
            kills,
            tenants: if in_guest { 4 } else { 16 },
            guarded: true,
            in_guest,
        }
    }
}

/// Two controller pods and two nodes. The services come first, so that they end before their homes go.
struct World {
    provisioners: RefCell<Vec<Service>>,
    controller_processes: RefCell<Vec<Service>>,
    agents: RefCell<Vec<Service>>,
    controllers: [Driver; 2],
    nodes: [Driver; 2],
    bucket: Bucket,
    plan: Plan,
    tally: RefCell<BTreeMap<&'static str, usize>>,
    operations: Cell<usize>,
    kills: Cell<usize>,
    claims: Cell<u64>,
}

impl World {
    fn start(plan: Plan) -> Self {
        let mut nodes = if plan.in_guest {
            [Backend::Thin, Backend::Thick].map(|backend| as_node(Driver::encrypting(backend, 1024)))
        } else {
            [Backend::File; 2].map(|backend| as_node(Driver::prepare(backend, 4096)))
        };
        let (mut controllers, bucket) = ([prepare_controller(), prepare_controller()], Bucket::new());
        for node in &nodes {
            register(&node.name);
            bucket.give_to(node, "");
        }
        for controller in &mut controllers {
            controller.args.push(format!("--config={}", nodes[0].path("config")));
            controller.encrypts = plan.in_guest;
        }
        create_class(CLASS, &nodes[0], "Delete");
        nodes.iter_mut().chain(&mut controllers).for_each(Driver::connect_lazily);
        let run = |drivers: &[Driver]| {
            drivers.iter().map(|driver| Service::start(driver.command(), driver.path("output"))).collect()
        };
        Self {
            agents: RefCell::new(run(&nodes)),
            controller_processes: RefCell::new(run(&controllers)),
            // Under emulation a short lease would be lost all the time.
            provisioners: RefCell::new(if plan.in_guest {
                vec![Service::lone_provisioner(&controllers[0])]
            } else {
                controllers.iter().map(|controller| Service::provisioner(controller, plan.guarded)).collect()
            }),
            controllers,
            nodes,
            bucket,
            plan,
            tally: RefCell::default(),
            operations: Cell::new(0),
            kills: Cell::new(0),
            claims: Cell::new(0),
        }
    }

    fn note(&self, what: &'static str) {
        *self.tally.borrow_mut().entry(what).or_default() += 1;
    }

    fn count_operation(&self, what: &'static str) {
        self.note(what);
        self.operations.set(self.operations.get() + 1);
        if self.operations.get().is_multiple_of(self.plan.operations.div_ceil(20).max(100)) {
            println!("soak: {} operations so far", self.operations.get());
        }
    }

    fn is_over(&self) -> bool {
        self.operations.get() >= self.plan.operations && self.kills.get() >= self.plan.kills
    }

    async fn keep_alive(&self) {
        loop {
            for services in [&self.agents, &self.controller_processes, &self.provisioners] {
                services.borrow_mut().iter_mut().for_each(Service::revive);
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    /// What is left now that every tenant has deleted all that it made.
    fn leftovers(&self) -> Vec<String> {
        let describe = |kind: &'static str| {
            api::list(kind).into_iter().map(move |object| {
                let (name, finalizers) = (api::name_of(&object), &object["metadata"]["finalizers"]);
                format!(
                    "{kind} {name}: finalizers {finalizers}, state {}, status {}",
                    object["spec"]["state"], object["status"]
                )
            })
        };
        let on_nodes = self.nodes.iter().flat_map(Driver::belongings).map(|left| format!("on a node: {left}"));
        let in_bucket = self.bucket.objects().into_iter().map(|(key, _)| format!("in the bucket: {key}"));
        let kinds = [CLAIM, VOLUME, "VolumeSnapshot", "VolumeSnapshotContent"].into_iter().chain(RECORDS);
        kinds.chain(OPERATIONS).flat_map(describe).chain(on_nodes).chain(in_bucket).collect()
    }

    async fn settle(&self, patience: Duration) -> Vec<String> {
        let (mut left, mut since) = (self.leftovers(), Instant::now());
        while !left.is_empty() && since.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let now = self.leftovers();
            if now != left {
                (left, since) = (now, Instant::now());
            }
        }
        left
    }
}

/// Returns what has leaked or is stuck. Lost data fails at once.
async fn soak(plan: Plan, patience: Duration) -> Vec<String> {
    let _turn = take_turn().await;
    println!("soak: repeat this run with SOAK_SEED={}", plan.seed);
    let (started, world) = (Instant::now(), World::start(plan));
    // The guest's lab has these on the host.
    let on_host =
        (!world.plan.in_guest).then(|| (Definitions::install(), Service::controller_manager(&world.nodes[0])));
    let run = async {
        eventually("both nodes", async || api::list("NodePools").len() == 2).await;
        // A check that cannot pass must say so now, and not after an hour.
        assert_eq!(world.settle(patience).await, [""; 0], "before the soak");
        tokio::join!(faults::inflict(&world), join_all((0..world.plan.tenants).map(|_| tenant::live(&world))));
        world.settle(patience).await
    };
    let left = tokio::select! {
        left = run => left,
        () = world.keep_alive() => unreachable!(),
    };
    if let Some((definitions, _)) = on_host {
        definitions.remove();
    }
    let leaders = provisioners_lease()["leaseTransitions"].as_u64().unwrap_or(0);
    println!(
        "soak: {} operations, {} kills and {leaders} changes of leader in {}s; {} things left\nsoak: {:?}",
        world.operations.get(),
        world.kills.get(),
        started.elapsed().as_secs(),
        left.len(),
        world.tally.borrow()
    );
    left
}

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str, default: T) -> T {
    std::env::var(name).ok().filter(|text| !text.is_empty()).map_or(default, |text| text.parse().expect(name))
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn nothing_leaks_sticks_or_is_lost() {
    assert_eq!(soak(Plan::from_settings(300, 12, false), PATIENCE).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs the lab: make reliability"]
async fn with_the_guard_off_the_checker_finds_leaks() {
    let left = soak(
        Plan { seed: 1, operations: 10, kills: 1, tenants: 1, guarded: false, in_guest: false },
        Duration::from_secs(5),
    )
    .await;
    let leaked = left.iter().filter(|left| left.starts_with("on a node: local1") && left.contains(".img")).count();
    println!("soak: with the guard off, {leaked} volumes leaked");
    assert!(leaked > 0, "{left:?}");
}

mod guest {
    use super::*;

    #[tokio::test]
    #[ignore = "needs the guest: make soak-lvm"]
    async fn nothing_leaks_sticks_or_is_lost_with_encryption_on_lvm() {
        assert_eq!(soak(Plan::from_settings(3000, 60, true), PATIENCE * 4).await, [""; 0]);
    }
}

/// The controllers have a lease too.
fn provisioners_lease() -> serde_json::Value {
    api::get("Lease", "csi-cistern-dev").unwrap_or_default()["spec"].clone()
}
