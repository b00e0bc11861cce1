//! Replicated volumes on real LVM, in guests that each run an agent. The tests play kubelet, the scheduler and the node
//! controller, so that a fault costs seconds. `tests/lab/replica-tests` starts the guests.

#[path = "../driver/support/api.rs"]
#[expect(dead_code, reason = "it is shared with the tests of the driver")]
mod api;
mod chaos;
mod failover;
mod features;
mod lab;
mod repairs;
mod volume;

#[allow(clippy::all, clippy::pedantic, dead_code)]
mod csi {
    tonic::include_proto!("csi.v1");
}
