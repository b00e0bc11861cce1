//! Checks what a node needs for replicas, besides kernel modules.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
};

use super::environment::Environment;
use crate::{model::diagnosis::Findings, node::replicas::host::unsafe_settings};

const SUBJECT: &str = "replicas";

pub fn check_replicas(environment: Environment, port: u16, findings: &mut Findings) {
    let (root, cgroups) = if environment == Environment::InPod {
        ("/proc/1/root", "/host/sys/fs/cgroup")
    } else {
        ("", "/sys/fs/cgroup")
    };
    let faults_before = findings.faults();
    for (problem, fix) in unsafe_settings(Path::new(cgroups)) {
        findings.fault(SUBJECT, problem, fix);
    }
    let is_serving = Path::new(&format!("/sys/kernel/config/nvmet/ports/{port}")).exists();
    if !is_serving && let Err(error) = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)) {
        findings.fault(
            SUBJECT,
            format!("port {port} cannot be used: {error}"),
            "choose another as replicas.port in the chart",
        );
    }
    if Path::new(&format!("{root}/run/multipathd.pid")).exists() {
        let fix = r#"add `blacklist { protocol "nvme:tcp" }` to /etc/multipath.conf"#;
        findings.notice(SUBJECT, "multipathd runs, and may take the connections to legs for itself", fix);
    }
    if findings.faults() == faults_before {
        findings.ok(SUBJECT, format!("this node can serve legs on port {port}"));
    }
}
