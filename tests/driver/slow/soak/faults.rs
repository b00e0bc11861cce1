//! What goes wrong during the soak.

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::time::sleep;

use super::{World, calls};
use crate::{
    slow::service::Service,
    support::{
        api::{self, Request},
        eventually,
    },
};

#[derive(Clone, Copy)]
enum Fault {
    KillAgent,
    KillController,
    KillProvisioner,
    PauseApiServer,
    /// Until the other provisioner has the lease, so that for a moment both think that they lead.
    PauseLeader,
    /// The provisioners die during a create, and the claim is deleted before they are back.
    Ambush,
}

/// Spreads the kills evenly over the operations.
pub async fn inflict(world: &World) {
    use Fault::{Ambush, KillAgent, KillController, KillProvisioner, PauseApiServer, PauseLeader};
    let (mut rng, plan) = (Rng::with_seed(world.plan.seed), &world.plan);
    // The first fault is certain to test the guard.
    let mut deck = vec![Ambush];
    while world.kills.get() < plan.kills {
        while world.operations.get() * plan.kills < world.kills.get() * plan.operations {
            sleep(Duration::from_millis(20)).await;
        }
        if deck.is_empty() {
            deck = [
                [KillAgent; 5].as_slice(),
                &[KillController; 2],
                &[KillProvisioner, PauseApiServer, PauseLeader, Ambush],
            ]
            .concat();
            // The guest has one provisioner, and cannot signal the API server.
            deck.retain(|fault| !(plan.in_guest && matches!(fault, PauseApiServer | PauseLeader)));
            rng.shuffle(&mut deck);
        }
        let which = rng.usize(..2);
        match deck.pop().unwrap() {
            KillAgent => kill_one(world, &world.agents, which, "agent killed").await,
            KillController => kill_one(world, &world.controller_processes, which, "controller killed").await,
            KillProvisioner => kill_one(world, &world.provisioners, which, "provisioner killed").await,
            PauseApiServer => {
                let server = Pid::from_raw(std::env::var("CISTERN_API_SERVER_PID").unwrap().parse().unwrap());
                let _paused = Paused::new(server);
                sleep(Duration::from_millis(rng.u64(500..3500))).await;
                world.note("API server paused");
            }
            PauseLeader => pause_leader(world).await,
            Ambush => ambush(world, which).await,
        }
    }
}

async fn alive(services: &RefCell<Vec<Service>>, which: usize) {
    eventually("it running", async || !services.borrow_mut()[which].has_ended()).await;
}

async fn kill_one(world: &World, services: &RefCell<Vec<Service>>, which: usize, what: &'static str) {
    let which = which % services.borrow().len();
    alive(services, which).await;
    services.borrow_mut()[which].kill();
    world.kills.set(world.kills.get() + 1);
    world.note(what);
}

async fn pause_leader(world: &World) {
    let holder = || super::provisioners_lease()["holderIdentity"].clone();
    let first = holder();
    let which = usize::from(first != world.controllers[0].name);
    alive(&world.provisioners, which).await;
    world.provisioners.borrow()[which].signal(Signal::SIGSTOP);
    eventually("a new leader", async || holder() != first).await;
    world.provisioners.borrow()[which].signal(Signal::SIGCONT);
    world.note("leader paused");
}

async fn ambush(world: &World, node: usize) {
    alive(&world.agents, node).await;
    world.agents.borrow()[node].signal(Signal::SIGSTOP);
    let claim = calls::create_claim(&format!("ambushed-{}", world.kills.get()), &world.nodes[node], false).await;
    eventually("its record", async || {
        let records = api::request("LogicalVolume", Request::List).await.unwrap().unwrap();
        records.as_array().unwrap().iter().any(|record| record["spec"]["volumeName"] == claim.volume_name)
    })
    .await;
    for provisioner in world.provisioners.borrow_mut().iter_mut() {
        provisioner.kill();
    }
    claim.delete();
    world.agents.borrow()[node].signal(Signal::SIGCONT);
    world.kills.set(world.kills.get() + 1);
    world.note("all provisioners killed in a create");
}

/// Lets the process go on even if the test fails meanwhile.
struct Paused(Pid);

impl Paused {
    fn new(process: Pid) -> Self {
        kill(process, Signal::SIGSTOP).unwrap();
        Self(process)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        kill(self.0, Signal::SIGCONT).unwrap();
    }
}
