//! Decides what a new volume is to be, from the request, its class and its claim's annotations. An annotation wins over
//! the request, and the request over the class.

use super::{
    annotations::Annotations,
    capability::{Capability, Content},
    choices::{Choices, reject},
    claim::ClaimName,
    error::{ModelError, Result},
    mkfs_options::{self, MKFS_OPTIONS},
    names::is_plain_name,
    nfs::SubDir,
    parameters::{ALLOW_INCONSISTENT, Parameters, parse_flag, parse_mode},
    policies::{NOT_MANAGED, ONLY_FOR_FILESYSTEMS, ONLY_FOR_SHARES, POLICY_KEYS, VolumeKind, choose},
    record::placement::Storage,
    settings::{Origin, Settings},
};

pub struct VolumeConfig {
    pub storage: Storage,
    /// The request's capabilities or, for a share, those that its server needs of the local volume.
    pub capabilities: Vec<Capability>,
    pub is_share: bool,
    /// Whether the claim's own annotation named a filesystem.
    pub names_filesystem: bool,
    pub settings: Settings,
    pub seed: Seed,
}

/// Where a new volume's contents come from.
#[derive(Debug, PartialEq)]
pub enum Seed {
    Nothing,
    /// The content source in the CSI request.
    Requested,
    /// A claim of the same namespace.
    CloneOf(String),
    SharedFrom(ClaimName),
    /// The MirrorRelationship of this name.
    Mirror(String),
    Import {
        origin: Origin,
        node: Option<String>,
    },
}

pub fn resolve(
    csi_name: &str,
    capabilities: &[Capability],
    has_source: bool,
    class: &Parameters,
    claim: &Annotations,
) -> Result<VolumeConfig> {
    let choices = Choices { class, claim };
    choices.check_allowed(claim.keys())?;

    let behind = class.behind_share(capabilities)?;
    let (is_share, mut capabilities) = (behind.is_some(), behind.unwrap_or_else(|| capabilities.to_vec()));
    let usual = class.content(&capabilities).ok();
    let filesystem = choices.filesystem(&mut capabilities)?;
    let mut storage = class.storage(csi_name, &capabilities)?;
    let seed = seed_of(&choices, has_source, filesystem, &mut storage)?;
    if is_share && matches!(seed, Seed::Import { .. }) {
        return Err(reject("importOriginalName", "an LV cannot become a share; import it, and then clone it into one"));
    }
    if is_share && matches!(seed, Seed::Mirror(_)) {
        return Err(reject("mirrorRelationship", "a share cannot be a mirror; ask for ReadWriteOnce"));
    }
    let mut settings = settings_of(&choices, &storage, is_share, &seed)?;
    choices.check_reach(matches!(storage, Storage::Nfs(_)) || is_share || matches!(seed, Seed::SharedFrom(_)))?;
    if let Storage::Nfs(directory) = &mut storage {
        // On NFS, `unixPermissions` and `mountPermissions` are one setting.
        let own = claim.get("unixPermissions").is_some() || directory.mount_permissions.is_none();
        directory.mount_permissions = settings.root_mode.take().filter(|_| own).or(directory.mount_permissions);
    }
    settings.private = choices.check_allowed(["shareToNamespace"]).is_err();
    // The class's options are for its own filesystem, and the claim may have chosen another.
    let formats_as_usual = usual.is_some_and(|usual| usual != Content::Block && storage.content() == Some(usual));
    settings.mkfs_options = class.get(MKFS_OPTIONS).map(mkfs_options::parse).transpose()?.filter(|_| formats_as_usual);
    Ok(VolumeConfig { storage, capabilities, is_share, names_filesystem: filesystem.is_some(), settings, seed })
}

