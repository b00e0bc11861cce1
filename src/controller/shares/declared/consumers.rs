//! The claim that a namespace has for as long as any of its pods asks for the volume.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::volume::SharedVolume;
use crate::{
    controller::{
        error::{ControllerError, Result},
        shares::{
            Shares,
            key::Key,
            object::text,
            portal::{Destination, Portal},
            workload::COMPONENT_LABEL,
        },
    },
    kube::pods,
    model::{
        error::ModelError,
        grant::{WITHDRAWN_AT, consumer_namespace},
        id::digest,
        mount_options::MountOptions,
    },
    work::clock,
};

/// The webhook puts it on the pods that it changes, so that the controller need watch no others.
pub const CONSUMER_LABEL: &str = "cistern.dev/shared-volumes";
const CONSUMER: &str = "share-consumer";
/// Readers see a new tree within this many seconds, and not only after a minute.
const PROMPT: [&str; 2] = ["acdirmin=5", "acdirmax=10"];
const MOST_NAMED_PODS: usize = 10;

/// In Cistern's own namespace too, it differs from that of the claim which holds the data.
pub fn claim_name(key: &Key) -> String {
    format!("cistern-{key}")
}

pub fn key_of_claim(name: &str) -> Option<Key> {
    Key::parse(name.strip_prefix("cistern-")?).filter(|key| matches!(key, Key::Declared(_)))
}

/// A namespace's claim, as its PersistentVolume shows it.
struct Consumer<'a> {
    volume: &'a Value,
    namespace: &'a str,
    claim: &'a str,
}

impl Shares {
    /// With no `destination` the data is not there yet, and pods wait for their claim.
    /// Trouble in one namespace does not hold up the others.
    pub(super) async fn keep_consumers(
        &self,
        volume: &SharedVolume,
        volumes: &[Value],
        destination: Option<Destination>,
    ) -> Result<()> {
        if !self.config.consumers {
            return Ok(());
        }
        let (key, mut outcome) = (&volume.key, Ok(()));
        let mut wanted = self.seen.namespaces_of_pods(&volume.uid)?;
        wanted.retain(|namespace| volume.admits(namespace));
        if let Some(mut destination) = destination {
            if volume.spec.is_read_only() {
                // It is the PersistentVolume that says so, and no tenant can change that.
                destination.options =
                    PROMPT.into_iter().fold(destination.options.read_only_if(true), MountOptions::with_default);
            }
            for namespace in &wanted {
                outcome =
                    outcome.and(self.portal_for(volume, namespace).open(key, CONSUMER, &destination).await.map(drop));
            }
        }
        for consumer in consumers_among(volumes) {
            // Pods that were running when the volume was restored keep the claim of its earlier UID.
            let users = key_of_claim(consumer.claim).map(|key| self.seen.namespaces_of_pods(&key)).transpose()?;
            if !volume.admits(consumer.namespace) || !users.is_some_and(|users| users.contains(consumer.namespace)) {
                match self.portal_of(&consumer).close().await {
                    // Its going wakes this again.
                    Err(ControllerError::Model(ModelError::Waiting(_))) => {}
                    closed => outcome = outcome.and(closed),
                }
            }
        }
        outcome
    }

    /// Ends the pods of the namespaces that are no longer allowed.
    pub(super) async fn withdraw_access(&self, volume: &SharedVolume) -> Result<()> {
        if volume.namespace.is_some() {
            return Ok(());
        }
        let (volumes, mut outcome) = (self.volumes_of(&volume.key).await?, Ok(()));
        for consumer in consumers_among(&volumes) {
            outcome = outcome.and(if !volume.admits(consumer.namespace) {
                self.expel(&consumer).await
            } else if volume.is_terminating {
                Ok(())
            } else {
                self.note_withdrawal(&consumer, false).await
            });
        }
        outcome
    }

    /// The note on the PersistentVolume has the nodes kill whatever outlasts its deletion.
    async fn expel(&self, consumer: &Consumer<'_>) -> Result<()> {
        let mut outcome = self.note_withdrawal(consumer, true).await;
        // With its claim going, a pod that replaces a deleted one gets no mount.
        if self.config.consumers {
            outcome = outcome.and(match self.portal_of(consumer).close().await {
                Err(ControllerError::Model(ModelError::Waiting(_))) => Ok(()),
                closed => closed,
            });
        }
        for pod in pods::with_claim(&self.client, consumer.namespace, consumer.claim).await? {
            outcome = outcome.and(pods::expel(&self.client, &pod).await.map_err(ControllerError::from));
        }
        outcome
    }

    async fn note_withdrawal(&self, consumer: &Consumer<'_>, is_withdrawn: bool) -> Result<()> {
        if consumer.volume["metadata"]["annotations"][WITHDRAWN_AT].is_null() == is_withdrawn {
            let time = is_withdrawn.then(|| clock::now().to_string());
            let patch = json!({"metadata": {"annotations": {WITHDRAWN_AT: time}}});
            self.portal_of(consumer).volume.patch(consumer.volume, patch).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_consumers(&self, volumes: &[Value], by_force: bool) -> Result<()> {
        let (mut holders, mut outcome) = (Vec::new(), Ok(()));
        for consumer @ Consumer { namespace, claim, .. } in consumers_among(volumes) {
            let portal = self.portal_of(&consumer);
            if !self.config.consumers {
                if portal.claim.get().await?.is_some() {
                    return Err(ModelError::Waiting(format!(
                        "{} to be deleted by hand, since the webhook is off",
                        portal.claim
                    ))
                    .into());
                }
                portal.close().await?;
                continue;
            }
            if by_force {
                outcome = outcome.and(self.expel(&consumer).await);
            }
            // A pod can name the claim without the annotation, so all are looked at.
            let pods = pods::with_claim(&self.client, namespace, claim).await?;
            let closed = if by_force || pods.is_empty() { Some(portal.close().await) } else { None };
            if !matches!(closed, Some(Ok(()))) {
                holders.extend(pods.iter().map(|pod| format!("{namespace}/{}", pod.name_any())));
            }
            outcome = outcome.and(closed.unwrap_or(Ok(())));
        }
        if holders.is_empty() {
            return outcome;
        }
        let more = holders.len().saturating_sub(MOST_NAMED_PODS);
        holders.truncate(MOST_NAMED_PODS);
        holders.extend((more > 0).then(|| format!("{more} more")));
        Err(ModelError::Waiting(format!("these pods to be deleted: {}", holders.join(", "))).into())
    }

    /// The PersistentVolume's name starts with that of the server. After a restore it must differ from the one that
    /// the earlier UID had in that namespace.
    fn portal_for(&self, SharedVolume { uid, key, .. }: &SharedVolume, namespace: &str) -> Portal {
        let restored = if uid == key { String::new() } else { format!(".{:.12}", digest(&[&uid.name()])) };
        self.portal(&format!("{key}{restored}.in.{namespace}"), namespace, &claim_name(uid))
    }

    fn portal_of(&self, Consumer { volume, namespace, claim }: &Consumer) -> Portal {
        self.portal(text(&volume["metadata"]["name"]), namespace, claim)
    }
}

fn consumers_among(volumes: &[Value]) -> Vec<Consumer<'_>> {
    let labelled = volumes.iter().filter(|volume| volume["metadata"]["labels"][COMPONENT_LABEL] == CONSUMER);
    labelled
        .filter_map(|volume| {
            // By the name, which cannot change.
            let namespace = consumer_namespace(text(&volume["metadata"]["name"]))?;
            Some(Consumer { volume, namespace, claim: volume["spec"]["claimRef"]["name"].as_str()? })
        })
        .collect()
}
