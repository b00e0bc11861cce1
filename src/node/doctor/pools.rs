//! Checks that each configured pool can be used, without creating or changing it.

use super::environment::Environment;
use crate::{
    host::error::HostError,
    model::{
        config::{Backing, PoolConfig},
        diagnosis::Findings,
    },
    storage::{
        error::StorageError,
        file::FilePool,
        lvm::{executor::Lvm, group::VolumeGroup, preflight::examine_group},
    },
};

pub async fn check_pool(environment: Environment, installation: &str, pool: &PoolConfig, findings: &mut Findings) {
    let in_pod = environment == Environment::InPod;
    let group = |name: &String| VolumeGroup::new(Lvm::detect(in_pod), name.clone(), pool.devices.clone(), installation);
    let outcome = match &pool.backing {
        Backing::File { path, .. } => FilePool::new(pool.clone(), path.clone(), installation, in_pod).examine(),
        Backing::Thick { volume_group, layout } => examine_group(&group(volume_group), None, layout.disks()).await,
        Backing::Thin { volume_group, thin_pool } => examine_group(&group(volume_group), Some(thin_pool), 1).await,
    };
    let subject = format!("pool {}", pool.name);
    match outcome {
        Ok(text) => findings.ok(subject, text),
        Err(StorageError::Host(HostError::MissingTool { .. })) if environment == Environment::BeforeInstalling => {
            findings.notice(
                subject,
                "this host has no lvm, so Cistern will use its image's",
                "run doctor in the node's pod, with --host-lvm",
            );
        }
        Err(StorageError::PoolUnusable { problem, .. }) => findings.error(subject, &problem, "correct the config"),
        Err(error) => findings.error(subject, &error.to_string(), "correct the config"),
    }
}
