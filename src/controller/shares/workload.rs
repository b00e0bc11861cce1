//! What the pods of a share have in common. Each is a StatefulSet of one, which never starts a pod before the last
//! has ended. Any change in a template restarts its pod.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{StatefulSet, StatefulSetSpec},
        core::v1::{
            Container, PersistentVolumeClaimVolumeSource, PodSpec, PodTemplateSpec, SeccompProfile, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{cluster::Component, config::PodSettings};
use crate::model::share_key::ShareKey;

/// The parts in which a server's pod and a sync's pod differ.
pub struct Workload<'a> {
    pub component: Component,
    pub annotations: Option<BTreeMap<String, String>>,
    /// The spec, without its one container.
    pub pod: PodSpec,
    pub container: Container,
    pub resources: &'a Value,
    pub priority_class: Option<&'a Value>,
}

impl Workload<'_> {
    /// Returns the StatefulSet's manifest. It is JSON so that `settings` reach the API server as they were written.
    pub fn into_manifest(self, key: &ShareKey, settings: &PodSettings) -> Value {
        let Self { component, annotations, mut pod, mut container, resources, priority_class } = self;
        container.termination_message_policy = Some("FallbackToLogsOnError".into());
        let security = container.security_context.get_or_insert_default();
        security.allow_privilege_escalation = Some(false);
        security.read_only_root_filesystem = Some(true);
        security.capabilities.get_or_insert_default().drop = Some(vec!["ALL".into()]);

        pod.containers = vec![container];
        // The accounts have no rights. OpenShift needs them to grant its security context constraints to.
        pod.service_account_name = Some(format!("cistern-{}", component.name()));
        pod.automount_service_account_token = Some(false);
        pod.enable_service_links = Some(false);
        pod.termination_grace_period_seconds = Some(10);
        pod.node_selector.get_or_insert_default().insert("kubernetes.io/os".into(), "linux".into());
        pod.security_context.get_or_insert_default().seccomp_profile = Some(seccomp_profile("RuntimeDefault"));
        let has_tolerations = pod.tolerations.is_some();

        let (metadata, labels) = (component.metadata(key), Some(component.labels(key)));
        let spec = StatefulSetSpec {
            replicas: Some(1),
            // With the default policy, a pod that never became ready would never be replaced.
            pod_management_policy: Some("Parallel".into()),
            selector: LabelSelector { match_labels: labels.clone(), match_expressions: None },
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { annotations, labels, ..ObjectMeta::default() }),
                spec: Some(pod),
            },
            ..StatefulSetSpec::default()
        };
        let mut manifest = json!(StatefulSet { metadata, spec: Some(spec), status: None });

        let pod = &mut manifest["spec"]["template"]["spec"];
        pod["imagePullSecrets"] = settings.image_pull_secrets.clone();
        pod["priorityClassName"] = json!(priority_class);
        if !has_tolerations {
            pod["tolerations"] = settings.tolerations.clone();
        }
        pod["containers"][0]["imagePullPolicy"] = settings.image_pull_policy.clone();
        pod["containers"][0]["resources"] = resources.clone();
        manifest
    }
}

pub fn seccomp_profile(kind: &str) -> SeccompProfile {
    SeccompProfile { type_: kind.into(), localhost_profile: None }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}

/// Returns a pod's volume whose source is still to be set.
pub fn volume(name: &str) -> Volume {
    Volume { name: name.into(), ..Volume::default() }
}

pub fn claim_volume(name: &str, claim_name: String) -> Volume {
    let claim = PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
    Volume { persistent_volume_claim: Some(claim), ..volume(name) }
}
