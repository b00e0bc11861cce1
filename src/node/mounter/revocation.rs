//! Kills the pods that still have a mount after their namespace's right to it has been withdrawn. Runs on every node.
//!
//! The controller deletes such pods, but their namespace can outlast that: kubelet does not shorten a grace period that
//! has begun, and the containers of a pod that was deleted by force run on where the controller cannot see them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::time::Instant;
use uuid::Uuid;

use super::ledger::{Ledger, Role};
use crate::{
    host::{cgroup, mount_table::MountTable},
    kube::api::call,
    model::{
        grant::{Grant, Right, WITHDRAWAL_GRACE_SECONDS, WITHDRAWN_AT, consumer_namespace},
        mount_key::MountKey,
    },
    node::error::Result,
    store::Store,
    work::{
        clock,
        tasks::{Tasks, blocking_with},
    },
};

const INTERVAL: Duration = Duration::from_secs(15);
/// A pod that ends within its grace period is left to kubelet.
const KILL_DELAY_SECONDS: u32 = WITHDRAWAL_GRACE_SECONDS + 15;

struct PodMount {
    pod: Uuid,
    point: PathBuf,
    /// The least right that allows the mount.
    needs: Right,
}

/// What a namespace may do with a volume that it does not own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entitlement {
    right: Right,
    /// When the right was lowered, in seconds since 1970, if that is on record.
    lowered_at: Option<i64>,
}

impl Entitlement {
    /// The grant or the PersistentVolume is gone.
    const DROPPED: Self = Self { right: Right::Withdrawn, lowered_at: None };

    fn of_grant(grant: &Grant) -> Self {
        Self { right: grant.right, lowered_at: grant.evict_until }
    }

    /// `withdrawn_at` is the annotation of that name on a shared volume's PersistentVolume.
    fn of_annotation(withdrawn_at: Option<&str>) -> Self {
        match withdrawn_at {
            Some(time) => Self { right: Right::Withdrawn, lowered_at: time.parse().ok() },
            None => Self { right: Right::ReadWrite, lowered_at: None },
        }
    }

    /// Whether to kill a pod whose mount this agent has seen without its right for `seen_for`.
    fn is_overdue(self, seen_for: Duration, now: i64) -> bool {
        seen_for.as_secs() >= KILL_DELAY_SECONDS.into()
            || self.lowered_at.is_some_and(|then| now.saturating_sub(then) >= KILL_DELAY_SECONDS.into())
    }
}

pub struct Revoker {
    pub client: Client,
    pub store: Arc<dyn Store>,
    pub ledger: Arc<Ledger>,
    pub cgroup_root: PathBuf,
}

impl Revoker {
    pub fn start(self: Arc<Self>, tasks: &Tasks) {
        tasks.background(async move {
            let mut first_seen = HashMap::new();
            loop {
                if let Err(error) = self.kill_overdue_pods(&mut first_seen).await {
                    tracing::warn!("cannot look for mounts whose access is withdrawn: {error}");
                }
                tokio::time::sleep(INTERVAL).await;
            }
        });
    }

    /// Kills the pods whose time is up. `first_seen` has the mounts that were found without their right, and since
    /// when.
    async fn kill_overdue_pods(self: &Arc<Self>, first_seen: &mut HashMap<PathBuf, Instant>) -> Result<()> {
        let volumes = blocking_with(self, Self::revocable_mounts).await?;
        let (earlier, mut outcome) = (std::mem::take(first_seen), Ok(()));
        for (volume, mounts) in volumes {
            let entitlement = match self.entitlement(&volume).await {
                Ok(Some(entitlement)) => entitlement,
                unknown => {
                    outcome = outcome.and(unknown.map(drop));
                    continue;
                }
            };
            for PodMount { pod, point, .. } in mounts.into_iter().filter(|mount| mount.needs > entitlement.right) {
                let since = earlier.get(&point).copied().unwrap_or_else(Instant::now);
                first_seen.insert(point, since);
                if entitlement.is_overdue(since.elapsed(), clock::now()) {
                    outcome = outcome.and(self.kill(&volume, pod).await);
                }
            }
        }
        outcome
    }

