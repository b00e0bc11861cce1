//! What a staged filesystem needs before a pod can be given it. The decisions here are pure.

use super::ledger::Entry;
use crate::{
    host::{error::HostError, mount_table::Mount},
    model::{error::ModelError, mount_options::MountOptions, static_volume::StaticVolume},
    node::error::{NodeError, Result},
};

pub(super) const TURNED_READ_ONLY: &str = "the filesystem has turned read-only after an error";

/// What the mount table says of a staging path.
pub(super) enum Sighting {
    /// `outgrown`: the device is not the size that the filesystem was last fitted to.
    Mounted {
        mount: Mount,
        outgrown: bool,
    },
    /// The ledger has the staging, and the kernel has no mount there.
    Gone,
    /// The volume is replicated, and this node has lost it.
    Abandoned,
    NotStaged,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Standing {
    NotStaged,
    Sound(Mount),
    NeedsResize,
    NeedsRemount(String),
}

impl Sighting {
    /// The mount to probe, if the standing depends on whether it answers.
    pub fn mount_to_probe(&self) -> Option<&Mount> {
        match self {
            Self::Mounted { mount, .. } if !mount.has_turned_read_only() => Some(mount),
            _ => None,
        }
    }

    /// What the staging needs. `probe_failure` is the error from probing `mount_to_probe`, if there was one.
    pub fn standing(self, probe_failure: Option<NodeError>) -> Result<Standing> {
        let (mount, outgrown) = match self {
            Self::Mounted { mount, outgrown } => (mount, outgrown),
            Self::Gone => return Ok(Standing::NeedsRemount("its staging mount has gone".into())),
            Self::Abandoned => return Ok(Standing::NeedsRemount("it has failed over".into())),
            Self::NotStaged => return Ok(Standing::NotStaged),
        };
        match probe_failure {
            _ if mount.has_turned_read_only() => Ok(Standing::NeedsRemount(TURNED_READ_ONLY.into())),
            // A pod that was given this mount would hang before it had even started.
            Some(silence @ NodeError::Host(HostError::Timeout { .. })) if mount.is_nfs() => Err(silence),
            None | Some(NodeError::Host(HostError::Timeout { .. })) => {
                Ok(if outgrown { Standing::NeedsResize } else { Standing::Sound(mount) })
            }
            Some(error) => Ok(Standing::NeedsRemount(format!("it is broken ({error})"))),
        }
    }
}

/// Fails if two PersistentVolumes have one handle and differ in their directories. kubelet stages only the first, so the
/// pods of the second would get its files.
pub(super) fn check_source(noted: &Entry, wanted: Option<&StaticVolume>) -> Result<()> {
    match (&noted.source, wanted.map(StaticVolume::source)) {
        (Some(staged), Some(wanted)) if *staged != wanted => {
            let problem = format!(
                "it is mounted here from {staged}, not {wanted}; give each PersistentVolume a volumeHandle of its own"
            );
            Err(ModelError::wrong_use(&noted.volume, problem).into())
        }
        _ => Ok(()),
    }
}

/// Fails if a staging that was made as `noted` cannot serve a pod that asks for `wanted`, with these `options`.
pub(super) fn check_options(noted: &Entry, wanted: &Entry, options: &MountOptions) -> Result<()> {
    if noted.context != wanted.context {
        return Err(noted.context_mismatch(wanted));
    }
    if !wanted.filesystem_options.is_subset(&noted.filesystem_options) {
        let why = format!("it was staged without some of the options {options}");
        return Err(NodeError::NeedsRemount { volume: wanted.volume.to_string(), why });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{model::mount_key::MountKey, node::mounter::ledger::Role};

    fn standing(mount: &Mount, outgrown: bool, failure: Option<HostError>) -> Result<Standing> {
        Sighting::Mounted { mount: mount.clone(), outgrown }.standing(failure.map(NodeError::from))
    }

    #[test]
    fn a_slow_disk_is_used_and_a_silent_server_is_not() {
        let silence = || Some(HostError::Timeout { what: "statfs".into(), limit: Duration::ZERO });
        let (local, nfs) = (Mount::example("ext4", "rw"), Mount::example("nfs4", "rw"));
        assert_eq!(standing(&local, false, silence()).unwrap(), Standing::Sound(local.clone()));
        assert_eq!(standing(&local, true, None).unwrap(), Standing::NeedsResize);
        assert!(standing(&nfs, false, silence()).is_err());
    }

    #[test]
    fn a_broken_or_lost_staging_is_mounted_afresh() {
        let failure = Some(HostError::unreadable("the root", "I/O error"));
        for found in [
            standing(&Mount::example("xfs", "rw"), true, failure),
            standing(&Mount::example("ext4", "ro"), true, None),
            Sighting::Gone.standing(None),
        ] {
            assert!(matches!(found, Ok(Standing::NeedsRemount(_))), "{found:?}");
        }
    }

    #[test]
    fn a_pod_may_differ_from_the_staging_only_in_the_options_of_its_own_mount() {
        let check = |staged: &str, asked: &str| {
            let [staged, asked] = [staged, asked].map(|text| MountOptions::parse(&[text]).unwrap());
            let entry = |options| Entry::new("/mnt".into(), &MountKey::Static("a".into()), Role::Staging, options);
            check_options(&entry(&staged), &entry(&asked), &asked)
        };
        assert!(check("discard", "ro,noexec").is_ok());
        assert!(matches!(check("", "discard"), Err(NodeError::NeedsRemount { .. })));
        assert!(matches!(check("context=a", "context=b"), Err(NodeError::ContextMismatch { .. })));
    }
}
