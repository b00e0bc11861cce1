//! The SharedVolume and ClusterSharedVolume resources. The two share one spec, and `definitions` adds what differs.
//!
//! Doc comments on the types and fields of the spec become the schema's descriptions.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};
use kube::{
    CustomResource, CustomResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{shared_volume_source::SourceSpec, shared_volume_status::Status};
use crate::model::{
    error::{ModelError, Result},
    size::Bytes,
};

const DEFAULT_INTERVAL: Duration = Duration::from_mins(5);
const DURATION_PATTERN: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "AnySharedVolume", status = "Status", category = "cistern")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Server", "type": "string", "jsonPath": ".status.nfsServerAddress"}"#)]
#[kube(printcolumn = r#"{"name": "Claim", "type": "string", "jsonPath": ".status.persistentVolumeClaimName"}"#)]
#[kube(printcolumn = r#"{"name": "Volume", "type": "string", "jsonPath": ".status.persistentVolumeName"}"#)]
#[kube(printcolumn = r#"{"name": "Synced", "type": "date", "jsonPath": ".status.lastSyncTime"}"#)]
#[kube(printcolumn = r#"{"name": "Revision", "type": "string", "jsonPath": ".status.lastSyncRevision"}"#)]
#[kube(printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status.lastSyncError"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.storageClassName) || has(self.nfsServer)",
        "message": "give storageClassName, or nfsServer",
    },
    {
        "rule": "has(self.source) || !has(self.syncInterval) && !has(self.syncTimeout)",
        "message": "syncInterval and syncTimeout need a source",
    },
    {
        "rule": "!has(self.syncInterval) || !has(self.syncTimeout) || duration(self.syncTimeout) < duration(self.syncInterval)",
        "message": "syncTimeout must be below syncInterval",
    },
    {
        "rule": "has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",
        "message": "storageClassName cannot change",
    },
    {
        "rule": "has(self.nfsServer) == has(oldSelf.nfsServer) && (!has(self.nfsServer) || self.nfsServer == oldSelf.nfsServer)",
        "message": "nfsServer cannot change",
    },
    {
        "rule": "self.storage.accessMode == 'ReadOnly' || has(self.source) == has(oldSelf.source)",
        "message": "a ReadWrite volume cannot gain or lose a source",
    },
]))]
pub struct SharedVolumeSpec {
    /// Where containers find the volume.
    #[schemars(length(max = 1024), regex(pattern = r"^(/[^/:]+)+/?$"))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "mountPath cannot change"},
        {"rule": "!(self + '/').contains('/../')", "message": "mountPath cannot hold .."},
    ]))]
    pub mount_path: String,
    storage: Storage,
    /// The class, of any driver, that backs the volume's server.
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
    /// With a url and no name, an external server. Otherwise Cistern runs one.
    nfs_server: Option<NfsServer>,
    /// Such as 90s or 1h30m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 32), regex(pattern = DURATION_PATTERN))]
    #[schemars(extend("x-kubernetes-validations" = duration_rules()))]
    sync_interval: Option<kube::core::Duration>,
    /// Such as 90s or 1h30m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 32), regex(pattern = DURATION_PATTERN))]
    #[schemars(extend("x-kubernetes-validations" = duration_rules()))]
    sync_timeout: Option<kube::core::Duration>,
    /// Accepted and ignored.
    #[schemars(length(max = 253))]
    resource_namespace: Option<String>,
    /// Accepted and ignored.
    #[schemars(length(max = 253))]
    reference_value: Option<String>,
    /// What the volume is filled from.
    pub source: Option<SourceSpec>,
    /// The namespaces whose pods may have it; all of them if absent.
    #[schemars(length(max = 1000), inner(length(max = 63)))]
    pub allowed_namespaces: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Storage {
    /// Such as 10Gi. It can grow if the storage class allows that.
    #[schemars(length(max = 16), regex(pattern = r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$"))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "quantity(self).isGreaterThan(quantity('0'))", "message": "capacity must be above zero"},
        {"rule": "!quantity(self).isLessThan(quantity(oldSelf))", "message": "capacity cannot shrink"},
    ]))]
    capacity: String,
    /// A volume with a source is read-only whatever this says.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "accessMode cannot change"},
    ]))]
    access_mode: AccessMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum AccessMode {
    #[default]
    ReadOnly,
    ReadWrite,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct NfsServer {
    #[schemars(length(max = 253))]
    name: Option<String>,
    #[schemars(length(max = 63))]
    namespace: Option<String>,
    /// The host name or address of a server that an administrator has listed.
    #[schemars(length(max = 253))]
    url: Option<String>,
    /// The external server's export; / if absent.
    #[schemars(length(max = 1024))]
    path: Option<String>,
    /// An image that an administrator has listed.
    #[schemars(length(max = 512))]
    image: Option<String>,
}

fn duration_rules() -> Value {
    json!([{
        "rule": "duration(self) >= duration('1s') && duration(self) <= duration('8760h')",
        "message": "it must be between 1s and 8760h",
    }])
}

impl SharedVolumeSpec {
    pub fn is_read_only(&self) -> bool {
        self.source.is_some() || self.storage.access_mode == AccessMode::ReadOnly
    }

    pub fn capacity(&self) -> Result<Bytes> {
        self.storage.capacity.parse().map_err(|problem| ModelError::invalid("storage.capacity", problem))
    }

    /// Returns the external server and its path, or `None` if Cistern is to run the server.
    pub fn external(&self) -> Option<(&str, &str)> {
        let NfsServer { name, url, path, .. } = self.nfs_server.as_ref()?;
        let url = non_empty(url.as_deref()).filter(|_| non_empty(name.as_deref()).is_none())?;
        Some((url, non_empty(path.as_deref()).unwrap_or("/")))
    }

    pub fn server_image(&self) -> Option<&str> {
        non_empty(self.nfs_server.as_ref()?.image.as_deref())
    }

    /// Returns the sync's interval and timeout. The default of either keeps the timeout below the interval.
    pub fn schedule(&self) -> (Duration, Duration) {
        let timeout = self.sync_timeout.map(Duration::from);
        let interval = self
            .sync_interval
            .map_or_else(|| DEFAULT_INTERVAL.max(timeout.unwrap_or_default() / 4 * 5), Duration::from);
        (interval, timeout.unwrap_or(interval / 5 * 4))
    }
}

fn non_empty(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// Which of the two kinds a shared volume is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    Cluster,
}

impl Scope {
    pub const ALL: [Self; 2] = [Self::Namespaced, Self::Cluster];

    pub fn of(namespace: Option<&str>) -> Self {
        if namespace.is_some() { Self::Namespaced } else { Self::Cluster }
    }

    pub fn resource(self) -> ApiResource {
        let kind = if self == Self::Cluster { "ClusterSharedVolume" } else { "SharedVolume" };
        let ApiResource { group, version, .. } = AnySharedVolume::api_resource();
        ApiResource::from_gvk(&GroupVersionKind::gvk(&group, &version, kind))
    }

    pub fn definition_name(self) -> String {
        let ApiResource { plural, group, .. } = self.resource();
        format!("{plural}.{group}")
    }

    /// The annotation in which a pod names the volumes of this kind that it wants.
    pub fn annotation(self) -> String {
        format!("sharedvolume.{}", self.short_name())
    }

    fn short_name(self) -> &'static str {
        if self == Self::Cluster { "csv" } else { "sv" }
    }
}

