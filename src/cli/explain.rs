//! `cistern explain`.

use anyhow::Result;

use super::{
    cluster::{ClusterArgs, claim_name},
    findings::print_findings,
};
use crate::admin::explain::explain;

pub async fn run(cluster: &ClusterArgs, name: &str) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let name = claim_name(&client, name)?;
    print_findings(&Box::pin(explain(&client, &*store, &name)).await?)
}
