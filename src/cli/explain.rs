//! `cistern explain`.

use anyhow::Result;

use super::{
    cluster::{ClusterArgs, claim_name},
    findings::print_findings,
};
use crate::admin::explain::{explain, tenant::explain_to_tenant};

pub async fn run(cluster: &ClusterArgs, name: &str) -> Result<()> {
    let (client, store) = cluster.connect_as_reader().await?;
    let name = claim_name(&client, name)?;
    print_findings(&match store {
        Some(store) => Box::pin(explain(&client, &*store, &name)).await?,
        None => Box::pin(explain_to_tenant(&client, &name)).await?,
    })
}
