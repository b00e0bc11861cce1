//! The two kinds of shared volume, and their custom resource definitions.

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::{
    controller::error::Result,
    kube::{
        crds::{GROUP, VERSION},
        error::ApiError,
    },
};

/// The suffix of a source's field that names a Secret in place of the value.
pub const FROM_SECRET: &str = "FromSecret";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    Cluster,
}

impl Scope {
    pub const ALL: [Self; 2] = [Self::Namespaced, Self::Cluster];

    pub fn resource(self) -> ApiResource {
        let kind = if self == Self::Cluster { "ClusterSharedVolume" } else { "SharedVolume" };
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind))
    }

    pub fn definition_name(self) -> String {
        format!("{}.{GROUP}", self.resource().plural)
    }

    /// With it, a pod names the volumes of this kind that it wants.
    pub fn annotation(self) -> String {
        format!("sharedvolume.{}", self.short_name())
    }

    fn short_name(self) -> &'static str {
        if self == Self::Cluster { "csv" } else { "sv" }
    }
}

pub fn definitions() -> Result<Vec<Value>> {
    let schema: Value = serde_saphyr::from_str(include_str!("schema.yaml"))
        .map_err(|error| ApiError::unreadable("the schema", error))?;
    Ok(Scope::ALL.map(|scope| definition(scope, schema.clone())).into())
}

fn definition(scope: Scope, mut schema: Value) -> Value {
    let (readers, rule, message) = match scope {
        Scope::Namespaced => {
            ("its namespace", "!has(self.__namespace__)", "the Secret is in the volume's own namespace")
        }
        Scope::Cluster => ("several namespaces", "has(self.__namespace__)", "give the Secret's namespace"),
    };
    let annotation = scope.annotation();
    schema["description"] =
        format!("A directory for the pods of {readers}, which ask for it with the annotation {annotation}.").into();
    let spec = &mut schema["properties"]["spec"]["properties"];
    if scope == Scope::Cluster {
        spec["allowedNamespaces"] = json!({
            "description": "The namespaces whose pods may have it; all of them if absent.",
            "type": "array", "maxItems": 1000, "items": {"type": "string", "maxLength": 63},
        });
    }
    let sources = spec["source"]["properties"].as_object_mut().into_iter().flat_map(|sources| sources.values_mut());
    for (name, field) in sources.filter_map(|source| source["properties"].as_object_mut()).flatten() {
        if name.ends_with(FROM_SECRET) {
            field["x-kubernetes-validations"] = json!([{"rule": rule, "message": message}]);
        }
    }
    let ApiResource { kind, plural, .. } = scope.resource();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": scope.definition_name()},
        "spec": {
            "group": GROUP,
            "scope": format!("{scope:?}"),
            "names": {"kind": kind, "plural": plural, "shortNames": [scope.short_name()], "categories": ["cistern"]},
            "versions": [{
                "name": VERSION, "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
                "additionalPrinterColumns": columns(),
            }],
        },
    })
}

fn columns() -> [Value; 9] {
    [
        ("Phase", "string", ".status.phase"),
        ("Server", "string", ".status.nfsServerAddress"),
        ("Claim", "string", ".status.persistentVolumeClaimName"),
        ("Volume", "string", ".status.persistentVolumeName"),
        ("Synced", "date", ".status.lastSyncTime"),
        ("Revision", "string", ".status.lastSyncRevision"),
        ("Error", "string", ".status.lastSyncError"),
        ("Age", "date", ".metadata.creationTimestamp"),
        ("Message", "string", ".status.message"),
    ]
    .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
}
