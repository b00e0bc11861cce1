//! Finds the backup targets of an installation, and their Secrets, where the chart puts them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    admin::error::{AdminError, Result},
    backup::target::Targets,
    kube::{api::call, object::Object},
    model::config::parse::config_of,
};

const CONFIG_MAP: &str = "cistern-node";
const CONFIG_KEY: &str = "config.yaml";

/// Takes a target's Secret to be named as the last part of its `secretDir`.
pub async fn installed_targets(client: &Client) -> Result<Arc<Targets>> {
    let namespace = installation_namespace(client).await?;
    let config = Object::<ConfigMap>::namespaced(client, &namespace, CONFIG_MAP).get().await?;
    let text = config.and_then(|config| config.data?.remove(CONFIG_KEY)).unwrap_or_default();
    let mut targets = Vec::new();
    for target in config_of("", &text)?.backup_targets {
        let name = target.secret_dir.file_name().unwrap_or_default().to_string_lossy();
        let secret = Object::<Secret>::namespaced(client, &namespace, name).get().await?;
        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        targets.push((target, Some(data.into_iter().map(|(key, value)| (key, value.0)).collect())));
    }
    Ok(Targets::for_command(targets))
}

/// Any tenant can make a ConfigMap of that name, so two are refused, and neither is believed.
async fn installation_namespace(client: &Client) -> Result<String> {
    let wanted =
        ListParams::default().fields(&format!("metadata.name={CONFIG_MAP}")).labels("app.kubernetes.io/name=cistern");
    let found =
        call("list", "Cistern's ConfigMaps", Api::<ConfigMap>::all(client.clone()).list_metadata(&wanted)).await?;
    let namespaces: Vec<String> = found.iter().filter_map(ResourceExt::namespace).collect();
    match namespaces.as_slice() {
        [only] => Ok(only.clone()),
        [] => Err(AdminError::Refused(
            "Cistern's chart is not installed here; name the backup targets with --config".into(),
        )),
        _ => Err(AdminError::Refused(format!(
            "the namespaces {} each have a ConfigMap {CONFIG_MAP}; name the backup targets with --config",
            namespaces.join(" and ")
        ))),
    }
}
