//! The claim that a namespace has for as long as any of its pods asks for a shared volume.
//!
//! A failure in one namespace does not delay the others. Throughout, `volumes` are the share's PersistentVolumes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::json;

use super::{consumer_pods::ConsumerPods, index::VolumeIndex};
use crate::{
    controller::{
        error::{ControllerError, Result},
        shares::{
            binding::{Destination, StaticBinding, claim_ref},
            cluster::{Cluster, Component},
            job::Job,
        },
    },
    kube::{object::annotation, pods, shared_volume::SharedVolume},
    model::{
        error::ModelError,
        grant::{WITHDRAWN_AT, consumer_namespace},
        id::digest,
        mount_options::MountOptions,
        share_key::ShareKey,
    },
    work::{
        clock,
        queue::{Queue, Requeue},
        tasks::Tasks,
    },
};

/// Mount options with which readers see a newly synced tree within seconds, and not only after a minute.
const SHORT_DIRECTORY_CACHE: [&str; 2] = ["acdirmin=5", "acdirmax=10"];
const MAX_NAMED_PODS: usize = 10;

pub struct Consumers {
    cluster: Cluster,
    /// Whether the controller may watch pods and make claims for them.
    is_enabled: bool,
    pods: Arc<ConsumerPods>,
}

/// A namespace's claim, as its PersistentVolume shows it.
struct Consumer<'a> {
    volume: &'a PersistentVolume,
    namespace: &'a str,
    claim: &'a str,
}

impl Consumers {
    pub fn new(cluster: Cluster, is_enabled: bool) -> Self {
        Self { cluster, is_enabled, pods: Arc::default() }
    }

    /// Starts to watch the pods, if the controller may.
    pub fn follow(&self, tasks: &Tasks, index: &Arc<VolumeIndex>, queue: &Queue<Job>) {
        if self.is_enabled {
            self.pods.clone().follow(tasks, self.cluster.client.clone(), index.clone(), queue.clone());
        }
    }

    /// Makes the claims that pods want, and removes those that no pod wants or may have.
    /// Without a `destination` the data is not there yet, so no claim is made and the pods wait.
    pub async fn reconcile(
        &self,
        volume: &SharedVolume,
        volumes: &[PersistentVolume],
        destination: Option<Destination>,
    ) -> Result<Requeue> {
        if !self.is_enabled {
            return Ok(Requeue::No);
        }
        if !self.pods.is_listed() {
            return Ok(Requeue::WithBackoff);
        }
        let mut outcome = Ok(());
        if let Some(mut destination) = destination {
            if volume.spec.is_read_only() {
                // The PersistentVolume carries `ro`, where no tenant can change it.
                let options = destination.options.read_only_if(true);
                destination.options = SHORT_DIRECTORY_CACHE.into_iter().fold(options, MountOptions::with_default);
            }
            for namespace in self.pods.namespaces_using(&volume.uid) {
                if volume.admits(&namespace) {
                    let (binding, metadata) =
                        (self.binding_for(volume, &namespace), Component::Consumer.metadata(&volume.key));
                    outcome = outcome.and(binding.ensure(metadata, &destination).await.map(drop));
                }
            }
        }
        for consumer in consumers_among(volumes) {
            // Pods that were running when the volume was restored keep the claim of its earlier UID.
            let is_used = ShareKey::of_consumer_claim(consumer.claim)
                .is_some_and(|uid| self.pods.namespaces_using(&uid).contains(consumer.namespace));
            if !volume.admits(consumer.namespace) || !is_used {
                outcome = outcome.and(self.start_removing(&consumer).await);
            }
        }
        outcome.map(Requeue::from)
    }

    /// Ends the pods of the namespaces that a ClusterSharedVolume no longer allows.
    pub async fn withdraw_access(&self, volume: &SharedVolume) -> Result<()> {
        if volume.namespace().is_some() {
            return Ok(());
        }
        let (volumes, mut outcome) = (self.cluster.volumes_of(&volume.key).await?, Ok(()));
        for consumer in consumers_among(&volumes) {
            if !volume.admits(consumer.namespace) {
                outcome = outcome.and(self.expel(&consumer).await);
            } else if !volume.is_terminating() {
                outcome = outcome.and(self.set_withdrawn(&consumer, false).await);
            }
        }
        outcome
    }

