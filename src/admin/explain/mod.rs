//! `cistern explain`: follows a claim through its class, the nodes' room, its record, its node and its pods, and says
//! what is wrong. Runs in the command's process, and changes nothing.
//!
//! `facts` does all the reading. The other modules are pure functions of what it has read.

mod advice;
mod claim;
mod facts;
mod pending;
mod pod;
mod volume;

use kube::Client;

use self::{claim::judge_claim, facts::Facts};
use super::error::Result;
use crate::{
    admin::shared_volumes::{SharedVolumeSummary, shared_volumes},
    model::{claim::ClaimName, diagnosis::Findings},
    store::Store,
};

pub async fn explain(client: &Client, store: &dyn Store, name: &ClaimName) -> Result<Findings> {
    let (mut findings, facts) = (Findings::default(), Box::pin(Facts::read(client, store, name)).await?);
    let is_named = |volume: &SharedVolumeSummary| {
        let is_in_reach = volume.namespace.as_ref().is_none_or(|namespace| *namespace == name.namespace);
        volume.claim == name.name || facts.is_none() && is_in_reach && volume.name == name.name
    };
    let shared = shared_volumes(client).await?.into_iter().find(is_named);
    match (&facts, &shared) {
        (None, None) => findings.fault(
            format!("claim {name}"),
            "it does not exist",
            "check its name, and give its namespace with -n",
        ),
        (Some(facts), _) => judge_claim(facts, &mut findings),
        (None, Some(_)) => {}
    }
    if let Some(volume) = shared {
        judge_shared_volume(volume, &mut findings);
    }
    Ok(findings)
}

fn judge_shared_volume(volume: SharedVolumeSummary, findings: &mut Findings) {
    let subject = format!("shared volume {}", volume.name);
    match &volume.problem {
        Some(problem) => findings.error(&subject, problem, "look at the pods and claims of Cistern's namespace"),
        None => findings.ok(&subject, "it is ready"),
    }
    let held = volume.synced_at.map_or_else(|| "nothing yet".into(), |time| format!("what was synced at {time}"));
    if let Some(error) = volume.sync_error {
        let fix =
            format!("correct its source or that source's Secret; it is tried again by itself, and pods see {held}");
        findings.fault(subject, format!("its sync fails: {error}"), fix);
    }
}
