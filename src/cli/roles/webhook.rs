//! Wires `cistern webhook`.

use anyhow::Result;

use crate::{
    cli::{args::roles::WebhookArgs, cluster::ClusterArgs},
    pods::webhook::Webhook,
    work::tasks::Tasks,
};

pub async fn run(cluster: &ClusterArgs, WebhookArgs { namespace, address }: WebhookArgs, tasks: &Tasks) -> Result<()> {
    Ok(Webhook { client: cluster.connect().await?, namespace }.serve(tasks, address).await?)
}