    /// Removes every claim. Fails with `ModelError::Waiting` while pods mount one, and `by_force` deletes those pods.
    pub async fn remove_all(&self, volumes: &[PersistentVolume], by_force: bool) -> Result<()> {
        let (mut users, mut outcome) = (Vec::new(), Ok(()));
        for consumer @ Consumer { namespace, claim, .. } in consumers_among(volumes) {
            let binding = self.binding_of(&consumer);
            if !self.is_enabled {
                if binding.claim.get().await?.is_some() {
                    let awaited = format!("{} to be deleted by hand, since the webhook is off", binding.claim);
                    return Err(ModelError::Waiting(awaited).into());
                }
                binding.remove().await?;
                continue;
            }
            if by_force {
                outcome = outcome.and(self.expel(&consumer).await);
            }
            // A pod can name the claim without the annotation, and the watch does not see such a pod.
            let pods = pods::with_claim(&self.cluster.client, namespace, claim).await?;
            let removed = if by_force || pods.is_empty() { Some(binding.remove().await) } else { None };
            if !matches!(removed, Some(Ok(()))) {
                users.extend(pods.iter().map(|pod| format!("{namespace}/{}", pod.name_any())));
            }
            outcome = outcome.and(removed.unwrap_or(Ok(())));
        }
        if users.is_empty() {
            return outcome;
        }
        let more = users.len().saturating_sub(MAX_NAMED_PODS);
        users.truncate(MAX_NAMED_PODS);
        users.extend((more > 0).then(|| format!("{more} more")));
        Err(ModelError::Waiting(format!("these pods to be deleted: {}", users.join(", "))).into())
    }

    /// Deletes a namespace's claim and its pods.
    async fn expel(&self, consumer: &Consumer<'_>) -> Result<()> {
        let mut outcome = self.set_withdrawn(consumer, true).await;
        // With the claim terminating, a pod that replaces a deleted one gets no mount.
        if self.is_enabled {
            outcome = outcome.and(self.start_removing(consumer).await);
        }
        for pod in pods::with_claim(&self.cluster.client, consumer.namespace, consumer.claim).await? {
            outcome = outcome.and(pods::expel(&self.cluster.client, &pod).await.map_err(ControllerError::from));
        }
        outcome
    }

    /// Sets or clears the PersistentVolume's annotation that has the nodes kill whatever outlasts its pod's deletion.
    async fn set_withdrawn(&self, consumer: &Consumer<'_>, is_withdrawn: bool) -> Result<()> {
        let metadata = &consumer.volume.metadata;
        if annotation(metadata, WITHDRAWN_AT).is_some() != is_withdrawn {
            let time = is_withdrawn.then(|| clock::now().to_string());
            let patch = json!({"metadata": {"annotations": {WITHDRAWN_AT: time}}});
            self.binding_of(consumer).volume.patch(metadata, patch).await?;
        }
        Ok(())
    }

    /// Deletes the consumer's binding without waiting. The watch queues the share again when an object has gone.
    async fn start_removing(&self, consumer: &Consumer<'_>) -> Result<()> {
        match self.binding_of(consumer).remove().await {
            Err(ControllerError::Model(ModelError::Waiting(_))) => Ok(()),
            removed => removed,
        }
    }

    /// Returns the binding that `namespace` should have. The PersistentVolume's name starts with that of the server,
    /// and after a restore differs from the name that the earlier UID had in that namespace.
    fn binding_for(&self, SharedVolume { uid, key, .. }: &SharedVolume, namespace: &str) -> StaticBinding {
        let restored = if uid == key { String::new() } else { format!(".{:.12}", digest(&[&uid.name()])) };
        let name = format!("{key}{restored}.in.{namespace}");
        StaticBinding::new(&self.cluster.client, &name, namespace, &uid.consumer_claim())
    }

    fn binding_of(&self, Consumer { volume, namespace, claim }: &Consumer) -> StaticBinding {
        StaticBinding::new(&self.cluster.client, &volume.name_any(), namespace, claim)
    }
}

fn consumers_among(volumes: &[PersistentVolume]) -> Vec<Consumer<'_>> {
    Component::Consumer
        .among(volumes)
        .filter_map(|volume| {
            // The namespace is taken from the name, which unlike the claimRef cannot change.
            let namespace = consumer_namespace(volume.metadata.name.as_deref()?)?;
            Some(Consumer { volume, namespace, claim: claim_ref(volume)?.name.as_deref()? })
        })
        .collect()
}
