//! The parameters of a StorageClass or a VolumeSnapshotClass.

use std::collections::BTreeMap;

use super::{
    aliases,
    capability::{Capability, Content, Sharing, choose_content},
    error::{ModelError, Result},
    mkfs_options::MKFS_OPTIONS,
    mount_options::MountOptions,
    names::{is_plain_name, known_values},
    nfs::{NfsDirectory, OnDelete, Server, Share, SubDir},
    record::placement::Storage,
    replication::{REPLICAS, parse_replicas},
    settings::SETTING_KEYS,
    template::expand,
};

const LOCAL_KEYS: [&str; 4] = ["pool", "readWriteMany", REPLICAS, MKFS_OPTIONS];
const NFS_KEYS: [&str; 5] = ["server", "share", "subDir", "onDelete", "mountPermissions"];
/// The parameters that restrict what annotations may ask for.
const PERMISSION_KEYS: [&str; 2] = ["allowedAnnotations", "allowImport"];
const FS_TYPE: &str = "fsType";
/// A parameter of a VolumeSnapshotClass, and of a StorageClass for its clones.
pub const ALLOW_INCONSISTENT: &str = "allowInconsistentCopy";
/// A parameter of a VolumeSnapshotClass or a VolumeGroupSnapshotClass.
const BACKUP_TARGET: &str = "backupTarget";
pub const CLAIM_NAME: &str = "csi.storage.k8s.io/pvc/name";
pub const CLAIM_NAMESPACE: &str = "csi.storage.k8s.io/pvc/namespace";
pub const PV_NAME: &str = "csi.storage.k8s.io/pv/name";

