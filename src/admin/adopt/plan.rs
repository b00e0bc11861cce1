//! Works out what an adoption would do, and whether it can. Changes no volume, claim or pod.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, ResourceExt, api::DynamicObject};

use super::{
    journal::{FORMAT_VERSION, find_journal},
    layout::{Layout, layout_of},
};
use crate::{
    admin::{
        agents::Agents,
        error::Result,
        workload::{check_stoppable, refuse, volume_of},
    },
    controller::{error::ControllerError, provision::import::volumes_on},
    kube::{
        api::{handle_of, list_all},
        claims::bound_claim,
        crds::journals::{Adoption, AdoptionSpec, AdoptionStep},
        pods,
        snapshots::snapshot_resource,
    },
    model::{
        agent_request::AgentRequest,
        claim::{ClaimName, ClaimRef},
        error::ModelError,
        record::placement::Storage,
    },
};

pub struct Plan {
    pub(super) journal: Adoption,
    pub(super) original: PersistentVolume,
    pub(super) claim: ClaimRef,
    pub(super) layout: Layout,
    /// Whether an earlier run has saved the journal.
    pub is_begun: bool,
    /// The pods that must restart.
    pub pods: Vec<String>,
    /// The claim's VolumeSnapshots, which stay with the old driver.
    pub snapshots: Vec<String>,
}

impl Plan {
    pub fn summary(&self) -> String {
        let AdoptionSpec { node, pool, mount_only, step, .. } = &self.journal.spec;
        let storage = match &self.layout {
            Layout::LogicalVolume { name, .. } => {
                format!(
                    "LV {name} in pool {} on node {} is renamed",
                    pool.as_deref().unwrap_or_default(),
                    node.as_deref().unwrap_or_default()
                )
            }
            Layout::Directory(directory) if !mount_only => format!("{} stays where it is", directory.source()),
            _ => "its directory is only mounted, and is retained when the claim is deleted".into(),
        };
        let resumed =
            if self.is_begun { format!(" An earlier run stopped before the step {step:?}.") } else { String::new() };
        format!(
            "PersistentVolume {} of claim {} becomes Cistern's; {storage}.{resumed}",
            self.original.name_any(),
            self.claim
        )
    }
}

/// Plans the adoption of a claim's volume, or resumes one. Returns `None` if the volume is Cistern's already.
pub async fn plan_adoption(agents: &Agents, name: &ClaimName) -> Result<Option<Plan>> {
    let client = &agents.client;
    let (begun, original) = match find_journal(client, name).await? {
        Some((journal, original)) => (Some(journal), original),
        None => (None, volume_of(client, name).await?),
    };
    let claim = bound_claim(&original).ok_or_else(|| refuse(name, "its PersistentVolume names no claim"))?;
    if handle_of(&original).is_some() {
        return Ok(None);
    }
    let (layout, is_begun) = (layout_of(&original)?, begun.is_some());

    let mut pods = pods::with_claim(client, &name.namespace, &name.name).await?;
    pods.retain(pods::may_have_mounts);
    if !is_begun {
        check_stoppable(client, name, &pods).await?;
    }
    let snapshots = Api::<DynamicObject>::namespaced_with(client.clone(), &name.namespace, &snapshot_resource());
    // A cluster need not have the snapshot CRDs.
    let mut snapshots = list_all("VolumeSnapshots", &snapshots, None).await.unwrap_or_default();
    snapshots.retain(|snapshot| snapshot.data["spec"]["source"]["persistentVolumeClaimName"] == name.name);
    Ok(Some(Plan {
        journal: if let Some(journal) = begun { journal } else { new_journal(agents, &original, &layout).await? },
        original,
        claim,
        layout,
        is_begun,
        pods: pods.iter().map(ResourceExt::name_any).collect(),
        snapshots: snapshots.iter().map(ResourceExt::name_any).collect(),
    }))
}

async fn new_journal(agents: &Agents, original: &PersistentVolume, layout: &Layout) -> Result<Adoption> {
    let (place, mount_only) = match layout {
        Layout::LogicalVolume { name, places, .. } => (Some(locate(agents, name, places).await?), false),
        // csi-driver-nfs lets two volumes have one directory, and neither of them may delete it then.
        Layout::Directory(directory) => {
            (None, volumes_on(&agents.client, &Storage::Nfs(directory.clone()), "").await?.len() > 1)
        }
        Layout::Path(_) => (None, true),
    };
    let (node, pool) = place.unzip();
    let original_json = serde_json::json!(original).to_string();
    let spec = AdoptionSpec {
        format_version: FORMAT_VERSION,
        original: original_json,
        node,
        pool,
        mount_only,
        step: AdoptionStep::RemoveOldVolume,
    };
    Ok(Adoption::new(&original.name_any(), spec))
}

/// Asks the agent on one of `places` for the LV. Returns its node and its pool.
async fn locate(agents: &Agents, name: &str, places: &[String]) -> Result<(String, String)> {
    let nodes = agents.nodes().await?;
    let node = places.iter().find(|place| nodes.get(*place) == Some(&true));
    let node =
        node.ok_or_else(|| ControllerError::NoNode(format!("no agent is running on {}", places.join(" or "))))?;
    let report = agents.ask(node, AgentRequest { locate: Some(name.into()), ..AgentRequest::default() }).await?;
    let sweep = report.ok_or_else(|| ModelError::Waiting(format!("the agent on node {node} to answer")))?.sweep;
    let [pool] = sweep.located.as_slice() else {
        let fix = "give its volume group, or its thin pool, one pool in Cistern's config";
        let problem = format!("{} pools on node {node} have it; {fix}", sweep.located.len());
        return Err(ModelError::wrong_use(
            name,
            [problem].into_iter().chain(sweep.problems).collect::<Vec<_>>().join("; "),
        )
        .into());
    };
    Ok((node.clone(), pool.clone()))
}
