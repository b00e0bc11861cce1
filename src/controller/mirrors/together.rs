//! Finds a mirror's companions: the mirrors whose sources a pod mounts together with its own, and which so share its
//! rounds.

use std::sync::Arc;

use kube::ResourceExt;

use super::{
    namespace::{claims_in, claims_of_pods, relationships_in, volume_of},
    records::{can_join, namespace_of},
    terms::Goal,
};
use crate::{
    controller::error::Result,
    kube::claims::{Claim, Claims},
    model::{annotations::Annotations, error::ModelError, id::VolumeId, record::Record},
    store::Store,
};

/// What `grouped_with_first` needs to know about one mirror.
struct Candidate<'a> {
    /// The name of the source's claim.
    source: &'a str,
    node: &'a str,
    /// The indices of the mirrors in this mirror's latest round.
    last_round: Vec<usize>,
}

/// Returns the other mirrors that belong in a round with `own`, as the cache has them, each with its source.
pub async fn companions(
    store: &dyn Store,
    claims: &Claims,
    own: &Record,
    source: &Record,
) -> Result<Vec<(Record, VolumeId)>> {
    let namespace = namespace_of(own);
    let others =
        store.cache().select(|other| other.id() != own.id() && can_join(other) && namespace_of(other) == namespace);
    if others.is_empty() {
        return Ok(Vec::new());
    }
    let in_namespace = claims_in(claims.client(), &namespace).await?;
    let relationships = relationships_in(claims.client(), &namespace).await?;
    let takes_part = |other: &&Record| {
        let name = other.mirror().map_or("", |mirror| &mirror.relationship.name);
        let Some(claim) = in_namespace.of(other) else { return false };
        let consents = Annotations::lone(&claim.annotations, "mirrorRelationship").map(str::trim) == Some(name);
        match relationships.iter().find(|found| found.name_any() == name).map(|found| Goal::of(&found.spec)) {
            Some(goal) => !goal.independent && (consents || goal.promote),
            // Deleting the relationship promotes the mirror, if it holds anything.
            None => other.passes().is_synced(),
        }
    };
    let mirrors = [own].into_iter().chain(others.iter().map(Arc::as_ref).filter(takes_part));
    let mirrors: Vec<(&Record, &Claim)> = mirrors.filter_map(|it| Some((it, in_namespace.source_of(it)?))).collect();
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
    for index in grouped_with_first(&candidates, &claims_of_pods(claims.client(), &namespace).await?) {
        let (mirror, claim) = mirrors[index];
        let Some(theirs) = volume_of(store, claims, claim).await? else { continue };
        if theirs.is_fenced() {
            return Err(ModelError::Waiting(format!("the move of claim {} to end", claim.reference.name)).into());
        }
        if theirs.placement.node == source.placement.node {
            companions.push((mirror.clone(), theirs.id().clone()));
        }
    }
    Ok(companions)
}

/// Whether the pod, given as the names of its claims, mounts `claim`.
pub fn mounts(pod: &[String], claim: &str) -> bool {
    pod.iter().any(|name| name == claim)
}

/// Returns the indices of the mirrors that share a round with the first.
///
/// Pods come and go, and a lost node takes its pods along. So two mirrors stay together until each source has a pod
/// that lacks the other.
fn grouped_with_first(mirrors: &[Candidate], pods: &[Vec<String>]) -> Vec<usize> {
    let has_pod = |index: usize| pods.iter().any(|pod| mounts(pod, mirrors[index].source));
    let are_linked = |a: usize, b: usize| {
        let were_together = mirrors[a].last_round.contains(&b) || mirrors[b].last_round.contains(&a);
        pods.iter().any(|pod| mounts(pod, mirrors[a].source) && mounts(pod, mirrors[b].source))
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
        grouped_with_first(&mirrors.split(' ').enumerate().map(candidate).collect::<Vec<_>>(), &pods)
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