/// Parameters whose keys are all known. Keys are case-insensitive, values are not.
#[derive(Clone, Debug, Default)]
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn parse(raw: &BTreeMap<String, String>) -> Result<Self> {
        let parameters = Self(known_values(&aliases::translate(raw)?, &class_keys())?);
        if let Some(key) = LOCAL_KEYS.iter().find(|key| parameters.is_nfs() && parameters.get(key).is_some()) {
            return Err(ModelError::invalid(
                "parameters",
                format!("{key} is for local volumes and {NFS_KEYS:?} are for NFS; use one kind"),
            ));
        }
        Ok(parameters)
    }

    pub fn is_nfs(&self) -> bool {
        NFS_KEYS.iter().any(|key| self.0.contains_key(&key.to_ascii_lowercase()))
    }

    /// Parses the parameters of a VolumeSnapshotClass.
    pub fn parse_for_snapshot(raw: &BTreeMap<String, String>) -> Result<Self> {
        // csi-driver-nfs's and lvm-localpv's. A snapshot lies beside its volume, and takes the room that it needs.
        const WITHOUT_EFFECT: [&str; 4] = ["server", "share", "mountOptions", "snapSize"];
        known_values(raw, &[&[ALLOW_INCONSISTENT, BACKUP_TARGET], &WITHOUT_EFFECT[..]].concat()).map(Self)
    }

    /// Parses the parameters of a VolumeGroupSnapshotClass.
    pub fn parse_for_group(raw: &BTreeMap<String, String>) -> Result<Self> {
        known_values(raw, &[BACKUP_TARGET]).map(Self)
    }

    /// Unlike other parameters, an empty one is refused: taking it for absent would leave a backup on its node.
    pub fn backup_target(&self) -> Result<Option<&str>> {
        match self.0.get(&BACKUP_TARGET.to_ascii_lowercase()).map(|name| name.trim()) {
            Some("") => Err(ModelError::invalid(BACKUP_TARGET, "it is empty; name a target, or remove the parameter")),
            name => Ok(name),
        }
    }

    pub fn pool(&self) -> Result<Option<&str>> {
        match self.get("pool") {
            Some(name) if !is_plain_name(name, 63) && !aliases::is_pool_alias(name) => {
                Err(ModelError::invalid("pool", format!("{name:?} is not a pool's name")))
            }
            name => Ok(name),
        }
    }

    pub fn replicas(&self) -> Result<u8> {
        self.get(REPLICAS).map_or(Ok(1), parse_replicas)
    }

    /// If the volume is to be a share, the capabilities that its server needs of the local volume behind it.
    pub fn behind_share(&self, capabilities: &[Capability]) -> Result<Option<Vec<Capability>>> {
        let text = self.get("readWriteMany").unwrap_or("false");
        let is_share = match text.to_ascii_lowercase().as_str() {
            "false" => false,
            "true" => capabilities.iter().any(|capability| capability.sharing == Sharing::ManyNodes),
            "always" => true,
            _ => {
                return Err(ModelError::invalid("readWriteMany", format!("{text:?} is not true, false or always")));
            }
        };
        is_share.then(|| capabilities.iter().map(Capability::through_server).collect()).transpose()
    }

    /// Whether the class makes shares for some claims, and could for these capabilities, which do not ask for one.
    pub fn could_share(&self, capabilities: &[Capability]) -> bool {
        let is_for_one_node =
            |capability: &Capability| capability.sharing != Sharing::ManyNodes && capability.through_server().is_ok();
        self.flag("readWriteMany").unwrap_or(false) && capabilities.iter().all(is_for_one_node)
    }

    pub fn share_always(&mut self) {
        self.0.insert("readwritemany".into(), "always".into());
    }

    /// The namespace and name of the claim, which the provisioner adds with `--extra-create-metadata`.
    pub fn claim(&self) -> Result<Option<(&str, &str)>> {
        match (self.get(CLAIM_NAMESPACE), self.get(CLAIM_NAME)) {
            (None, None) => Ok(None),
            (Some(namespace), Some(name)) if is_plain_name(namespace, 63) && is_plain_name(name, 253) => {
                Ok(Some((namespace, name)))
            }
            _ => Err(ModelError::invalid(
                "parameters",
                format!("{CLAIM_NAMESPACE} and {CLAIM_NAME} must together name a claim"),
            )),
        }
    }

    pub fn content(&self, capabilities: &[Capability]) -> Result<Content> {
        choose_content(capabilities, self.get(FS_TYPE).map(Content::filesystem).transpose()?)
    }

    /// The storage that a new volume called `csi_name` gets.
    pub fn storage(&self, csi_name: &str, capabilities: &[Capability]) -> Result<Storage> {
        if !self.is_nfs() {
            return Ok(Storage::Local { pool: self.pool()?.map(String::from), content: self.content(capabilities)? });
        }
        capabilities.iter().try_for_each(Capability::check_nfs)?;

        let (server, share) = self.export()?;
        Ok(Storage::Nfs(NfsDirectory {
            server,
            share,
            sub_dir: self.sub_dir(csi_name)?.map_or_else(|| SubDir::parse(csi_name), Ok)?,
            on_delete: self.on_delete()?,
            mount_permissions: self.mount_permissions()?,
            mount_options: capabilities.first().map_or_else(MountOptions::default, Capability::options),
        }))
    }

    pub fn export(&self) -> Result<(Server, Share)> {
        Ok((
            Server::parse(self.get("server").ok_or(ModelError::Missing("for an NFS volume, the parameter server"))?)?,
            Share::parse(self.get("share").ok_or(ModelError::Missing("for an NFS volume, the parameter share"))?)?,
        ))
    }

    fn mount_permissions(&self) -> Result<Option<u32>> {
        self.get("mountPermissions").map_or(Ok(None), parse_mount_permissions)
    }

    /// A boolean parameter, which is false if absent.
    pub fn flag(&self, key: &str) -> Result<bool> {
        self.get(key).map_or(Ok(false), parse_flag).map_err(|problem| ModelError::invalid(key, problem))
    }

    fn on_delete(&self) -> Result<OnDelete> {
        match self.get("onDelete").map(str::to_ascii_lowercase).as_deref() {
            None | Some("delete") => Ok(OnDelete::Delete),
            Some("retain") => Ok(OnDelete::Retain),
            Some("archive") => Ok(OnDelete::Archive),
            Some(other) => Err(ModelError::invalid("onDelete", format!("{other:?} is not delete, retain or archive"))),
        }
    }

    /// Expands the `subDir` template.
    fn sub_dir(&self, csi_name: &str) -> Result<Option<SubDir>> {
        let Some(template) = self.get("subDir") else { return Ok(None) };
        let invalid = |problem: String| ModelError::invalid("subDir", problem);
        let value_of = |variable: &str| {
            let value = match variable {
                "pvc.metadata.name" => self.get(CLAIM_NAME),
                "pvc.metadata.namespace" => self.get(CLAIM_NAMESPACE),
                "pv.metadata.name" => self.get(PV_NAME).or(Some(csi_name)),
                _ => {
                    return Err(invalid(format!(
                        "${{{variable}}} is unknown; use pvc.metadata.name, pvc.metadata.namespace or pv.metadata.name"
                    )));
                }
            };
            value.ok_or_else(|| invalid(format!("${{{variable}}} needs the provisioner's --extra-create-metadata")))
        };
        SubDir::parse(&expand(template, value_of, || invalid("a ${ is not closed".into()))?).map(Some)
    }

    /// A parameter's value. An empty one counts as absent, since that is how an unset chart value renders.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(&key.to_ascii_lowercase()).map(String::as_str).filter(|value| !value.is_empty())
    }
}

fn class_keys() -> Vec<&'static str> {
    [&LOCAL_KEYS[..], &NFS_KEYS, SETTING_KEYS, &PERMISSION_KEYS, &[FS_TYPE, ALLOW_INCONSISTENT]].concat()
}

pub fn parse_flag(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
}

/// The mode for a volume's directory. Zero means "leave the mode alone".
pub fn parse_mount_permissions(text: &str) -> Result<Option<u32>> {
    parse_mode(text)
        .map(|mode| (mode != 0).then_some(mode))
        .map_err(|problem| ModelError::invalid("mountPermissions", problem))
}

