//! Starts the restores of a plan, which then run side by side, and follows them to their end.

use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube::{Api, Client, api::ListParams};
use tokio::time::{Instant, sleep};

use super::{claim::Restore, objects};
use crate::{
    admin::error::{AdminError, Result},
    controller::operations::observer::Observer,
    kube::{
        api::call,
        claims::{Claim, SELECTED_NODE},
        events::words_of_call,
    },
    model::{claim::ClaimName, failure::Failure, intake::Progress, record::Record, size::Bytes},
    store::Store,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The codes, as the provisioner's events spell them, of the failures that trying again does not mend.
const FINAL_CODES: [&str; 3] = ["code = InvalidArgument", "code = NotFound", "code = OutOfRange"];

const AFTER_A_FAILURE: &str = "after a failure, the provisioner takes up to five minutes to try again";

pub struct Restorer<'a> {
    pub client: &'a Client,
    /// Must be following the records.
    pub store: &'a dyn Store,
    /// How long all restores together may go without progress.
    pub stall_timeout: Duration,
    pub observer: &'a dyn Observer,
}

enum Standing {
    Bound,
    Failed(String),
    Going { progress: Progress, obstacle: Option<String> },
}

impl Restorer<'_> {
    /// Returns a line for each claim that has not been restored.
    pub async fn carry_out(&self, restores: &[Restore]) -> Result<Vec<String>> {
        let mut earlier = Vec::new();
        for restore in restores {
            if let Some(claim) = restore.claim_object(self.client).get().await? {
                earlier.extend(self.latest_failure(&claim.into()).await?);
            }
            objects::create(self.client, restore).await?;
            self.observer.say(&format!("{}: restoring its backup of {}", restore.claim, restore.backup.time)).await?;
        }
        let (mut waiting, mut problems): (Vec<&Restore>, _) = (restores.iter().collect(), Vec::new());
        let (mut since, mut reached) = (Instant::now(), (Bytes(0), waiting.len()));
        while !waiting.is_empty() {
            sleep(POLL_INTERVAL).await;
            let (mut sum, mut first_obstacle) = (Progress::default(), None);
            for restore in std::mem::take(&mut waiting) {
                let claim = &restore.claim;
                let standing = match self.standing_of(restore, &earlier).await {
                    Err(error) if error.is_transient() => {
                        Standing::Going { progress: Progress::default(), obstacle: Some(error.to_string()) }
                    }
                    standing => standing?,
                };
                match standing {
                    Standing::Bound => {
                        objects::remove_source(self.client, restore).await?;
                        self.observer.say(&format!("{claim}: restored")).await?;
                    }
                    Standing::Failed(why) => problems.push(describe_failure(restore, &why)),
                    Standing::Going { obstacle, .. } if since.elapsed() >= self.stall_timeout => {
                        let why = obstacle.unwrap_or_else(|| format!("`cistern explain {claim}` may say why"));
                        problems.push(format!("claim {claim} does not get on, though Cistern keeps trying: {why}"));
                    }
                    Standing::Going { progress, obstacle } => {
                        (sum.read, sum.total) = (sum.read.plus(progress.read), sum.total.plus(progress.total));
                        first_obstacle = first_obstacle.or(obstacle);
                        waiting.push(restore);
                    }
                }
            }
            sum.done = waiting.is_empty();
            self.observer.show(&sum, first_obstacle.as_deref()).await?;
            if std::mem::replace(&mut reached, (sum.read, waiting.len())) != reached {
                since = Instant::now();
            }
        }
        Ok(problems)
    }

    /// The failures in `earlier` came before this run, and say nothing about it.
    async fn standing_of(&self, restore: &Restore, earlier: &[Event]) -> Result<Standing> {
        let object = restore.claim_object(self.client).get().await?;
        let object = object.ok_or_else(|| AdminError::Refused(format!("claim {} has been deleted", restore.claim)))?;
        let has_node = object.metadata.annotations.iter().any(|all| all.contains_key(SELECTED_NODE));
        let claim = Claim::from(object);
        if claim.bound_to.is_some() {
            return Ok(Standing::Bound);
        }
        let is_its_own =
            |record: &Record| record.identity.claim.as_ref() == Some(&claim.reference) && !record.is_doomed();
        let record = self.store.cache().select(is_its_own).pop();
        let latest = self.latest_failure(&claim).await?;
        let pause = latest.as_ref().filter(|event| earlier.contains(event)).map(|_| AFTER_A_FAILURE.to_owned());
        let failure = latest.filter(|_| pause.is_none()).and_then(|event| event.message);
        let words = failure.as_deref().and_then(words_of_call).map(String::from);
        let is_final = failure.is_some_and(|message| FINAL_CODES.iter().any(|code| message.contains(code)));
        if is_final || restore.node.is_some() && !has_node {
            return Ok(Standing::Failed(words.unwrap_or_else(|| "its node has no room for it".into())));
        }
        Ok(match record {
            Some(record) => Standing::Going {
                progress: record.status.progress.as_deref().cloned().unwrap_or_default(),
                obstacle: record.obstacle().map(String::from),
            },
            None => Standing::Going {
                progress: Progress::default(),
                obstacle: self.snapshot_error(restore).await?.or(words).or(pause),
            },
        })
    }

    async fn latest_failure(&self, claim: &Claim) -> Result<Option<Event>> {
        let api = Api::<Event>::namespaced(self.client.clone(), &claim.reference.namespace);
        let wanted = ListParams::default()
            .fields(&format!("involvedObject.uid={},reason=ProvisioningFailed", claim.reference.uid));
        let events = call("list the events of claim", &claim.reference, api.list(&wanted)).await?.items;
        // Any other failure is the provisioner's own wait for the VolumeSnapshot to be ready.
        let is_cisterns = |event: &Event| event.message.as_deref().and_then(words_of_call).is_some();
        Ok(events.into_iter().filter(is_cisterns).max_by_key(|event| event.last_timestamp.clone()))
    }

    async fn snapshot_error(&self, restore: &Restore) -> Result<Option<String>> {
        let snapshot = objects::source_of(self.client, restore).0.get().await?;
        Ok(snapshot.and_then(|snapshot| snapshot.data["status"]["error"]["message"].as_str().map(String::from)))
    }
}

/// The claim stays, since a StatefulSet would put an empty one in its place.
fn describe_failure(restore: &Restore, why: &str) -> String {
    let (ClaimName { namespace, name }, source) = (&restore.claim, restore.source_name());
    format!(
        "claim {namespace}/{name} cannot be restored: {why}\n  Mend that and run this again, or give up with: \
         kubectl -n {namespace} delete pvc/{name} volumesnapshot/{source} volumesnapshotcontent/{source}"
    )
}
