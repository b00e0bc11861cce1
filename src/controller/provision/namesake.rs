//! Makes a claim that is applied again after etcd was lost wait for its old data, and not get a new, empty volume.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};

use crate::{
    controller::error::Result,
    kube::{api::list_all, claims::Claims},
    model::{
        claim::ClaimRef,
        cluster::Owner,
        error::ModelError,
        orphan::OrphanStorage,
        record::{Record, desired::State},
    },
    store::{
        Store,
        cache::{Cache, Index},
        nodes::Nodes,
    },
    work::clock,
};

const AGENT_PODS: &str = "app.kubernetes.io/name=cistern,app.kubernetes.io/component=node";
/// How long an agent that never comes up can hold back new volumes.
const AGENT_START_TIMEOUT: Duration = Duration::from_mins(5);

/// Fails, with a call to try again, if a new volume for `claim` would hide the data of an earlier claim of its name.
/// `started` is when this controller started.
pub(super) async fn check_no_namesake(
    store: &dyn Store,
    claims: &Claims,
    claim: &ClaimRef,
    started: Instant,
) -> Result<()> {
    if started.elapsed() <= AGENT_START_TIMEOUT {
        check_agents_have_reported(store.nodes(), claims.client()).await?;
    }
    check_no_orphan_of(store, claim)?;
    check_not_awaited(store.cache(), claims, claim).await
}

/// Fails while a new agent has yet to report. When Cistern and the workloads are applied together, the agent that has
/// the data may not be the first to start.
async fn check_agents_have_reported(nodes: &Nodes, client: &Client) -> Result<()> {
    let unreported = nodes.unreported();
    if unreported.is_empty() {
        return Ok(());
    }
    let api = Api::<Pod>::default_namespaced(client.clone());
    let oldest = clock::now() - AGENT_START_TIMEOUT.as_secs().cast_signed();
    let is_young = |pod: &Pod| pod.metadata.creation_timestamp.as_ref().is_some_and(|at| at.0.as_second() > oldest);
    let pods = list_all("the agents' pods", &api, Some(AGENT_PODS.into())).await?;
    let mut nodes = pods.into_iter().filter(is_young).filter_map(|pod| pod.spec?.node_name);
    match nodes.find(|node| unreported.contains(node)) {
        Some(node) => {
            Err(ModelError::Waiting(format!("the new agent on node {node} to report what its pools hold")).into())
        }
        None => Ok(()),
    }
}

fn check_no_orphan_of(store: &dyn Store, claim: &ClaimRef) -> Result<()> {
    for node in store.nodes().all() {
        // `retire-node` gives up a dead node's records so that their claims can start afresh.
        let is_retired = |orphan: &OrphanStorage| !node.up && orphan.owner == Owner::ThisCluster;
        let orphans = node.report.sweep.orphans.iter();
        let mut orphans = orphans.filter(|orphan| !is_retired(orphan) && store.cache().find(orphan.id()).is_none());
        if let Some(objection) = orphans.find_map(|orphan| orphan.objection_to(claim)) {
            return Err(objection.into());
        }
    }
    Ok(())
}

/// Fails while a PersistentVolume that `cistern recover` rebuilt waits for this claim. Kubernetes binds the two
/// only at its next sync, and would take a new volume that came sooner.
async fn check_not_awaited(cache: &Cache, claims: &Claims, claim: &ClaimRef) -> Result<()> {
    let is_earlier = |record: &Record| {
        let made_for = record.identity.claim.as_ref().filter(|_| record.desired.state == State::Kept);
        made_for.is_some_and(|made_for| made_for.uid != claim.uid)
    };
    for record in cache.indexed(Index::namesakes(claim)).into_iter().filter(|record| is_earlier(record)) {
        let name = &record.identity.volume_name;
        let volume = claims.volume(name).await?;
        if volume.and_then(|volume| volume.spec?.claim_ref).is_some_and(|awaited| {
            (awaited.namespace.as_ref(), awaited.name.as_ref()) == (Some(&claim.namespace), Some(&claim.name))
                && awaited.uid.is_none_or(|uid| uid == claim.uid)
        }) {
            return Err(ModelError::Waiting(format!(
                "Kubernetes to bind claim {claim} to PersistentVolume {name}, which has its data; \
                 their class, access modes and size must fit"
            ))
            .into());
        }
    }
    Ok(())
}
