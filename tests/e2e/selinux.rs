//! What SELinux adds to the main job: pods are confined, and each pod's volumes get its own label.

use serde_json::json;

use crate::support::{
    NODE_1, Scenario,
    api::{CLAIM, POD, SNAPSHOT},
    examples, leaks,
    objects::{Edit, claim, pod, share},
    shares,
};

const LEVEL: &str = "s0:c1,c2";

#[test]
#[ignore = "needs the lab: make matrix"]
fn a_confined_pod_uses_every_kind_of_volume() {
    let scenario = Scenario::start();
    assert_eq!(NODE_1.run("cat /sys/fs/selinux/enforce"), "1", "this scenario needs SELINUX=enforcing");
    let namespace = scenario.namespace("selinux");
    shares::prepare_nodes();
    scenario.apply(examples::snapshot_classes());
    namespace.apply([
        claim("single", "thin").with_access_mode("ReadWriteOncePod"),
        claim("remote", "nfs4").with_access_mode("ReadWriteOncePod"),
        claim("raw", "thick").with_size("32Mi").with_spec(json!({"volumeMode": "Block"})),
        shares::small_ext4_share(),
        share("many", "thin"),
    ]);
    let confined = pod("confined", NODE_1, &["single", "remote", "raw", "small", "many"])
        .with_spec(json!({"securityContext": {"seLinuxOptions": {"level": LEVEL}}}));
    let pod = namespace.start_pod(confined);

    let domain = pod.run(r"tr -d '\0' </proc/self/attr/current");
    assert_eq!(domain, format!("system_u:system_r:container_t:{LEVEL}"), "the pod is confined");
    let pattern = format!(r#"globalmount .*context="system_u:object_r:container_file_t:{LEVEL}""#);
    let labelled = NODE_1.run(&format!("grep -c '{pattern}' /proc/mounts"));
    assert_eq!(labelled, "2", "the volumes of a single pod are mounted with its label");
    assert_eq!(pod.run("echo one | tee /single/file >/remote/file; cat /single/file /remote/file"), "one\none");
    assert_eq!(pod.run("printf two | dd of=/dev/raw conv=fsync 2>/dev/null; head -c 3 /dev/raw"), "two");
    shares::assert_shows_ext4_snapshot(&pod);

    pod.run("echo before >/many/file");
    shares::restart_servers();
    let file = pod.run("echo after >>/many/file; cat /many/file");
    assert_eq!(file, "before\nafter", "a server with a new label serves the old one's files");

    namespace.delete_all(&[POD, CLAIM, SNAPSHOT]);
    leaks::assert_none();
}
