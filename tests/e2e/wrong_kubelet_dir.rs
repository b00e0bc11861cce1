//! The chart names the wrong kubelet directory. MicroK8s leaves a link at the usual place, through which the agent
//! registers although it cannot mount for pods.

use crate::support::{
    NODE_1, Scenario,
    api::{CLAIM, EVENT, POD},
    lab, leaks,
    objects::{claim, pod},
    wait_for,
};

const USUAL_DIR: &str = "/var/lib/kubelet";

#[test]
#[ignore = "needs the lab: make matrix"]
fn the_pod_does_not_start_and_its_events_name_the_value() {
    let kubelet_dir = lab::setting("KUBELET_DIR");
    assert_ne!(kubelet_dir, USUAL_DIR, "this scenario needs a KUBELET_DIR other than the usual one");
    let scenario = Scenario::start();
    let namespace = scenario.namespace("wrong-kubelet-dir");
    // The usual directory exists, since kubelet always keeps its device plugins there.
    NODE_1.run(&format!("rm -rf {USUAL_DIR} && ln -sT {kubelet_dir} {USUAL_DIR}"));
    lab::install_chart(&["--set", &format!("node.kubeletDir={USUAL_DIR}")]);

    namespace.apply([claim("data", "thin"), pod("misled", NODE_1, &["data"])]);
    wait_for(600, "the pod's events to name the chart's value", || {
        namespace.objects(EVENT).list().iter().any(|event| {
            event["involvedObject"]["name"] == "misled" && event["message"].to_string().contains("node.kubeletDir")
        })
    });
    assert_eq!(namespace.objects(POD).get("misled")["status"]["phase"], "Pending");

    lab::install_chart(&[]);
    namespace.delete_all(&[POD, CLAIM]);
    NODE_1.run(&format!("rm {USUAL_DIR}"));
    leaks::assert_none();
}
