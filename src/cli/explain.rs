//! `cistern explain`.

use anyhow::Result;

use super::{
    cluster::{ClusterArgs, claim_name},
    findings::print_findings,
};
use crate::admin::explain::explain;

pub async fn run(cluster: &ClusterArgs, claim: &str) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let claim = claim_name(&client, claim)?;
    print_findings(&Box::pin(explain(&client, &*store, &claim)).await?)
}