/// Returns the definitions of both kinds. They are not among `crds::all`, the ones that `cistern recover` restores.
pub fn definitions() -> [CustomResourceDefinition; 2] {
    Scope::ALL.map(definition)
}

fn definition(scope: Scope) -> CustomResourceDefinition {
    let (mut crd, resource) = (AnySharedVolume::crd(), scope.resource());
    crd.metadata.name = Some(scope.definition_name());
    crd.spec.scope = format!("{scope:?}");
    crd.spec.names.kind = resource.kind;
    crd.spec.names.plural = resource.plural;
    crd.spec.names.singular = None;
    crd.spec.names.short_names = Some(vec![scope.short_name().into()]);
    for schema in
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        drop_derived_extras(schema);
        specialize(schema, scope);
    }
    crd
}

/// Removes what the derive infers from Rust's types, but the API does not have.
fn drop_derived_extras(root: &mut JSONSchemaProps) {
    root.title = None;
    visit("", root, &|_, field| {
        // The API server prunes a null only from a field that is not nullable.
        field.nullable = None;
        if field.type_.as_deref() == Some("integer") {
            field.format = None;
        }
    });
    if let Some(status) = property(root, "status") {
        visit("status", status, &|_, field| field.default = None);
    }
}

fn specialize(root: &mut JSONSchemaProps, scope: Scope) {
    let (readers, rule, message) = match scope {
        Scope::Namespaced => {
            ("its namespace", "!has(self.__namespace__)", "the Secret is in the volume's own namespace")
        }
        Scope::Cluster => ("several namespaces", "has(self.__namespace__)", "give the Secret's namespace"),
    };
    let annotation = scope.annotation();
    root.description =
        Some(format!("A directory for the pods of {readers}, which ask for it with the annotation {annotation}."));
    let rule = ValidationRule { rule: rule.into(), message: Some(message.into()), ..ValidationRule::default() };
    visit("", root, &|name, field| {
        if name.ends_with("FromSecret") {
            field.x_kubernetes_validations = Some(vec![rule.clone()]);
        }
    });
    if scope == Scope::Namespaced
        && let Some(fields) = property(root, "spec").and_then(|spec| spec.properties.as_mut())
    {
        fields.remove("allowedNamespaces");
    }
}

