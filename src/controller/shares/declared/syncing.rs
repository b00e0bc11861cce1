//! The pod that fills a shared volume. It keeps its own time, and has only the credentials of its source.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Secret};
use serde_json::{Value, json};

use super::{definition::FROM_SECRET, status::Status, volume::SharedVolume};
use crate::{
    controller::{
        error::Result,
        shares::{
            Shares,
            key::Key,
            object::{Object, resource_of, text},
            portal::{Destination, Portal},
            workload::{SYNC, labels, stateful_set},
        },
    },
    model::{error::ModelError, names::is_plain_name, source::Source},
};

/// On the pod: the version of the Secret that holds its source. A new source is then synced at once.
pub const SOURCE_VERSION: &str = "cistern.dev/source-version";
/// `nobody`, since ssh needs a user that the image knows.
const USER: u32 = 65534;

fn sync_name(key: &Key) -> String {
    format!("{key}-sync")
}

impl Shares {
    pub(super) async fn keep_syncing(
        &self,
        volume: &SharedVolume,
        volumes: &[Value],
        to: &Destination,
        status: &mut Status,
    ) -> Result<()> {
        let key = &volume.key;
        let Some(source) = &volume.spec.source else {
            status.note_no_source();
            return self.remove_sync(key).await;
        };
        if !self.config.sync {
            self.remove_sync(key).await?;
            return Err(ModelError::invalid("source", "syncing is off; set sync.enabled in the chart").into());
        }
        let source = self.with_credentials(source.clone(), volume.namespace.as_deref()).await?.to_string();
        Source::parse(&source)?;
        // A restore can give the server another address, and a PersistentVolume's attributes cannot change.
        let existing = volumes.iter().find(|found| found["metadata"]["name"] == sync_name(key));
        if existing.is_some_and(|found| {
            found["spec"]["csi"]["volumeAttributes"]["server"] != json!(to.attributes.get("server"))
        }) {
            self.remove_sync(key).await?;
        }
        let portal = self.sync_portal(key).open(key, SYNC, to).await?;
        // So that it goes with the rest, even once the controller has no right to Secrets.
        let owner = json!({"apiVersion": "v1", "kind": "PersistentVolume", "name": sync_name(key), "uid": portal["metadata"]["uid"]});
        let metadata = json!({"labels": labels(key, SYNC), "ownerReferences": [owner]});
        let secret = json!({"metadata": metadata, "data": {"source": BASE64_STANDARD.encode(source)}});
        let secret = self.own::<Secret>(sync_name(key)).apply(secret).await?;
        let version = text(&secret["metadata"]["resourceVersion"]);
        let manifest = stateful_set(&self.config, key, SYNC, self.sync_pod(volume, to, version));
        self.own::<StatefulSet>(sync_name(key)).apply(manifest).await?;
        if let Some(report) = self.seen.report(key, version) {
            status.note_report(&report);
        }
        Ok(())
    }

    pub(super) async fn remove_sync(&self, key: &Key) -> Result<()> {
        self.own::<StatefulSet>(sync_name(key)).remove().await?;
        self.sync_portal(key).close().await
    }

    fn sync_portal(&self, key: &Key) -> Portal {
        self.portal(&sync_name(key), &self.namespace, &sync_name(key))
    }

    /// Puts its value in the place of each field that names a Secret. A namespaced volume has only its own namespace's.
    async fn with_credentials(&self, mut source: Value, own_namespace: Option<&str>) -> Result<Value> {
        for fields in source.as_object_mut().into_iter().flatten().filter_map(|(_, block)| block.as_object_mut()) {
            for (field, selector) in std::mem::take(fields) {
                match field.strip_suffix(FROM_SECRET) {
                    Some(inline) => {
                        fields.insert(inline.into(), self.credential(&field, &selector, own_namespace).await?.into())
                    }
                    None => fields.insert(field, selector),
                };
            }
        }
        Ok(source)
    }

    async fn credential(&self, field: &str, selector: &Value, own_namespace: Option<&str>) -> Result<String> {
        let (name, key) = (text(&selector["name"]), text(&selector["key"]));
        let namespace = own_namespace.unwrap_or(text(&selector["namespace"]));
        if !is_plain_name(namespace, 63) || !is_plain_name(name, 253) {
            return Err(ModelError::invalid(field, "it does not name a Secret").into());
        }
        let object = Object::new(&self.client, resource_of::<Secret>(), Some(namespace), name);
        let secret =
            object.get().await?.ok_or_else(|| ModelError::invalid(field, format!("{object} does not exist")))?;
        let value =
            secret["data"][key].as_str().and_then(|value| String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok());
        let value =
            value.ok_or_else(|| ModelError::invalid(field, format!("{object} has no text under the key {key:?}")))?;
        // A Secret that was made from a file usually ends in a newline, which only a private key needs.
        Ok(if field.starts_with("privateKey") { value } else { value.trim_end_matches(['\r', '\n']).into() })
    }

    fn sync_pod(&self, volume: &SharedVolume, to: &Destination, source_version: &str) -> Value {
        let (name, (interval, timeout)) = (sync_name(&volume.key), volume.spec.schedule());
        let container = json!({
            "name": "sync",
            "image": self.config.image,
            "command": [
                "cistern", "follow", "--source", "/etc/cistern/source", "--target", "/volume",
                "--interval", format!("{}s", interval.as_secs()),
                "--timeout", format!("{}s", timeout.as_secs().max(1)),
                "--max-size", to.size.0.to_string(),
            ],
            "resources": self.config.pods.sync_resources,
            "volumeMounts": [{"name": "volume", "mountPath": "/volume"}, {"name": "source", "mountPath": "/etc/cistern"}],
        });
        json!({
            "metadata": {"annotations": {SOURCE_VERSION: source_version}},
            "spec": {
                "containers": [container],
                "securityContext": {"runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER},
                "volumes": [
                    {"name": "volume", "persistentVolumeClaim": {"claimName": name}},
                    {"name": "source", "secret": {"secretName": name}},
                ],
            },
        })
    }
}
