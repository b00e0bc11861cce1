//! Finds the mirrors whose sources were on a lost node. Only reads.

use std::collections::HashMap;

use kube::{Client, ResourceExt};
use serde_json::json;

use crate::{
    admin::error::Result,
    controller::operations::journal::Journal,
    kube::{
        api::handle_of,
        claims::{Claims, bound_claim},
        crds::operations::{FORMAT_VERSION, Failover, FailoverEnd, FailoverSpec, FailoverStep},
    },
    model::{
        claim::{ClaimName, ClaimRef},
        intake::Mirror,
        record::Record,
    },
    store::Store,
};

pub struct Promotion {
    pub journal: Journal<Failover>,
    /// The mirror's node.
    pub node: String,
    /// The point in time that the mirror holds, in Unix seconds.
    pub as_of: i64,
}

/// Returns a promotion for each mirrored claim of `node`, or for `only`, and a line for each whose mirrors are of no use.
pub async fn plan_promotions(
    client: &Client,
    store: &dyn Store,
    node: &str,
    only: Option<&ClaimName>,
) -> Result<(Vec<Promotion>, Vec<String>)> {
    let (claims, all) = (Claims::new(client.clone()), store.cache().select(Record::is_usable));
    let mut mirrors: HashMap<&str, Vec<(&Record, &Mirror)>> = HashMap::new();
    for (record, mirror) in all.iter().filter_map(|record| Some((&**record, record.mirror()?))) {
        mirrors.entry(&mirror.remote_uid).or_default().push((record, mirror));
    }
    let is_source = |record: &Record| {
        record.placement.node == node && record.has_node_affinity() && record.intake().is_none() && !mirrors.is_empty()
    };
    let (mut promotions, mut left) = (Vec::new(), Vec::new());
    for source in all.iter().filter(|record| is_source(record)) {
        let Some((end, claim)) = end_of(&claims, source).await? else { continue };
        let is_wanted = only.is_none_or(|only| *only == claim.clone().into());
        let Some(own) = mirrors.get(&*claim.uid).filter(|_| is_wanted) else { continue };
        let will_do = |mirror: &Record| mirror.passes().is_synced() && store.nodes().is_up(&mirror.placement.node);
        let freshest = own.iter().filter(|(record, _)| will_do(record)).max_by_key(|(_, mirror)| mirror.as_of);
        let bound = if let Some((record, _)) = freshest { end_of(&claims, record).await? } else { None };
        let Some(((record, mirror), (mirror_end, _))) = freshest.zip(bound) else {
            left.push(format!(
                "claim {claim} has no mirror that has had a whole transfer and is on a node that is ready"
            ));
            continue;
        };
        let spec = FailoverSpec {
            format_version: FORMAT_VERSION,
            claim: claim.to_string(),
            node: node.into(),
            relationship: mirror.relationship.name.clone(),
            source: end,
            mirror: mirror_end,
            step: FailoverStep::Promote,
        };
        let journal = Journal::new(client, Failover::new(&source.identity.volume_name, spec));
        promotions.push(Promotion { journal, node: record.placement.node.clone(), as_of: mirror.as_of });
    }
    promotions.sort_by_key(|promotion| (promotion.journal.spec.claim.clone(), promotion.journal.name_any()));
    Ok((promotions, left))
}

/// `None` unless a claim is bound to the volume.
async fn end_of(claims: &Claims, record: &Record) -> Result<Option<(FailoverEnd, ClaimRef)>> {
    let volume = claims.volume(&record.identity.volume_name).await?;
    let Some(volume) = volume.filter(|volume| handle_of(volume) == Some(&record.id().to_string())) else {
        return Ok(None);
    };
    let end = FailoverEnd { identity: record.identity.clone(), original: json!(volume).to_string() };
    let Some(claim) = bound_claim(&volume) else { return Ok(None) };
    Ok(claims.get(&claim).await?.map(|_| (end, claim)))
}
