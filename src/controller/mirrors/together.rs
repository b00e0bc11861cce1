//! Which mirrors are cut together: those whose sources a pod has together.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{Api, ResourceExt};

use super::{Mirrors, follow::Goal};
use crate::{
    controller::error::Result,
    kube::{
        api::list_all,
        claims::{Claim, Claims, SELECTED_NODE},
        crds::mirrors::{MirrorRelationship, MirrorRelationshipSpec},
        pods,
    },
    model::{
        annotations::Annotations,
        error::ModelError,
        id::VolumeId,
        intake::Role,
        record::{Record, desired::State},
    },
};

/// A namespace's claims, read live. A mirror's record is enough to find both ends, since its relationship may be gone.
pub struct NamespaceClaims(Vec<Claim>);

impl NamespaceClaims {
    /// The mirror's own claim, unless that is being deleted.
    pub fn of(&self, mirror: &Record) -> Option<&Claim> {
        self.0.iter().find(|claim| !claim.terminating && claim.bound_to.as_ref() == Some(&mirror.identity.volume_name))
    }

    pub fn source_of(&self, mirror: &Record) -> Option<&Claim> {
        let uid = &mirror.mirror()?.remote_uid;
        self.0.iter().find(|claim| claim.reference.uid == *uid)
    }
}

/// What `cut_together` needs to know about one mirror.
struct Candidate<'a> {
    /// The name of its source's claim.
    source: &'a str,
    node: &'a str,
    /// The indices of the mirrors in its latest round.
    last_round: Vec<usize>,
}

impl Mirrors {
    /// The other mirrors that belong in a round with `own`, as the cache has them, each with its source.
    pub(super) async fn companions(&self, own: &Record, source: &Record) -> Result<Vec<(Record, VolumeId)>> {
        let namespace = namespace_of(own);
        let others = self
            .store
            .cache()
            .select(|other| other.id() != own.id() && can_join(other) && namespace_of(other) == namespace);
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let (claims, relationships) = (self.claims_in(&namespace).await?, self.relationships_in(&namespace).await?);
        let takes_part = |other: &&Record| {
            let name = other.mirror().map_or("", |mirror| &mirror.relationship.name);
            let Some(claim) = claims.of(other) else { return false };
            let consents = Annotations::lone(&claim.annotations, "mirrorRelationship").map(str::trim) == Some(name);
            match relationships.iter().find(|found| found.name_any() == name).map(|found| Goal::of(&found.spec)) {
                Some(goal) => !goal.independent && (consents || goal.promote),
                // Deleting the relationship promotes the mirror, if it holds anything.
                None => other.passes().is_synced(),
            }
        };
        let mirrors = [own].into_iter().chain(others.iter().map(Arc::as_ref).filter(takes_part));
        let mirrors: Vec<(&Record, &Claim)> = mirrors.filter_map(|it| Some((it, claims.source_of(it)?))).collect();
        if mirrors.first().is_none_or(|(first, _)| first.id() != own.id()) {
            return Ok(Vec::new());
        }
        let index_of = |id: &VolumeId| mirrors.iter().position(|(mirror, _)| mirror.id() == id);
        let candidates: Vec<Candidate> = mirrors
            .iter()
            .map(|(mirror, claim)| Candidate {
                source: &claim.reference.name,
                node: &mirror.placement.node,
                last_round: mirror
                    .passes()
                    .round()
                    .into_iter()
                    .flat_map(|round| &round.mirrors)
                    .filter_map(index_of)
                    .collect(),
            })
            .collect();
        let mut companions = Vec::new();
        for index in cut_together(&candidates, &self.claims_of_pods(&namespace).await?) {
            let (mirror, claim) = mirrors[index];
            let Some(theirs) = self.volume_of(claim).await? else { continue };
            if theirs.is_fenced() {
                return Err(ModelError::Waiting(format!("the move of claim {} to end", claim.reference.name)).into());
            }
            if theirs.placement.node == source.placement.node {
                companions.push((mirror.clone(), theirs.id().clone()));
            }
        }
        Ok(companions)
    }

    /// The node that was chosen for the mirror of a claim that a pod has together with the source of `spec`.
    pub(super) async fn node_of_companions(
        &self,
        namespace: &str,
        spec: &MirrorRelationshipSpec,
    ) -> Result<Option<String>> {
        let mut others = self.relationships_in(namespace).await?;
        others.retain(|other| other.spec.local() != spec.local());
        // A second mirror of one source is of no use beside the first.
        if others.is_empty() || others.iter().any(|other| other.spec.remote() == spec.remote()) {
            return Ok(None);
        }
        let pods = self.claims_of_pods(namespace).await?;
        others.retain(|other| pods.iter().any(|pod| has(pod, spec.remote()) && has(pod, other.spec.remote())));
        let claims = list_all("claims", &self.api::<PersistentVolumeClaim>(namespace), None).await?;
        Ok(others.iter().find_map(|other| {
            let claim = claims.iter().find(|claim| claim.name_any() == other.spec.local());
            claim.and_then(|claim| claim.annotations().get(SELECTED_NODE)).or(other.spec.node.as_ref()).cloned()
        }))
    }

    pub(super) async fn claims_in(&self, namespace: &str) -> Result<NamespaceClaims> {
        let claims = list_all("claims", &self.api::<PersistentVolumeClaim>(namespace), None).await?;
        Ok(NamespaceClaims(claims.into_iter().map(Claim::from).collect()))
    }

