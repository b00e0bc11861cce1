//! The access checks of `read_write_many` alone, for the matrix's IPv6 cluster.

use crate::support::{
    NODE_1, Scenario,
    api::{CLAIM, POD},
    lab, leaks,
    objects::{pod, share},
    share_access,
};

#[test]
#[ignore = "needs the lab: make matrix"]
fn only_nodes_reach_a_share() {
    let scenario = Scenario::start();
    let namespace = scenario.namespace("share-access");
    lab::start_kube_proxy();
    lab::add_second_node();
    namespace.apply([share("many", "thin")]);
    namespace.start_pod(pod("one", NODE_1, &["many"]));
    share_access::assert_only_nodes_reach_the_share();

    namespace.delete_all(&[POD, CLAIM]);
    leaks::assert_none();
}
