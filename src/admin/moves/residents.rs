//! What a node holds, as a drain sees it.

use super::{Leg, Mover};
use crate::{
    admin::error::Result,
    kube::{
        api::handle_of,
        claims::{Claims, bound_claim},
    },
    model::{claim::ClaimName, record::Record},
    store::Selection,
};

impl Mover {
    /// The claims whose volumes are on the node, and a line for each other thing there, which stays.
    pub async fn claims_on(&self, node: &str) -> Result<(Vec<ClaimName>, Vec<String>)> {
        let begun: Vec<Leg> = self.begun().await?.into_values().collect();
        let mut claims: Vec<ClaimName> =
            begun.iter().filter(|leg| leg.journal.spec.from == node).map(Leg::name).collect();
        let (reader, mut left) = (Claims::new(self.client.clone()), Vec::new());
        for record in self.store.list(Selection::Node(node)).await? {
            let (id, name) = (record.id(), &record.identity.volume_name);
            if record.is_doomed() || begun.iter().any(|leg| leg.journal.spec.source == *id) {
                continue;
            }
            if let Some(served) = record.serves() {
                left.extend(why_helper_stays(&record, self.store.find(served).await?.as_ref()));
                continue;
            }
            if id.is_snapshot() {
                left.push(format!(
                    "snapshot {name} stays, since snapshots are not moved; it can be restored on any node"
                ));
                continue;
            }
            let volume = reader.volume(name).await?.filter(|volume| handle_of(volume) == Some(&id.to_string()));
            match volume.as_ref().and_then(bound_claim) {
                Some(claim) => claims.push(claim.into()),
                None => left.push(format!("volume {id} stays, since no claim is bound to it")),
            }
        }
        Ok((claims, left))
    }
}

/// A move's helpers go with the move, and a mirror can do without those on its source's node.
fn why_helper_stays(helper: &Record, served: Option<&Record>) -> Option<String> {
    let id = helper.id();
    let Some(served) = served else {
        return helper
            .is_checkpoint()
            .then(|| format!("snapshot {id} stays, since it is all that is left of a mirror"));
    };
    let is_clone = served.identity.source.is_some() && served.mirror().is_none();
    let is_read = !served.is_doomed() && served.pass().is_some_and(|pass| pass.from.as_ref() == Some(id));
    (is_clone && is_read).then(|| {
        format!(
            "snapshot {id} stays until the clone {} on node {} is whole",
            served.identity.volume_name, served.placement.node
        )
    })
}