    /// The volume of a source's claim, if it holds data of its own. During a move it has no PersistentVolume.
    pub(super) async fn volume_of(&self, claim: &Claim) -> Result<Option<Record>> {
        let handle = Claims(self.tenants.client().clone()).bound_handle(claim).await?;
        let is_moving = |it: &Record| it.is_fenced() && claim.bound_to.as_ref() == Some(&it.identity.volume_name);
        let moving = || self.store.cache().select(is_moving).first().map(|record| record.id().clone());
        let Some(id) = handle.as_deref().map_or_else(moving, VolumeId::parse) else { return Ok(None) };
        Ok(self.store.find(&id).await?.filter(|record| record.is_usable() && record.intake().is_none()))
    }

    async fn relationships_in(&self, namespace: &str) -> Result<Vec<MirrorRelationship>> {
        Ok(list_all("MirrorRelationships", &self.api(namespace), None).await?)
    }

    /// For each pod that has not ended, the names of its claims.
    async fn claims_of_pods(&self, namespace: &str) -> Result<Vec<Vec<String>>> {
        let all = list_all("pods", &self.api::<Pod>(namespace), None).await?;
        Ok(all.iter().filter(|pod| !pods::has_ended(pod)).map(|pod| pods::claims_of(pod).collect()).collect())
    }

    fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.tenants.client().clone(), namespace)
    }
}

pub fn namespace_of(mirror: &Record) -> String {
    mirror.mirror().map(|mirror| mirror.relationship.namespace.clone()).unwrap_or_default()
}

/// False for a mirror that is held, is being closed, or is not yet open for its first transfer.
pub fn can_join(record: &Record) -> bool {
    let has_source = record.pass().is_some_and(|pass| pass.from.is_some());
    let is_open = has_source || record.passes().finished().is_some() || record.passes().is_synced();
    record.mirror().is_some_and(|mirror| mirror.held_by.is_none())
        && record.desired.state == State::Kept
        && is_open
        && !record.passes().has_role(Role::Last)
}

fn has(pod: &[String], claim: &str) -> bool {
    pod.iter().any(|name| name == claim)
}

/// The indices of the mirrors that are cut together with the first.
///
/// Pods come and go, and a lost node takes its pods along. So two mirrors stay together until each source has a pod
/// that lacks the other.
fn cut_together(mirrors: &[Candidate], pods: &[Vec<String>]) -> Vec<usize> {
    let has_pod = |index: usize| pods.iter().any(|pod| has(pod, mirrors[index].source));
    let are_linked = |a: usize, b: usize| {
        let were_together = mirrors[a].last_round.contains(&b) || mirrors[b].last_round.contains(&a);
        pods.iter().any(|pod| has(pod, mirrors[a].source) && has(pod, mirrors[b].source))
            || were_together && !(has_pod(a) && has_pod(b))
    };
    let (mut found, mut searched) = (vec![0], 0);
    while let Some(&known) = found.get(searched) {
        searched += 1;
        for other in 0..mirrors.len() {
            if !found.contains(&other) && are_linked(known, other) {
                found.push(other);
            }
        }
    }
    // Where a source has several mirrors, those on each node make a set of their own.
    let same_source = |a: usize, b: usize| a != b && mirrors[a].source == mirrors[b].source;
    if found.iter().any(|&a| found.iter().any(|&b| same_source(a, b))) {
        let mut sources = Vec::new();
        found.retain(|&index| {
            let Candidate { source, node, .. } = mirrors[index];
            let is_kept = node == mirrors[0].node && !sources.contains(&source);
            sources.extend(is_kept.then_some(source));
            is_kept
        });
    }
    found.split_off(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each mirror is a source's letter and a node's digit, and each pod the letters of its claims.
    fn companions(mirrors: &str, last_round: &[usize], pods: &str) -> Vec<usize> {
        let candidate = |(index, text): (usize, _)| {
            let (source, node) = str::split_at(text, 1);
            Candidate { source, node, last_round: if last_round.contains(&index) { last_round.into() } else { vec![] } }
        };
        let pods: Vec<_> = pods.split_whitespace().map(|pod| pod.chars().map(String::from).collect()).collect();
        cut_together(&mirrors.split(' ').enumerate().map(candidate).collect::<Vec<_>>(), &pods)
    }

    #[test]
    fn pods_tie_mirrors_together_also_through_other_pods_and_across_nodes() {
        assert_eq!(companions("a1 b2 c1 d1", &[], "ab bc d"), [1, 2]);
        assert_eq!(companions("a1 b1", &[], ""), [0; 0]);
    }

    #[test]
    fn mirrors_stay_together_until_both_sources_have_pods_of_their_own() {
        assert_eq!(companions("a1 b1", &[0, 1], ""), [1]);
        assert_eq!(companions("a1 b1", &[0, 1], "a"), [1]);
        assert_eq!(companions("a1 b1", &[0, 1], "a b"), [0; 0]);
    }

    #[test]
    fn no_source_is_in_a_round_twice() {
        assert_eq!(companions("a1 a2 b2 b1 b1", &[], "ab"), [3]);
        assert_eq!(companions("a1 a1", &[], "a"), [0; 0]);
    }
}