fn seed_of(choices: &Choices, has_source: bool, filesystem: Option<Content>, storage: &mut Storage) -> Result<Seed> {
    let mut given = ["cloneFromPVC", "shareFromPVC", "importOriginalName", "mirrorRelationship"]
        .into_iter()
        .filter_map(|key| Some((key, choices.claim.get(key)?)));
    let (first, second) = (given.next(), given.next());
    if let (Some((first, _)), Some((second, _))) = (first, second) {
        return Err(reject(second, format!("it cannot be combined with {first}")));
    }
    let is_import = first.is_some_and(|(key, _)| key == "importOriginalName");
    if let Some(key) =
        ["importBackendUUID", "notManaged"].into_iter().find(|key| !is_import && choices.claim.get(key).is_some())
    {
        return Err(reject(key, "it needs importOriginalName"));
    }
    match first {
        None | Some(("cloneFromPVC", _)) if has_source => Ok(Seed::Requested),
        None => Ok(Seed::Nothing),
        Some((key, _)) if has_source => Err(reject(key, "it cannot be combined with a dataSource")),
        Some(("cloneFromPVC", name)) if is_plain_name(name, 253) => Ok(Seed::CloneOf(name.into())),
        Some((key @ "cloneFromPVC", _)) => Err(reject(key, "write the name of a claim of the same namespace")),
        Some((key @ "shareFromPVC", text)) => {
            ClaimName::parse(text).map(Seed::SharedFrom).ok_or_else(|| reject(key, "write NAMESPACE/CLAIM"))
        }
        Some((key @ "mirrorRelationship", _)) if choices.class.is_nfs() => Err(reject(key, "it is for a local volume")),
        Some(("mirrorRelationship", name)) if is_plain_name(name, 253) => Ok(Seed::Mirror(name.into())),
        Some((key @ "mirrorRelationship", _)) => Err(reject(key, "write the name of one of the same namespace")),
        Some((_, name)) => import_of(choices, name, filesystem, storage),
    }
}

fn import_of(choices: &Choices, name: &str, expected: Option<Content>, storage: &mut Storage) -> Result<Seed> {
    if !choices.class.flag("allowImport")? {
        let problem = "the class does not have allowImport: \"true\"; an administrator can run `cistern import`";
        return Err(reject("importOriginalName", problem));
    }
    let managed = choices.setting("notManaged", None, parse_flag)? != Some(true);
    let (name, back_end) = (point_at(storage, name)?, choices.claim.get("importBackendUUID"));
    let node = match (&*storage, back_end) {
        (_, None) => None,
        (Storage::Nfs(directory), Some(export)) if export == directory.export().source() => None,
        (Storage::Nfs(directory), Some(_)) => {
            return Err(reject("importBackendUUID", format!("the class's export is {}", directory.export().source())));
        }
        (Storage::Local { pool, .. }, Some(text)) => {
            match text.split_once('/').map_or((text, None), |(node, pool)| (node, Some(pool))) {
                (node, named) if is_plain_name(node, 253) && (named.is_none() || named == pool.as_deref()) => {
                    Some(node.into())
                }
                _ => {
                    return Err(reject(
                        "importBackendUUID",
                        "write NODE, or NODE/POOL with the pool that the class names",
                    ));
                }
            }
        }
    };
    Ok(Seed::Import { origin: Origin { name, managed, expected }, node })
}