pub fn parse_mode(text: &str) -> Result<u32, String> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| format!("{text:?} is not an octal mode, such as \"0770\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_template_gives_a_path_beneath_the_share_or_nothing(
            template in r"(\$\{pvc\.metadata\.name(space)?\}|\$\{|\}|\.\.?|/|a){1,8}",
            name in r"(\$\{pv\.metadata\.name\}|\.\.?|/|b){1,4}",
        ) {
            let raw = [("subDir", &template), (CLAIM_NAME, &name), (CLAIM_NAMESPACE, &"team".into())];
            let parameters = Parameters::parse(&raw.map(|(key, value)| (key.into(), value.clone())).into()).unwrap();
            if let Ok(Some(path)) = parameters.sub_dir("expanded-twice") {
                let path = path.to_string();
                assert!(path.split('/').all(|part| !["", ".", ".."].contains(&part)), "{path}");
                assert!(!path.contains("expanded-twice"), "{path}");
            }
        }
    }

    fn storage(pairs: &[(&str, &str)]) -> Result<Storage> {
        Parameters::parse(&pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect())?
            .storage("pvc-1", &[])
    }

    fn directory(extra: &[(&str, &str)]) -> Result<NfsDirectory> {
        match storage(&[&[("server", "nas"), ("share", "/x")], extra].concat())? {
            Storage::Nfs(directory) => Ok(directory),
            local @ Storage::Local { .. } => panic!("{local:?}"),
        }
    }

    #[test]
    fn keys_ignore_case_and_kubernetes_keys_pass() {
        let found = storage(&[("POOL", "Fast"), ("fstype", "xfs"), ("csi.storage.k8s.io/anything", "x")]).unwrap();
        assert_eq!(found, Storage::Local { pool: Some("Fast".into()), content: Content::Xfs });
    }

    #[test]
    fn an_unknown_key_names_the_nearest() {
        for (typo, nearest) in [("pol", "pool"), ("subdirectory", "subDir"), ("on_delete", "onDelete")] {
            let message = storage(&[(typo, "x")]).unwrap_err().to_string();
            assert!(message.contains(typo) && message.contains(&format!("\"{nearest}\"")), "{message}");
        }
    }

    #[test]
    fn the_directory_is_named_after_the_volume_or_the_template() {
        assert_eq!(directory(&[]).unwrap().source(), "nas:/x/pvc-1");
        let template = ("subDir", "${pvc.metadata.namespace}/${pvc.metadata.name}-${pv.metadata.name}");
        let found = directory(&[template, (CLAIM_NAMESPACE, "team"), (CLAIM_NAME, "db")]).unwrap();
        assert_eq!(found.source(), "nas:/x/team/db-pvc-1");
    }

    #[test]
    fn wrong_values_name_their_key() {
        for (key, value) in [
            ("subDir", "${pvc.metadata.name}"),
            ("subDir", "${pvc.name}"),
            ("subDir", "${pv.metadata.name"),
            ("onDelete", "keep"),
            ("mountPermissions", "0778"),
            ("mountPermissions", "17777"),
            ("pool", "fast"),
            ("SERVER", "other"),
        ] {
            let message = directory(&[(key, value)]).unwrap_err().to_string().to_lowercase();
            assert!(message.contains(&key.to_lowercase()), "{key}={value}: {message}");
        }
    }

    #[test]
    fn half_an_nfs_class_is_never_taken_for_a_local_one() {
        for pair in [("server", "nas"), ("share", "/x"), ("server", ""), ("subDir", "a")] {
            assert!(matches!(storage(&[pair]), Err(ModelError::Missing(_))), "{pair:?}");
        }
    }

    #[test]
    fn an_nfs_volume_has_no_filesystem_type_whatever_is_asked() {
        let access = super::super::capability::Access::Mount {
            fs_type: Some("ext4".into()),
            options: MountOptions::default(),
            group: None,
        };
        assert!(Capability { access, sharing: Sharing::ManyNodes, read_only: false }.check_nfs().is_ok());
        assert_eq!(directory(&[("fsType", "xfs")]).unwrap(), directory(&[]).unwrap());
    }

    #[test]
    fn the_peers_snapshot_classes_are_accepted_and_a_misspelling_is_not() {
        let parse = |key: &str| Parameters::parse_for_snapshot(&[(key.into(), "x".into())].into());
        for key in ["server", "share", "mountOptions", "snapsize", "snapSize"] {
            assert!(parse(key).is_ok(), "{key}");
        }
        assert!(parse("allowInconsistent").unwrap_err().to_string().contains(ALLOW_INCONSISTENT));
    }

    #[test]
    fn the_charts_schema_knows_every_key() {
        let schema: serde_json::Value =
            serde_json::from_str(include_str!("../../deploy/chart/values.schema.json")).unwrap();
        let pattern =
            schema.pointer("/properties/storageClasses/items/properties/parameters/propertyNames/pattern").unwrap();
        for key in class_keys() {
            assert!(pattern.as_str().unwrap().split(['(', '|']).any(|known| known == key), "{key}");
        }
    }
}
