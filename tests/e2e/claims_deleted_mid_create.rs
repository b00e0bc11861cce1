//! Claims are deleted while CreateVolume is in flight, and the provisioner is killed.

use crate::support::{
    CLASSES, Namespace, Scenario,
    api::{self, CLAIM, PV},
    cistern,
    lab::{self, Node},
    leaks,
    objects::{claim, immediate_classes},
    sorted, wait_for_eq,
};

#[test]
#[ignore = "needs the lab: make e2e"]
fn no_storage_leaks() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("deleted-mid-create");
    scenario.apply(immediate_classes());
    after_the_storage_is_made(namespace);
    before_the_agent_has_started(namespace);
}

/// The provisioner never reads the reply.
fn after_the_storage_is_made(namespace: Namespace) {
    start_creates_that_hang(namespace);
    cistern::signal_provisioners("SIGSTOP");
    cistern::signal_agents("SIGCONT");
    wait_for_eq(600, "the storage to be made", &["file", "nfs", "nfs", "thick", "thin"], || {
        sorted(lab::nodes().into_iter().flat_map(Node::storage))
    });
    assert_eq!(api::all(PV).names(), [""; 0], "no PV was saved");
    delete_claims_and_kill_provisioner(namespace);
    leaks::assert_none();
}

fn before_the_agent_has_started(namespace: Namespace) {
    start_creates_that_hang(namespace);
    delete_claims_and_kill_provisioner(namespace);
    // The claims must go while the agent is still stopped.
    namespace.objects(CLAIM).await_none(600);
    cistern::signal_agents("SIGCONT");
    leaks::assert_none();
}

fn start_creates_that_hang(namespace: Namespace) {
    cistern::signal_agents("SIGSTOP");
    namespace.apply(CLASSES.map(|class| claim(class, &format!("{class}-now"))));
    let provisional = cistern::all_in_state(&CLASSES, "Provisional");
    wait_for_eq(600, "a record for each claim", &provisional, cistern::record_states);
    assert_eq!(cistern::guarded_claims(namespace), CLASSES.len(), "each claim is guarded");
}

fn delete_claims_and_kill_provisioner(namespace: Namespace) {
    namespace.objects(CLAIM).delete_all();
    cistern::signal_provisioners("SIGKILL");
}
