//! Where another driver keeps the storage of a PersistentVolume, as a pure function.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};

use crate::{
    controller::{error::Result, operations::persistent_volume::PROVISIONED_BY},
    model::{
        error::ModelError,
        mount_options::MountOptions,
        nfs::{NfsDirectory, OnDelete, Share, SubDir},
        static_volume::StaticVolume,
    },
};

#[derive(Debug, PartialEq)]
pub enum Layout {
    LogicalVolume {
        name: String,
        /// The values in the PersistentVolume's node affinity. One of them is the LV's node.
        places: Vec<String>,
        /// The driver's own resource, named after the PersistentVolume. Deleting it removes the LV of that name.
        resource: ApiResource,
    },
    /// A directory that the driver made, and would delete.
    Directory(NfsDirectory),
    /// Anything else on an NFS server, as the attributes that mount it.
    Path(BTreeMap<String, String>),
}

pub fn layout_of(volume: &PersistentVolume) -> Result<Layout> {
    let spec = volume.spec.clone().unwrap_or_default();
    if let Some(nfs) = &spec.nfs {
        return Ok(Layout::Path(
            attributes_of(&[("server".into(), nfs.server.clone()), ("share".into(), nfs.path.clone())].into())?
                .attributes(),
        ));
    }
    let csi = spec.csi.unwrap_or_default();
    let resource = |group: &str, version, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let resource = match csi.driver.as_str() {
        driver @ ("topolvm.io" | "topolvm.cybozu.com") => resource(driver, "v1", "LogicalVolume"),
        "local.csi.openebs.io" => resource("local.openebs.io", "v1alpha1", "LVMVolume"),
        "nfs.csi.k8s.io" => {
            let found = attributes_of(&csi.volume_attributes.unwrap_or_default())?;
            let options = MountOptions::parse(&spec.mount_options.unwrap_or_default())?;
            let is_marked = volume.annotations().get(PROVISIONED_BY) == Some(&csi.driver);
            let made = directory_of(&found, &csi.volume_handle, options).filter(|_| is_marked);
            return Ok(made.map_or_else(|| Layout::Path(found.attributes()), Layout::Directory));
        }
        _ => {
            let problem = "only volumes of in-tree NFS, csi-driver-nfs, TopoLVM and lvm-localpv can be adopted";
            return Err(ModelError::wrong_use(volume.name_any(), problem).into());
        }
    };
    let terms = spec.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default().node_selector_terms;
    let expressions = terms.into_iter().flat_map(|term| term.match_expressions.unwrap_or_default());
    let places = expressions.flat_map(|expression| expression.values.unwrap_or_default()).collect();
    Ok(Layout::LogicalVolume { name: csi.volume_handle, places, resource })
}

fn attributes_of(attributes: &BTreeMap<String, String>) -> Result<StaticVolume> {
    Ok(StaticVolume::parse(attributes)?.ok_or(ModelError::Missing("for an NFS volume, the attribute server"))?)
}

/// The directory that csi-driver-nfs would delete with the volume. It goes by the handle alone, which is
/// `SERVER#SHARE#DIRECTORY#UUID#ON_DELETE`; people copy the provisioner's annotation onto volumes that they write by hand.
fn directory_of(found: &StaticVolume, handle: &str, mount_options: MountOptions) -> Option<NfsDirectory> {
    let fields: Vec<&str> = handle.split('#').collect();
    let (share, sub_dir) =
        (Share::parse(&format!("/{}", fields.get(1)?)).ok()?, SubDir::parse(fields.get(2)?.trim_matches('/')).ok()?);
    let on_delete = match fields.get(4).map(|policy| policy.to_ascii_lowercase()).as_deref() {
        Some("retain") => OnDelete::Retain,
        Some("archive") => OnDelete::Archive,
        _ => OnDelete::Delete,
    };
    // The provisioner never writes `mountOptions` among the attributes.
    let is_made = share == found.share && Some(&sub_dir) == found.sub_dir.as_ref() && found.mount_options.is_none();
    is_made.then(|| NfsDirectory {
        server: found.server.clone(),
        share,
        sub_dir,
        on_delete,
        mount_permissions: None,
        mount_options,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_directory_is_managed_only_if_the_old_driver_would_have_deleted_it() {
        let layout = |handle: &str| {
            let attributes = json!({"server": "nas", "share": "/x/", "subdir": "a", "mountPermissions": "0770"});
            let volume = json!({
                "metadata": {"annotations": {PROVISIONED_BY: "nfs.csi.k8s.io"}},
                "spec": {"csi": {"driver": "nfs.csi.k8s.io", "volumeHandle": handle, "volumeAttributes": attributes}},
            });
            layout_of(&serde_json::from_value(volume).unwrap()).unwrap()
        };
        assert!(matches!(
            layout("nas#x#a#pvc-1#retain"),
            Layout::Directory(NfsDirectory { on_delete: OnDelete::Retain, .. })
        ));
        for handle in ["by-hand", "nas#x#b##", "nas#y#a##", "nas#x##"] {
            assert!(
                matches!(layout(handle), Layout::Path(attributes) if attributes["mountPermissions"] == "0770"),
                "{handle}"
            );
        }
    }
}
