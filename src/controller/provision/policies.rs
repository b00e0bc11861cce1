//! Checks that the policies which a volume names can be applied.

use kube::{Api, Client};

use crate::{
    controller::error::Result,
    kube::{
        api::{call, unless_gone},
        crds::policies::{ExportPolicy, SnapshotPolicy},
        snapshots::has_snapshot_api,
    },
    model::{error::ModelError, settings::Settings},
};

/// Fails unless each policy exists and is usable. A missing policy may be about to be applied, so that error is
/// `Waiting`.
pub async fn check_policies(client: &Client, settings: &Settings) -> Result<()> {
    let missing = |kind: &str, name: &str| ModelError::Waiting(format!("{kind} {name} to exist"));
    if let Some(name) = &settings.export_policy {
        let api = Api::<ExportPolicy>::all(client.clone());
        call("read ExportPolicy", name, unless_gone(api.get(name)))
            .await?
            .ok_or_else(|| missing("ExportPolicy", name))?;
    }
    if let Some(name) = &settings.snapshot_policy {
        let api = Api::<SnapshotPolicy>::all(client.clone());
        let policy = call("read SnapshotPolicy", name, unless_gone(api.get(name))).await?;
        policy.ok_or_else(|| missing("SnapshotPolicy", name))?.parse_schedule()?;
        if !has_snapshot_api(client).await? {
            let problem = "the cluster has no VolumeSnapshots; install the snapshot CRDs and their controller";
            return Err(ModelError::invalid("snapshotPolicy", problem).into());
        }
    }
    Ok(())
}