fn settings_of(choices: &Choices, storage: &Storage, is_share: bool, seed: &Seed) -> Result<Settings> {
    let content = storage.content();
    let is_copy = matches!(seed, Seed::Requested | Seed::CloneOf(_));
    let not_its_own = match seed {
        Seed::SharedFrom(_) => Some("the volume is another claim's"),
        Seed::Import { origin, .. } if !origin.managed => Some(NOT_MANAGED),
        _ => None,
    };
    let unless = |applies: bool, why: &'static str| not_its_own.or((!applies).then_some(why));
    let has_contents = (*seed != Seed::Nothing).then_some("the volume keeps that of its source");
    let is_raw = content == Some(Content::Block);

    let has_filesystem = unless(content.is_some() && !is_raw, ONLY_FOR_FILESYSTEMS);
    let block_size = choices.setting("blockSize", has_filesystem.or(has_contents), |text| match text.parse() {
        Ok(size @ (1024 | 2048 | 4096)) => Ok(size),
        _ => Err(format!("{text:?} is not 1024, 2048 or 4096")),
    })?;
    if content == Some(Content::Btrfs) && block_size.is_some_and(|size| size != 4096) {
        return Err(ModelError::invalid("blockSize", "btrfs takes only 4096"));
    }
    // Manifests spell out these defaults for any kind of volume, so a default is never rejected.
    let unless_default =
        |key, default, obstacle: Option<&'static str>| obstacle.filter(|_| choices.claim.get(key) != Some(default));
    let in_pool =
        unless_default("snapshotReserve", "0", unless(content.is_some(), "an NFS server's room cannot be set aside"));
    let can_show = unless(is_share, ONLY_FOR_SHARES)
        .or((content == Some(Content::Btrfs)).then_some("a btrfs snapshot cannot be mounted beside its source"));
    let can_show = unless_default("snapshotDirectory", "false", can_show);
    let snapshot_directory = choices.setting("snapshotDirectory", can_show, parse_flag)? == Some(true);
    let is_encrypted = is_encrypted(choices)?;
    if is_encrypted && snapshot_directory {
        let problem = "it cannot be combined with encrypted, since a snapshot is mounted without a passphrase at hand";
        return Err(ModelError::invalid("snapshotDirectory", problem));
    }
    let mut settings = Settings {
        individual: choices.claim.keys().next().is_some(),
        block_size,
        root_mode: choices.setting(
            "unixPermissions",
            unless(!is_raw, "a block volume has no root").or(has_contents),
            parse_mode,
        )?,
        snapshot_reserve: choices
            .setting("snapshotReserve", in_pool, |text| {
                text.parse().ok().filter(|percent| *percent <= 90).ok_or(format!("{text:?} is not 0 to 90"))
            })?
            .filter(|percent| *percent > 0),
        snapshot_directory,
        split: choices.setting("splitOnClone", None, parse_flag)? == Some(true) && is_copy,
        allow_inconsistent: choices.class.flag(ALLOW_INCONSISTENT)? && is_copy && content.is_none(),
        encryption: is_encrypted.then(Box::default),
        ..Settings::default()
    };
    for key in POLICY_KEYS {
        choose(key, choices, VolumeKind { is_share, content, obstacle: not_its_own }, &mut settings)?;
    }
    Ok(settings)
}

/// Unlike other settings, a class's `encrypted` is never ignored, and a claim cannot turn it off.
fn is_encrypted(choices: &Choices) -> Result<bool> {
    let is_encrypted = choices.setting("encrypted", None, parse_flag)? == Some(true);
    if !is_encrypted && choices.class.flag("encrypted")? {
        return Err(reject("encrypted", "the class demands encryption"));
    }
    if is_encrypted && choices.class.is_nfs() {
        let problem = "Cistern cannot encrypt a directory on an NFS server; use a local class, with readWriteMany";
        return Err(ModelError::invalid("encrypted", problem));
    }
    Ok(is_encrypted)
}

