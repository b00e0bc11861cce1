//! Checks that each configured pool can be used, without creating or changing it.

use super::environment::Environment;
use crate::{
    host::error::HostError,
    model::{config::PoolConfig, diagnosis::Findings, size::Bytes},
    storage::{PoolSite, error::StorageError, pool_status::Examination},
};

pub async fn check_pool(environment: Environment, installation: &str, pool: &PoolConfig, findings: &mut Findings) {
    let site = PoolSite::detect(installation, environment == Environment::InPod);
    let outcome = site.pool(pool, || Bytes(0)).examine().await;
    let subject = format!("pool {}", pool.name);
    match outcome {
        Ok(Examination { summary, flaws }) => {
            findings.ok(&subject, summary);
            for (text, fix) in flaws {
                findings.notice(&subject, text, fix);
            }
        }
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
