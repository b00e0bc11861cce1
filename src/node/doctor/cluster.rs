//! Checks the cluster for features that Cistern can do without.

use std::time::Duration;

use kube::Client;

use crate::{
    kube::snapshots::{HOW_TO_INSTALL, has_snapshot_api},
    model::diagnosis::Findings,
};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

/// Checks that the cluster serves VolumeAttributesClass, which I/O limits need. The provisioner and the resizer read
/// only its `v1`, so the beta does not count.
pub async fn check_limits(client: &Client, findings: &mut Findings) {
    let subject = "I/O limits";
    let served = tokio::time::timeout(DISCOVERY_TIMEOUT, client.list_api_group_resources("storage.k8s.io/v1")).await;
    match served.map_err(|_| "it does not answer".into()).and_then(|list| list.map_err(|error| error.to_string())) {
        Ok(list) if list.resources.iter().any(|resource| resource.name == "volumeattributesclasses") => {
            findings.ok(subject, "the cluster has VolumeAttributesClass");
        }
        Ok(_) => findings.notice(
            subject,
            "they do nothing, since the cluster does not serve VolumeAttributesClass in storage.k8s.io/v1",
            "use Kubernetes 1.34 or later; in 1.33 that API is off by default, and the sidecars do not read its beta",
        ),
        Err(problem) => findings.notice(
            subject,
            format!("the cluster could not be asked for VolumeAttributesClass: {problem}"),
            "check the kubeconfig, or run doctor in the node's pod",
        ),
    }
}

/// Checks for the CRDs of the external snapshotter, which most distributions leave out.
pub async fn check_snapshots(client: &Client, findings: &mut Findings) {
    match tokio::time::timeout(DISCOVERY_TIMEOUT, has_snapshot_api(client)).await {
        Ok(Ok(true)) => findings.ok("snapshots", "the cluster has the snapshot CRDs"),
        Ok(Ok(false)) => findings.notice(
            "snapshots",
            "the cluster has no snapshot CRDs, so it lacks VolumeSnapshots, restores from them, and snapshot schedules; volumes, clones, moves and mirrors work",
            HOW_TO_INSTALL,
        ),
        // `check_limits` has said that the cluster does not answer.
        _ => {}
    }
}