/// Points `storage` at the existing LV or directory `name`, and returns that name in its normal form.
pub fn point_at(storage: &mut Storage, name: &str) -> Result<String> {
    match storage {
        Storage::Nfs(directory) => {
            directory.sub_dir = SubDir::parse(name)?;
            directory.mount_permissions = None;
            Ok(directory.sub_dir.to_string())
        }
        Storage::Local { .. } if is_plain_name(name, 127) => Ok(name.into()),
        Storage::Local { .. } => {
            Err(ModelError::invalid(format!("{name:?}"), "write the LV's name, without its volume group"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::{
        annotations::PREFIX,
        capability::{Access, Sharing},
        mount_options::MountOptions,
    };

    const NFS: &str = "server=nas share=/x";

    fn map(text: &str, prefix: &str) -> BTreeMap<String, String> {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs
            .map(|(key, value)| (if key.contains('/') { key.into() } else { format!("{prefix}{key}") }, value.into()))
            .collect()
    }

    fn resolved(class: &str, claim: &str) -> Result<VolumeConfig> {
        let fs_type = (!class.contains("server")).then(|| "ext4".into());
        let sharing = if class.contains("readWriteMany") { Sharing::ManyNodes } else { Sharing::OneNode };
        let capability = Capability {
            access: Access::Mount { fs_type, options: MountOptions::default(), group: None },
            sharing,
            read_only: false,
        };
        resolve(
            "pvc-1",
            &[capability],
            false,
            &Parameters::parse(&map(class, ""))?,
            &Annotations::parse(&map(claim, PREFIX))?,
        )
    }

    #[test]
    fn the_claim_wins_over_the_request_and_the_request_over_the_class() {
        let content = |claim| resolved("fsType=btrfs", claim).unwrap().storage.context()["fsType"].clone();
        assert_eq!(
            [content(""), content("fileSystem=xfs"), content("trident.netapp.io/fileSystem=xfs")],
            ["ext4", "xfs", "xfs"]
        );
        let class = "blockSize=2048 unixPermissions=0700 snapshotPolicy=daily exportPolicy=strict";
        let settings = resolved(class, "blockSize=1024 snapshotPolicy=none other.example/key=1").unwrap().settings;
        assert_eq!(
            settings,
            Settings { individual: true, block_size: Some(1024), root_mode: Some(0o700), ..Settings::default() }
        );
        let Storage::Nfs(directory) =
            resolved(&format!("{NFS} mountPermissions=0700"), "unixPermissions=750").unwrap().storage
        else {
            panic!()
        };
        assert_eq!(directory.mount_permissions, Some(0o750));
    }

    #[test]
    fn a_class_makes_shares_of_no_claim_of_those_for_many_nodes_or_of_all() {
        let is_share = |class: &str, access: Access, sharing| {
            let (capability, class) =
                (Capability { access, sharing, read_only: false }, Parameters::parse(&map(class, ""))?);
            resolve("pvc-1", &[capability], false, &class, &Annotations::default()).map(|config| config.is_share)
        };
        let mount = || Access::Mount { fs_type: None, options: MountOptions::default(), group: None };
        for (value, expected) in [
            ("false", [Some(false), Some(false), None, Some(false)]),
            ("true", [Some(false), Some(false), Some(true), Some(false)]),
            ("always", [Some(true), Some(true), Some(true), None]),
            ("sometimes", [None; 4]),
        ] {
            let claims = [
                (mount(), Sharing::OneTarget),
                (mount(), Sharing::OneNode),
                (mount(), Sharing::ManyNodes),
                (Access::Block, Sharing::OneNode),
            ];
            let class = format!("readWriteMany={value}");
            assert_eq!(claims.map(|(access, sharing)| is_share(&class, access, sharing).ok()), expected, "{value}");
        }
    }

    #[test]
    fn the_class_or_the_claim_can_ask_for_encryption() {
        let asked = [("", ""), ("encrypted=true", ""), ("encrypted=false", "encrypted=True"), (NFS, "encrypted=false")];
        let is_encrypted = asked.map(|(class, claim)| resolved(class, claim).unwrap().settings.is_encrypted());
        assert_eq!(is_encrypted, [false, true, true, false]);
    }

    #[test]
    fn growth_and_mkfs_options_reach_the_volumes_that_they_suit() {
        let chosen = |class: &str, claim| {
            let Settings { grow_at, grow_limit, mkfs_options, .. } = resolved(class, claim).unwrap().settings;
            (grow_at, grow_limit.map(|limit| limit.0), mkfs_options.is_some())
        };
        let class = "growAt=80 growLimit=1Ki mkfsOptions=-m1";
        assert_eq!(chosen(class, "growAt=70%"), (Some(70), Some(1024), true));
        assert_eq!(chosen(class, "growAt=none growLimit=none fileSystem=xfs"), (None, None, false));
        assert_eq!(chosen(&format!("{NFS} growAt=80"), ""), (None, None, false));
    }

    #[test]
    fn tridents_defaults_suit_every_volume() {
        let defaults =
            "exportPolicy=default snapshotPolicy=none snapshotReserve=0 snapshotDirectory=false splitOnClone=false";
        for class in ["", NFS, "readWriteMany=true"] {
            assert_eq!(
                resolved(class, defaults).unwrap().settings,
                Settings { individual: true, ..Settings::default() }
            );
        }
    }

    #[test]
    fn what_is_wrong_or_cannot_be_honoured_is_refused_by_name() {
        for (class, claim, words) in [
            ("", "filesytem=xfs", "nearest is cistern.dev/fileSystem"),
            ("", "trident.netapp.io/encryption=true", "encryption: it is unknown"),
            ("encrypted=true", "encrypted=false", "the class demands encryption"),
            ("encrypted=yes", "", "not true or false"),
            (NFS, "trident.netapp.io/luksEncryption=true", "cannot encrypt a directory"),
            ("server=nas share=/x encrypted=true", "", "cannot encrypt a directory"),
            ("readWriteMany=true snapshotDirectory=true", "encrypted=true", "snapshotDirectory: it cannot be combined"),
            ("", "fileSystem=xfs trident.netapp.io/fileSystem=ext4", "another value"),
            ("allowedAnnotations=blockSize", "fileSystem=xfs", "fileSystem: the class's allowedAnnotations"),
            ("allowedAnnotations=none", "protocol=block", "allowedAnnotations"),
            ("allowedAnnotations=blokSize", "", "nearest is \"blockSize\""),
            ("", "protocol=file", "would get a local volume"),
            ("readWriteMany=true", "protocol=block", "would get an NFS volume"),
            (NFS, "fileSystem=xfs", "no filesystem of their own"),
            ("", "blockSize=512", "1024, 2048 or 4096"),
            ("", "blockSize=1024 fileSystem=btrfs", "only 4096"),
            ("", "blockSize=1024 cloneFromPVC=a", "keeps that of its source"),
            ("", "unixPermissions=rwx", "octal"),
            (NFS, "exportPolicy=strict", "ReadWriteMany claim of a local class"),
            (NFS, "snapshotReserve=10", "cannot be set aside"),
            ("", "snapshotReserve=100", "0 to 90"),
            ("", "growAt=100", "1 to 99"),
            ("growLimit=big", "", "not a size"),
            (NFS, "growAt=80", "for a local filesystem"),
            ("", "mkfsOptions=-n", "it is unknown"),
            ("mkfsOptions=/dev/sda", "", "mkfsOptions: they hold"),
            ("", "snapshotDirectory=true", "ReadWriteMany claim of a local class"),
            ("readWriteMany=true", "snapshotDirectory=true fileSystem=btrfs", "beside its source"),
            ("", "cloneFromPVC=other/a", "same namespace"),
            ("", "cloneFromPVC=a shareFromPVC=b/c", "cannot be combined"),
            ("", "shareToNamespace=a", "NFS volume or share"),
            (NFS, "shareToNamespace=a:rw", ":ro after"),
            ("", "importOriginalName=root", "allowImport"),
            ("", "notManaged=true", "needs importOriginalName"),
            ("allowImport=true", "importOriginalName=other/root", "without its volume group"),
            (
                "allowImport=true pool=a",
                "importOriginalName=lv importBackendUUID=node/b",
                "the pool that the class names",
            ),
            ("allowImport=true server=nas share=/x", "importOriginalName=../y", "must not hold"),
        ] {
            let message = resolved(class, claim).err().unwrap_or_else(|| panic!("{claim} passed")).to_string();
            assert!(message.contains(words), "{claim}: {message}");
        }
    }
}
