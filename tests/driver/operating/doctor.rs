//! What `doctor` says of the cluster, and of the host's own LVM.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
};

use crate::support::binary;

/// Runs `cistern` with an lvm.conf that has these settings in its `devices` section. Returns its success and output.
pub fn with_lvm_devices(settings: &str, args: &str) -> (bool, String) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("lvm.conf"), format!("devices {{ {settings} }}")).unwrap();
    fs::create_dir(directory.path().join("devices")).unwrap();
    fs::write(directory.path().join("devices/system.devices"), "VERSION=1.1.1\n").unwrap();
    let mut command = Command::new(binary("CISTERN_BIN"));
    let output = command.args(args.split_whitespace()).env("LVM_SYSTEM_DIR", directory.path()).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[test]
fn doctor_says_why_limits_do_nothing_in_a_cluster_without_volume_attributes_classes() {
    for (resource, expected) in [
        ("storageclasses", "note  I/O limits: they do nothing, since the cluster does not serve VolumeAttributesClass"),
        ("volumeattributesclasses", "ok    I/O limits"),
    ] {
        let (server, kubeconfig) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::NamedTempFile::new().unwrap());
        let config = serde_json::json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "users": [{"name": "a", "user": {}}],
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        });
        fs::write(&kubeconfig, config.to_string()).unwrap();
        std::thread::spawn(move || {
            let (mut client, _) = server.accept().unwrap();
            let head: Vec<_> =
                BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert!(head[0].starts_with("GET /apis/storage.k8s.io/v1 "), "{head:?}");
            let resource =
                serde_json::json!({"name": resource, "singularName": "", "namespaced": false, "kind": "", "verbs": []});
            let body = serde_json::json!({"groupVersion": "storage.k8s.io/v1", "resources": [resource]}).to_string();
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        });
        let (_, output) = with_lvm_devices("", &format!("doctor --kubeconfig {}", kubeconfig.path().display()));
        assert!(output.contains(expected), "{output}");
    }
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "needs LVM: make storage"]
    fn doctor_fails_while_the_hosts_lvm_would_scan_volumes() {
        for (settings, fault) in [
            ("use_devicesfile = 0", Some("it scans loop devices")),
            (r#"use_devicesfile = 0 scan_lvs = 1 global_filter = ["r|^/dev/loop|"]"#, Some("it scans logical volumes")),
            (r#"use_devicesfile = 0 global_filter = ["r|^/dev/loop|"]"#, None),
            ("use_devicesfile = 1 scan_lvs = 1", None),
        ] {
            let (succeeded, output) = with_lvm_devices(settings, "doctor --standalone");
            assert!(
                succeeded == fault.is_none() && output.contains(fault.unwrap_or("No fault")),
                "{settings}: {output}"
            );
        }
    }
}
