//! Where another driver keeps the storage of a PersistentVolume, as a pure function.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};

use crate::{
    admin::error::Result,
    model::{
        error::ModelError,
        mount_options::MountOptions,
        nfs::{NfsDirectory, OnDelete, Server, Share, SubDir},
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
        return path(&nfs.server, &nfs.path, None);
    }
    let csi = spec.csi.unwrap_or_default();
    let resource = |group: &str, version, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let resource = match csi.driver.as_str() {
        driver @ ("topolvm.io" | "topolvm.cybozu.com") => resource(driver, "v1", "LogicalVolume"),
        "local.csi.openebs.io" => resource("local.openebs.io", "v1alpha1", "LVMVolume"),
        "nfs.csi.k8s.io" => {
            let attributes = csi.volume_attributes.unwrap_or_default();
            let get = |key: &str| {
                attributes
                    .iter()
                    .find(|(found, value)| found.eq_ignore_ascii_case(key) && !value.is_empty())
                    .map(|(_, value)| value.as_str())
            };
            let (server, share) = (get("server").unwrap_or_default(), get("share").unwrap_or_default());
            let was_made =
                volume.annotations().get(crate::admin::persistent_volume::PROVISIONED_BY) == Some(&csi.driver);
            let Some(sub_dir) = get("subDir").filter(|_| was_made) else { return path(server, share, get("subDir")) };
            let on_delete = match csi.volume_handle.split('#').nth(4).map(str::to_ascii_lowercase).as_deref() {
                Some("retain") => OnDelete::Retain,
                Some("archive") => OnDelete::Archive,
                _ => OnDelete::Delete,
            };
            return Ok(Layout::Directory(NfsDirectory {
                server: Server::parse(server)?,
                share: Share::parse(share)?,
                sub_dir: SubDir::parse(sub_dir.trim_matches('/'))?,
                on_delete,
                mount_permissions: None,
                mount_options: MountOptions::parse(&spec.mount_options.unwrap_or_default())?,
            }));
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

fn path(server: &str, share: &str, sub_dir: Option<&str>) -> Result<Layout> {
    let mut attributes = BTreeMap::from([
        ("server".into(), Server::parse(server)?.to_string()),
        ("share".into(), Share::parse(share)?.to_string()),
    ]);
    if let Some(sub_dir) = sub_dir {
        attributes.insert("subDir".into(), SubDir::parse(sub_dir.trim_matches('/'))?.to_string());
    }
    Ok(Layout::Path(attributes))
}
