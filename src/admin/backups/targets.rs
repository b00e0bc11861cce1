//! Finds the backup targets of an installation, and their Secrets, where the chart puts them.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    rbac::v1::ClusterRoleBinding,
};
use kube::Client;

use crate::{
    admin::error::{AdminError, Result},
    backup::target::Targets,
    kube::object::Object,
    model::config::parse::config_of,
};

const BINDING: &str = "cistern-controller";
const CONFIG_MAP: &str = "cistern-node";
const CONFIG_KEY: &str = "config.yaml";

/// Takes a target's Secret to be named as the last part of its `secretDir`.
pub async fn installed_targets(client: &Client) -> Result<Arc<Targets>> {
    let absent =
        || AdminError::Refused("Cistern's chart is not installed here; name the backup targets with --config".into());
    let namespace = installation_namespace(client).await?.ok_or_else(absent)?;
    let config = Object::<ConfigMap>::namespaced(client, &namespace, CONFIG_MAP).get().await?;
    let text = config.and_then(|config| config.data?.remove(CONFIG_KEY)).ok_or_else(absent)?;
    let mut targets = Vec::new();
    for target in config_of("", &text)?.backup_targets {
        let name = target.secret_dir.file_name().unwrap_or_default().to_string_lossy();
        let secret = Object::<Secret>::namespaced(client, &namespace, name).get().await?;
        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        targets.push((target, data.into_iter().map(|(key, value)| (key, value.0)).collect()));
    }
    Ok(Targets::for_command(targets))
}

/// Goes by the controller's rights, which no tenant can forge, as one could a ConfigMap.
async fn installation_namespace(client: &Client) -> Result<Option<String>> {
    let binding = Object::<ClusterRoleBinding>::global(client, BINDING).get().await?;
    Ok(binding.and_then(|binding| binding.subjects?.into_iter().find_map(|subject| subject.namespace)))
}