    /// The pods' mounts of volumes that their namespaces do not own, by volume. Blocks.
    fn revocable_mounts(&self) -> Result<HashMap<MountKey, Vec<PodMount>>> {
        let mut volumes = HashMap::<_, Vec<_>>::new();
        if !self.ledger.in_role(Role::Target).iter().any(|entry| is_revocable(&entry.volume)) {
            return Ok(volumes);
        }
        for mount in MountTable::read()?.iter().filter(|mount| mount.is_nfs()) {
            let entry = self.ledger.at(&mount.point).filter(|entry| entry.role == Role::Target);
            let Some((entry, pod)) = entry.zip(pod_at(&mount.point)) else { continue };
            if is_revocable(&entry.volume) {
                let needs = if mount.is_read_only() { Right::ReadOnly } else { Right::ReadWrite };
                volumes.entry(entry.volume).or_default().push(PodMount { pod, point: entry.path, needs });
            }
        }
        Ok(volumes)
    }

    async fn kill(self: &Arc<Self>, volume: &MountKey, pod: Uuid) -> Result<()> {
        if blocking_with(self, move |this| cgroup::kill_pod(&this.cgroup_root, pod)).await? {
            tracing::warn!(volume = volume.to_string(), %pod, "killed a pod that kept its withdrawn access");
        }
        Ok(())
    }

    /// Reads the entitlement live. `None` if the volume's record is lost, which withdraws nothing.
    async fn entitlement(&self, volume: &MountKey) -> Result<Option<Entitlement>> {
        if let MountKey::Granted { volume: id, claim_uid } = volume {
            let record = self.store.find(id).await?;
            return Ok(record.map(|record| record.grant(claim_uid).map_or(Entitlement::DROPPED, Entitlement::of_grant)));
        }
        // Agents may list PersistentVolumes, but not get them.
        let api = Api::<PersistentVolume>::all(self.client.clone());
        let named = ListParams::default().fields(&format!("metadata.name={volume}"));
        let found = call("read PersistentVolume", volume, api.list(&named)).await?;
        Ok(Some(found.items.first().map_or(Entitlement::DROPPED, |found| {
            Entitlement::of_annotation(found.annotations().get(WITHDRAWN_AT).map(String::as_str))
        })))
    }
}

fn is_revocable(volume: &MountKey) -> bool {
    match volume {
        MountKey::Granted { .. } => true,
        MountKey::Static(handle) => consumer_namespace(handle).is_some(),
        MountKey::Own(_) | MountKey::ShareClient(_) => false,
    }
}

/// The UID of the pod that `target` belongs to. kubelet publishes at `pods/UID/volumes/kubernetes.io~csi/NAME/mount`.
fn pod_at(target: &Path) -> Option<Uuid> {
    target.ancestors().nth(4)?.file_name()?.to_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_killed_once_either_clock_has_passed_its_grace_period() {
        let (delay, now) = (Duration::from_secs(KILL_DELAY_SECONDS.into()), 1000 + i64::from(KILL_DELAY_SECONDS));
        let lowered = Entitlement::of_annotation(Some("1000"));
        assert!(!lowered.is_overdue(Duration::ZERO, now - 1));
        assert!(lowered.is_overdue(Duration::ZERO, now));
        // The controller's clock is ahead of this node's.
        assert!(lowered.is_overdue(delay, 0));
        assert!(!Entitlement::DROPPED.is_overdue(delay.saturating_sub(Duration::from_secs(1)), i64::MAX));
        assert!(Entitlement::DROPPED.is_overdue(delay, 0));
    }

    #[test]
    fn an_unreadable_time_still_withdraws_access() {
        assert_eq!(Entitlement::of_annotation(Some("soon")), Entitlement::DROPPED);
        assert_eq!(Entitlement::of_annotation(None).right, Right::ReadWrite);
    }

    #[test]
    fn a_pod_is_known_by_its_target_path() {
        let uid = "0c5f1f0e-8a55-4b0b-9d39-6f3d1c1f7a10";
        let target = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~csi/data/mount");
        assert_eq!(pod_at(Path::new(&target)), Some(uid.parse().unwrap()));
        assert_eq!(pod_at(Path::new("/mnt/data")), None);
    }
}
