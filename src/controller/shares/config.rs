//! What the administrator decides about shares. The chart writes this file.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    error::{ModelError, Result},
    export_policy::Network,
    mount_options::MountOptions,
    nfs::{Export, Server, Share},
    share,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ShareConfig {
    /// Cistern's own image, for servers and syncs.
    pub image: String,
    /// Other images that a shared volume may name for its server.
    #[serde(default)]
    server_images: Vec<String>,
    #[serde(default)]
    external_servers: Vec<ExternalServer>,
    /// The networks that are admitted besides the nodes' own addresses.
    #[serde(default)]
    pub client_networks: Vec<Network>,
    /// Whether the controller may watch pods and make claims for them.
    #[serde(default)]
    pub consumers: bool,
    /// Whether the controller may read Secrets and run syncs.
    #[serde(default)]
    pub sync: bool,
    /// The nodes' `--snapshot-dir`.
    #[serde(default = "default_snapshot_dir")]
    pub snapshot_dir: String,
    #[serde(default)]
    pub pods: PodSettings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ExternalServer {
    server: Server,
    path: Share,
    #[serde(default)]
    mount_options: Vec<String>,
}

/// Parts of the servers' and syncs' pods. The values are passed on as they are, and the API server checks them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PodSettings {
    pub image_pull_policy: Value,
    pub image_pull_secrets: Value,
    pub tolerations: Value,
    pub server_priority_class_name: Value,
    pub server_resources: Value,
    pub sync_resources: Value,
}

fn default_snapshot_dir() -> String {
    share::SNAPSHOT_DIR.into()
}

impl ShareConfig {
    pub fn parse(text: &str) -> Result<Self> {
        let config: Self =
            serde_saphyr::from_str(text).map_err(|problem| ModelError::invalid("share config", problem))?;
        config.external_servers.iter().try_for_each(|allowed| MountOptions::parse(&allowed.mount_options).map(drop))?;
        Ok(config)
    }

    /// Returns the image for a shared volume's server. Fails if the `wanted` one is not listed.
    pub fn server_image<'a>(&'a self, wanted: Option<&'a str>) -> Result<&'a str> {
        match wanted {
            Some(image) if image != self.image && !self.server_images.iter().any(|allowed| allowed == image) => {
                let problem = format!("{image:?} is not in the chart's sharedVolumes.serverImages; leave it out");
                Err(ModelError::invalid("nfsServer.image", problem))
            }
            wanted => Ok(wanted.unwrap_or(&self.image)),
        }
    }

    /// Returns the listed export. The path must be listed itself, since one below a listed path
    /// could lie inside another tenant's volume.
    pub fn external(&self, server: &str, path: &str) -> Result<Export> {
        let (server, share) = (Server::parse(server)?, Share::parse(path)?);
        let allowed =
            self.external_servers.iter().find(|allowed| (&allowed.server, &allowed.path) == (&server, &share));
        let problem = || format!("{server}:{share} is not in the chart's sharedVolumes.externalServers");
        let mount_options = &allowed.ok_or_else(|| ModelError::invalid("nfsServer", problem()))?.mount_options;
        Ok(Export { server, share, mount_options: MountOptions::parse(mount_options)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_images_and_exports_are_allowed() {
        let text =
            "{image: own, serverImages: [other], externalServers: [{server: nas, path: /a/, mountOptions: [vers=3]}]}";
        let config = ShareConfig::parse(text).unwrap();
        assert_eq!(config.server_image(None).unwrap(), "own");
        assert_eq!(config.server_image(Some("other")).unwrap(), "other");
        assert!(config.server_image(Some("other:2")).is_err());
        assert_eq!(config.external("nas", "/a").unwrap().mount_options.joined(), "vers=3");
        for (server, path) in [("nas2", "/a"), ("nas", "/"), ("nas", "/a/b"), ("nas", "/ab"), ("nas", "/a/../b")] {
            assert!(config.external(server, path).is_err(), "{server}:{path}");
        }
    }
}
