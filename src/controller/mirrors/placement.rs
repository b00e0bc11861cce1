//! Chooses the node of a new mirror, whose claim no pod will ever cause to be scheduled.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{
    locks::NamespaceLocks,
    namespace::{claims_of_pods, relationships_in},
    together::mounts,
};
use crate::{
    controller::{
        error::Result,
        provision::{placement::Requirement, query::get_volume, scheduling::node_for_copy, sources::volume_to_mirror},
    },
    kube::{
        api::{call, list_all, patch_exactly},
        claims::{Claim, Claims, SELECTED_NODE},
        classes::class_of,
        crds::mirrors::MirrorRelationshipSpec,
    },
    model::parameters::Parameters,
    store::Store,
};

/// Does the scheduler's part for a claim whose class is WaitForFirstConsumer: writes the selected node on the claim.
pub async fn choose_node(
    store: &dyn Store,
    claims: &Claims,
    locks: &NamespaceLocks,
    claim: &Claim,
    spec: &MirrorRelationshipSpec,
) -> Result<()> {
    let (client, reference) = (claims.client(), &claim.reference);
    let class = class_of(client, &claim.terms).await?;
    let Some(class) = class.filter(|class| class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")) else {
        return Ok(());
    };
    let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &reference.namespace);
    let object = call("read claim", reference, api.get(&reference.name)).await?;
    if object.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(SELECTED_NODE)) {
        return Ok(());
    }
    let (_, source) = volume_to_mirror(claims, &reference.namespace, spec.remote()).await?;
    let source = get_volume(store, &source.to_string()).await?;
    let parameters = Parameters::parse(&class.parameters.unwrap_or_default())?;
    let (pool, anywhere) = (parameters.pool()?, Requirement::default());
    let choose = |only: Option<&str>| {
        let is_eligible = |node: &str| spec.may_be_on(node, &source.placement.node) && only.is_none_or(|it| it == node);
        node_for_copy(store.nodes(), &source, pool, source.desired.size, &anywhere, is_eligible)
    };
    // After a promotion, the pod needs all its claims on one node.
    let _lock = locks.acquire(&reference.namespace).await?;
    let beside = node_of_companions(client, &reference.namespace, spec).await?;
    let node = choose(beside.as_deref()).or_else(|_| choose(None))?;
    patch_exactly("claim", &api, &object, json!({"metadata": {"annotations": {SELECTED_NODE: node}}})).await?;
    Ok(())
}

/// Returns the node that was chosen for the mirror of a claim that a pod mounts together with the source of `spec`.
async fn node_of_companions(client: &Client, namespace: &str, spec: &MirrorRelationshipSpec) -> Result<Option<String>> {
    let mut others = relationships_in(client, namespace).await?;
    others.retain(|other| other.spec.local() != spec.local());
    // A second mirror of one source is of no use beside the first.
    if others.is_empty() || others.iter().any(|other| other.spec.remote() == spec.remote()) {
        return Ok(None);
    }
    let pods = claims_of_pods(client, namespace).await?;
    others.retain(|other| pods.iter().any(|pod| mounts(pod, spec.remote()) && mounts(pod, other.spec.remote())));
    let claims = list_all("claims", &Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace), None).await?;
    Ok(others.iter().find_map(|other| {
        let claim = claims.iter().find(|claim| claim.name_any() == other.spec.local());
        claim.and_then(|claim| claim.annotations().get(SELECTED_NODE)).or(other.spec.node.as_ref()).cloned()
    }))
}
