//! The one short failover of `make test`. It leaves node-1 off.

use std::process::Command;

use crate::{
    api,
    lab::{Node, assert_says, eventually},
    volume::Volume,
};

#[test]
#[ignore = "needs the lab: make failover"]
fn a_filesystem_outlives_the_power_of_its_primary() {
    let [first, second, ..] = Node::all()[..] else { panic!("it takes two nodes") };
    let volume = Volume::create("data", &[("replicas", "2"), ("fsType", "ext4")]);
    volume.start(first).write("before");

    first.power_off();
    first.set_ready(false);
    eventually("the pod deleted", || api::get("Pod", "data").is_none());
    let pod = volume.start(second);
    pod.write("after");
    assert_eq!(pod.lines(), "before after");
    assert_says("explain data", false, &["1 of its 2 legs are in service", "node-1: its node is not ready"]);
    let page = Command::new("curl").args(["-sf", "--noproxy", "*", "http://127.0.0.1:9808/metrics"]).output().unwrap();
    let page = String::from_utf8(page.stdout).unwrap();
    for line in [r#"legs_wanted{namespace="",name="data"} 2"#, r#"legs_in_service{namespace="",name="data"} 1"#] {
        assert!(page.contains(line), "{line} in {page}");
    }
}
