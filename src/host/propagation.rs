//! Whether a mount that this process makes will reach the process that asked for it.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{
    error::{HostError, Result},
    mount_glance::mount_id,
    mount_table::{self, Mount, MountTable},
};
use crate::work::tasks::locked;

/// How long a check that has passed stands for the other paths on the same mount.
const VALID_FOR: Duration = Duration::from_secs(30);

/// The callers and mounts that have passed, and when.
static PASSED: Mutex<BTreeMap<(Option<i32>, u64), Instant>> = Mutex::new(BTreeMap::new());

/// Like `check`, which reads two whole mount tables, but goes by a recent outcome if there is one. Blocks.
pub fn check_again(point: &Path, caller: Option<i32>) -> Result<()> {
    let key = mount_table::resolve(point)?.parent().and_then(mount_id).map(|parent| (caller, parent));
    if key.is_some_and(|key| locked(&PASSED).get(&key).is_some_and(|at| at.elapsed() < VALID_FOR)) {
        return Ok(());
    }
    check(point, caller)
}

/// Fails if a mount at `point` would be invisible to `caller`, whose process id is known only if it
/// shares this PID namespace. Blocks.
pub fn check(point: &Path, caller: Option<i32>) -> Result<()> {
    let (own, point) = (MountTable::read()?, mount_table::resolve(point)?);
    // In a chroot, the mount that holds the root is not listed.
    let Some(parent) = point.parent().and_then(|parent| own.above(parent)) else { return Ok(()) };
    let callers = caller.and_then(|caller| MountTable::of_process(caller).ok());
    let mut passed = locked(&PASSED);
    passed.retain(|key, at| at.elapsed() < VALID_FOR && *key != (caller, parent.id.into()));
    if reaches(parent, callers.as_ref()) {
        passed.insert((caller, parent.id.into()), Instant::now());
        return Ok(());
    }
    Err(HostError::MountRefused {
        what: format!("anything at {}", point.display()),
        problem: "kubelet would not see the mount, and the pod would write to the node's own disk; \
                  set the chart's node.kubeletDir to kubelet's --root-dir"
            .into(),
    })
}

/// Whether mounts under `parent` reach the caller. A container's root can be marked shared and yet have no peers, so
/// the caller must have a mount in the same peer group.
fn reaches(parent: &Mount, callers: Option<&MountTable>) -> bool {
    let Some(callers) = callers else { return parent.is_shared() };
    let receives = |mount: &Mount| parent.is_shared() && [mount.peer_group, mount.master].contains(&parent.peer_group);
    // Mount ids are unique across namespaces.
    callers.iter().any(|mount| mount.id == parent.id || receives(mount))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(id: u32, propagation: &str) -> MountTable {
        MountTable::parse(format!("{id} 1 8:1 / / rw {propagation} - ext4 /dev/sda1 rw").replace("  ", " ").as_bytes())
            .unwrap()
    }

    #[test]
    fn a_mount_reaches_its_own_namespace_its_peers_and_its_slaves() {
        for (own, callers, expected) in [
            ("", Some(table(1, "")), true),
            ("", Some(table(2, "")), false),
            ("shared:5", Some(table(2, "shared:5")), true),
            ("shared:5", Some(table(2, "master:5")), true),
            ("shared:6 master:5", Some(table(2, "shared:5")), false),
            ("master:5", Some(table(2, "shared:5")), false),
            ("shared:5", None, true),
            ("", None, false),
        ] {
            assert_eq!(reaches(table(1, own).iter().next().unwrap(), callers.as_ref()), expected, "{own}");
        }
    }
}
