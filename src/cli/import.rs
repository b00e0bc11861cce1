//! `cistern import`.

use anyhow::Result;

use super::{
    args::commands::ImportArgs,
    cluster::{ClusterArgs, claim_name},
    console,
};
use crate::admin::import::ImportAsClaim;

pub async fn run(
    cluster: &ClusterArgs,
    ImportArgs { original, claim, class, node, block, not_managed }: ImportArgs,
) -> Result<()> {
    let (client, provisioner) = cluster.connect_as_provisioner().await?;
    let claim = claim_name(&client, &claim)?;
    let import = ImportAsClaim { original, claim: claim.clone(), class, node, block, managed: !not_managed };
    let record = Box::pin(import.run(&client, &provisioner)).await?;
    console::say(format_args!("Claim {claim} has it now, as volume {} of {}.", record.id(), record.size()))
}
