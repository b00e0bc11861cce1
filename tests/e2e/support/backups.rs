//! The backup target `offsite`, on the lab's S3 server.

use serde_json::json;

use super::{
    NODE_1,
    cistern::{self, SYSTEM},
    lab,
    objects::secret,
};

pub fn repository() -> String {
    format!("s3:http://{}/backups/cluster", lab::setting("CISTERN_S3"))
}

/// `values` are the chart's others, as for `--set`.
pub fn add_target(read_only: bool, values: &str) {
    SYSTEM.apply([secret("backups", &json!({"accessKey": "me", "secretKey": "hunter2", "password": "sesame"}))]);
    let target = json!({"name": "offsite", "repository": repository(), "secretName": "backups", "readOnly": read_only});
    lab::install_chart(&[
        &format!("--set=controller.replicas=1,{values}"),
        &format!("--set-json=backupTargets=[{target}]"),
    ]);
    let report = cistern::agent_on(NODE_1).run("cistern doctor --host-lvm --config /etc/cistern/config.yaml");
    assert!(report.contains("backup target offsite") && report.ends_with("No fault was found."), "{report}");
}
