//! The claim that a namespace has for as long as any of its pods asks for the volume.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::Value;

use super::SharedVolume;
use crate::{
    cluster::pods,
    model::{
        error::{Error, Result},
        mount_options::MountOptions,
    },
    share::{
        Shares,
        key::Key,
        object::text,
        portal::{Destination, Portal},
        workload::COMPONENT_LABEL,
    },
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
        let mut wanted = self.seen.namespaces_of_pods(key)?;
        wanted.retain(|namespace| volume.admits(namespace));
        if let Some(mut destination) = destination {
            if volume.spec.is_read_only() {
                // It is the PersistentVolume that says so, and no tenant can change that.
                destination.options =
                    PROMPT.into_iter().fold(destination.options.read_only_if(true), MountOptions::with_default);
            }
            for namespace in &wanted {
                outcome = outcome.and(self.consumer(key, namespace).open(key, CONSUMER, &destination).await.map(drop));
            }
        }
        for namespace in namespaces_with_claims(volumes).difference(&wanted) {
            match self.consumer(key, namespace).close().await {
                // Its going wakes this again.
                Err(Error::Waiting(_)) => {}
                closed => outcome = outcome.and(closed),
            }
        }
        outcome
    }

    pub(super) async fn remove_consumers(&self, key: &Key, volumes: &[Value], evict: bool) -> Result<()> {
        let (mut holders, mut outcome) = (Vec::new(), Ok(()));
        for namespace in namespaces_with_claims(volumes) {
            if !self.config.consumers {
                let portal = self.consumer(key, &namespace);
                if portal.claim.get().await?.is_some() {
                    return Err(Error::Waiting(format!(
                        "{} to be deleted by hand, since the webhook is off",
                        portal.claim
                    )));
                }
                portal.close().await?;
                continue;
            }
            let pods = self.holders(key, &namespace, evict).await?;
            // With its claim going, a pod that replaces an evicted one is not scheduled, and holds nothing up.
            let closed =
                if evict || pods.is_empty() { Some(self.consumer(key, &namespace).close().await) } else { None };
            if !matches!(closed, Some(Ok(()))) {
                holders.extend(pods);
            }
            outcome = outcome.and(closed.unwrap_or(Ok(())));
        }
        if holders.is_empty() {
            return outcome;
        }
        let more = holders.len().saturating_sub(MOST_NAMED_PODS);
        holders.truncate(MOST_NAMED_PODS);
        holders.extend((more > 0).then(|| format!("{more} more")));
        Err(Error::Waiting(format!("these pods to be deleted: {}", holders.join(", "))))
    }

    /// Names the pods that have the claim. A pod can name it without the annotation, so all are looked at.
    async fn holders(&self, key: &Key, namespace: &str, evict: bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for pod in pods::with_claim(&self.client, namespace, &claim_name(key)).await? {
            let refusal = if evict { pods::evict(&self.client, &pod).await.err() } else { None };
            names.push(format!(
                "{namespace}/{}{}",
                pod.name_any(),
                refusal.map(|why| format!(" ({why})")).unwrap_or_default()
            ));
        }
        Ok(names)
    }

    fn consumer(&self, key: &Key, namespace: &str) -> Portal {
        self.portal(&format!("{key}.in.{namespace}"), namespace, &claim_name(key))
    }
}

fn namespaces_with_claims(volumes: &[Value]) -> BTreeSet<String> {
    let consumers = volumes.iter().filter(|volume| volume["metadata"]["labels"][COMPONENT_LABEL] == CONSUMER);
    // By the name, which cannot change.
    consumers.filter_map(|volume| Some(text(&volume["metadata"]["name"]).split_once(".in.")?.1.into())).collect()
}
