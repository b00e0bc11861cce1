//! Works out what an adoption would do, and whether it can. Changes no volume, claim or pod.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, ResourceExt, api::DynamicObject};

use super::{agents::Agents, error::Result};
use crate::{
    controller::{
        error::ControllerError,
        operations::{
            adoption::{
                layout::{Layout, layout_of},
                plan::Plan,
            },
            journal::Journal,
            workload::{check_stoppable, volume_of},
        },
        provision::import::volumes_on,
    },
    kube::{
        api::{handle_of, list_all},
        crds::operations::{Adoption, AdoptionSpec, AdoptionStep, FORMAT_VERSION},
        pods,
        snapshots::snapshot_resource,
    },
    model::{agent_request::AgentRequest, claim::ClaimName, error::ModelError, record::placement::Storage},
};

pub struct Preview {
    pub plan: Plan,
    /// The pods that must restart.
    pub pods: Vec<String>,
    /// The claim's VolumeSnapshots, which stay with the old driver.
    pub snapshots: Vec<String>,
}

impl Preview {
    pub fn summary(&self) -> String {
        let Plan { journal, original, claim, layout } = &self.plan;
        let AdoptionSpec { node, pool, mount_only, step, .. } = &journal.spec;
        let storage = match layout {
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
        let resumed = journal.is_saved().then(|| format!(" An earlier run has come to the step {step:?}."));
        let (name, resumed) = (original.name_any(), resumed.unwrap_or_default());
        format!("PersistentVolume {name} of claim {claim} becomes Cistern's; {storage}.{resumed}")
    }
}

/// Plans the adoption of a claim's volume, or finds it under way. Returns `None` if the volume is Cistern's already.
pub async fn plan_adoption(agents: &Agents, name: &ClaimName) -> Result<Option<Preview>> {
    let client = &agents.client;
    let mut pods = pods::with_claim(client, &name.namespace, &name.name).await?;
    pods.retain(pods::may_have_mounts);
    let plan = if let Some(plan) = Plan::under_way(client, name).await? {
        plan
    } else {
        let original = volume_of(client, name).await?;
        if handle_of(&original).is_some() {
            return Ok(None);
        }
        let layout = layout_of(&original)?;
        check_stoppable(client, name, &pods).await?;
        Plan::of(Journal::new(client, new_journal(agents, &original, &layout).await?))?
    };
    let snapshots = Api::<DynamicObject>::namespaced_with(client.clone(), &name.namespace, &snapshot_resource());
    // A cluster need not have the snapshot CRDs.
    let mut snapshots = list_all("VolumeSnapshots", &snapshots, None).await.unwrap_or_default();
    snapshots.retain(|snapshot| snapshot.data["spec"]["source"]["persistentVolumeClaimName"] == name.name);
    let snapshots = snapshots.iter().map(ResourceExt::name_any).collect();
    Ok(Some(Preview { plan, pods: pods.iter().map(ResourceExt::name_any).collect(), snapshots }))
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
