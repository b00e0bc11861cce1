//! Puts the parts together for each role.

pub mod controller;
mod metrics;
pub mod node;
pub mod standalone;

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{
    args::{ClusterArgs, roles::WebhookArgs},
    setup::StateDir,
};
use crate::{
    controller::uninstall::Uninstall, csi::server::Services, metrics::Metrics, pods::webhook::Webhook,
    work::tasks::Tasks,
};

/// A role that is ready to serve.
pub struct Role {
    pub endpoint: PathBuf,
    pub services: Services,
    pub metrics: Arc<Metrics>,
    pub registration_dir: Option<PathBuf>,
    pub uninstall: Option<Uninstall>,
    pub state: StateDir,
}

pub async fn webhook(
    cluster: &ClusterArgs,
    WebhookArgs { namespace, address }: WebhookArgs,
    tasks: &Tasks,
) -> Result<()> {
    Ok(Webhook { client: cluster.connect().await?, namespace }.serve(tasks, address).await?)
}
