//! The pod that fills a shared volume. The pod keeps its own schedule, and has only the credentials of its source.

use std::sync::Arc;

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::StatefulSet,
        core::v1::{Container, PersistentVolume, PodSecurityContext, PodSpec, Secret, SecretVolumeSource, Volume},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::Value;

use super::{
    credentials,
    sync_reports::{SOURCE_VERSION, SyncReports},
};
use crate::{
    controller::{
        error::Result,
        shares::{
            binding::{Destination, StaticBinding},
            cluster::{self, Cluster, Component},
            config::ShareConfig,
            job::Job,
            workload::{self, Workload, claim_volume, mount},
        },
    },
    kube::{crds::shared_volume_status::Status, lease::Leadership, shared_volume::SharedVolume},
    model::{error::ModelError, share_key::ShareKey, size::Bytes, source::Source},
    work::{queue::Queue, tasks::Tasks},
};

/// `nobody`, since ssh needs a user that the image knows.
const USER: i64 = 65534;

pub struct Syncs {
    cluster: Cluster,
    config: Arc<ShareConfig>,
    reports: Arc<SyncReports>,
}

impl Syncs {
    pub fn new(cluster: Cluster, config: Arc<ShareConfig>) -> Self {
        Self { cluster, config, reports: Arc::default() }
    }

    /// Starts to collect the pods' reports, if syncing is on.
    pub fn follow(&self, tasks: &Tasks, queue: &Queue<Job>, lease: Leadership) {
        if self.config.sync {
            self.reports.clone().follow(tasks, &self.cluster, queue.clone(), lease);
        }
    }

    /// Runs or removes the volume's sync, and copies its last report into `status`.
    /// `volumes` are the share's PersistentVolumes.
    pub async fn reconcile(
        &self,
        volume: &SharedVolume,
        volumes: &[PersistentVolume],
        to: &Destination,
        status: &mut Status,
    ) -> Result<()> {
        let (key, name) = (&volume.key, sync_name(&volume.key));
        let Some(source) = &volume.spec.source else {
            status.note_no_source();
            return self.remove(key).await;
        };
        if !self.config.sync {
            self.remove(key).await?;
            return Err(ModelError::invalid("source", "syncing is off; set sync.enabled in the chart").into());
        }
        let source = credentials::resolve(&self.cluster.client, source.clone(), volume.namespace()).await?.to_json();
        Source::parse(&source)?;
        // A restore can give the server another address, and a PersistentVolume's attributes cannot change.
        let existing = volumes.iter().find(|found| found.name_any() == name);
        if existing.is_some_and(|found| server_of(found) != to.attributes.get("server")) {
            self.remove(key).await?;
        }
        let bound = StaticBinding::own(&self.cluster, &name).ensure(Component::Sync.metadata(key), to).await?;
        let secret = self.cluster.own(&name).apply(source_secret(key, &bound, source)).await?;
        let version = secret.metadata.resource_version.unwrap_or_default();
        self.cluster.own::<StatefulSet>(name).apply_json(manifest(&self.config, volume, to.size, &version)).await?;
        if let Some(report) = self.reports.latest(key, &version) {
            status.note_report(&report);
        }
        Ok(())
    }

    pub async fn remove(&self, key: &ShareKey) -> Result<()> {
        let name = sync_name(key);
        cluster::remove(&self.cluster.own::<StatefulSet>(&name)).await?;
        StaticBinding::own(&self.cluster, &name).remove().await
    }
}

/// The name of the sync's StatefulSet, Secret, claim and PersistentVolume.
fn sync_name(key: &ShareKey) -> String {
    format!("{key}-sync")
}

fn server_of(volume: &PersistentVolume) -> Option<&String> {
    volume.spec.as_ref()?.csi.as_ref()?.volume_attributes.as_ref()?.get("server")
}

/// Returns the Secret that holds the source. The sync's PersistentVolume owns the Secret, which is therefore
/// collected even once the controller has no right to Secrets.
fn source_secret(key: &ShareKey, owner: &PersistentVolume, source: String) -> Secret {
    let owner = OwnerReference {
        api_version: "v1".into(),
        kind: "PersistentVolume".into(),
        name: owner.name_any(),
        uid: owner.uid().unwrap_or_default(),
        ..OwnerReference::default()
    };
    Secret {
        metadata: ObjectMeta { owner_references: Some(vec![owner]), ..Component::Sync.metadata(key) },
        data: Some([("source".into(), ByteString(source.into()))].into()),
        ..Secret::default()
    }
}

fn manifest(config: &ShareConfig, volume: &SharedVolume, size: Bytes, source_version: &str) -> Value {
    let (name, (interval, timeout)) = (sync_name(&volume.key), volume.spec.schedule());
    let mut command =
        Vec::from(["cistern", "follow", "--source", "/etc/cistern/source", "--target", "/volume"].map(String::from));
    command.extend(["--interval".into(), format!("{}s", interval.as_secs())]);
    command.extend(["--timeout".into(), format!("{}s", timeout.as_secs().max(1))]);
    command.extend(["--max-size".into(), size.0.to_string()]);
    let container = Container {
        name: "sync".into(),
        image: Some(config.image.clone()),
        command: Some(command),
        volume_mounts: Some(vec![mount("volume", "/volume"), mount("source", "/etc/cistern")]),
        ..Container::default()
    };
    let secret = SecretVolumeSource { secret_name: Some(name.clone()), ..SecretVolumeSource::default() };
    let pod = PodSpec {
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(USER),
            run_as_group: Some(USER),
            ..PodSecurityContext::default()
        }),
        volumes: Some(vec![
            claim_volume("volume", name),
            Volume { secret: Some(secret), ..workload::volume("source") },
        ]),
        ..PodSpec::default()
    };
    let workload = Workload {
        component: Component::Sync,
        annotations: Some([(SOURCE_VERSION.into(), source_version.into())].into()),
        pod,
        container,
        resources: &config.pods.sync_resources,
        priority_class: None,
    };
    workload.into_manifest(&volume.key, &config.pods)
}