fn property<'a>(schema: &'a mut JSONSchemaProps, name: &str) -> Option<&'a mut JSONSchemaProps> {
    schema.properties.as_mut()?.get_mut(name)
}

/// Calls `edit` with `schema` and with each schema inside it, and with their property names.
fn visit(name: &str, schema: &mut JSONSchemaProps, edit: &impl Fn(&str, &mut JSONSchemaProps)) {
    edit(name, schema);
    for (name, field) in schema.properties.iter_mut().flatten() {
        visit(name, field, edit);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        visit("", item, edit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_schedule_passes_its_own_rule() {
        for (interval, timeout, expected) in [
            (None, None, (300, 240)),
            (Some("1m30s"), None, (90, 72)),
            (None, Some("120s"), (300, 120)),
            (None, Some("1h"), (4500, 3600)),
        ] {
            let spec = json!({"mountPath": "/a", "storage": {"capacity": "1Gi"}, "syncInterval": interval, "syncTimeout": timeout});
            let (interval, timeout) = SharedVolumeSpec::deserialize(&spec).unwrap().schedule();
            assert_eq!((interval.as_secs(), timeout.as_secs()), expected);
        }
    }

    #[test]
    fn the_schemas_keep_their_rules_and_gain_no_nulls_or_defaults() {
        for (scope, name, secret_rule) in [
            (Scope::Namespaced, "sharedvolumes.cistern.dev", "!has(self.__namespace__)"),
            (Scope::Cluster, "clustersharedvolumes.cistern.dev", "has(self.__namespace__)"),
        ] {
            let crd = json!(definition(scope));
            assert_eq!(crd["metadata"]["name"], name);
            let version = &crd["spec"]["versions"][0];
            assert_eq!(version["subresources"], json!({"status": {}}));
            let columns = version["additionalPrinterColumns"].as_array().unwrap();
            let columns: Vec<_> = columns.iter().map(|column| column["name"].as_str().unwrap()).collect();
            assert_eq!(columns.join(" "), "Phase Server Claim Volume Synced Revision Error Age Message");

            let schema = &version["schema"]["openAPIV3Schema"];
            let count = |key: &str| schema.to_string().matches(&format!("\"{key}\":")).count();
            assert_eq!(["rule", "pattern", "default", "format"].map(count), [28, 18, 1, 3]);
            assert_eq!(["nullable", "anyOf", "allOf", "title"].map(count), [0; 4]);

            let (spec, status) = (&schema["properties"]["spec"], &schema["properties"]["status"]);
            assert_eq!(spec["required"], json!(["mountPath", "storage"]));
            let fields = &spec["properties"];
            assert_eq!(fields["storage"]["properties"]["accessMode"]["default"], "ReadOnly");
            assert_eq!(fields["allowedNamespaces"]["items"]["maxLength"] == 63, scope == Scope::Cluster);
            let selector = &fields["source"]["properties"]["git"]["properties"]["passwordFromSecret"];
            assert_eq!(selector["x-kubernetes-validations"][0]["rule"], secret_rule);
            assert!(status["required"].is_null());
            let conditions = &status["properties"]["conditions"];
            assert_eq!(conditions["x-kubernetes-list-map-keys"], json!(["type"]));
            assert_eq!(conditions["items"]["required"], json!(["status", "type"]));
        }
    }
}
