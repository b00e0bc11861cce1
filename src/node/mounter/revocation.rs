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
    node::error::{NodeError, Result},
    store::Store,
    work::{
        clock,
        tasks::{Tasks, blocking_with},
    },
};

const INTERVAL: Duration = Duration::from_secs(15);
/// A pod that ends within its grace period is left to kubelet.
const PATIENCE_SECONDS: u32 = WITHDRAWAL_GRACE_SECONDS + 15;

struct PodMount {
    pod: Uuid,
    point: PathBuf,
    /// The least right that allows it.
    needs: Right,
}

struct Entitlement {
    right: Right,
    /// When it was lowered, in seconds since 1970, if that is on record.
    lowered_at: Option<i64>,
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

    /// `first_seen` has the mounts that were found without their right, and since when.
    async fn kill_overdue_pods(self: &Arc<Self>, first_seen: &mut HashMap<PathBuf, Instant>) -> Result<()> {
        let volumes = blocking_with(self, Self::revocable_mounts).await?;
        let (earlier, mut outcome) = (std::mem::take(first_seen), Ok(()));
        for (volume, mounts) in volumes {
            let Entitlement { right, lowered_at } = match self.entitlement(&volume).await {
                Ok(Some(entitlement)) => entitlement,
                unknown => {
                    outcome = outcome.and(unknown.map(drop));
                    continue;
                }
            };
            for PodMount { pod, point, .. } in mounts.into_iter().filter(|mount| mount.needs > right) {
                let since = earlier.get(&point).copied().unwrap_or_else(Instant::now);
                first_seen.insert(point, since);
                let is_overdue = since.elapsed().as_secs() >= PATIENCE_SECONDS.into()
                    || lowered_at.is_some_and(|then| clock::now().saturating_sub(then) >= PATIENCE_SECONDS.into());
                if is_overdue {
                    match blocking_with(self, move |this| cgroup::kill_pod(&this.cgroup_root, pod)).await {
                        Ok(true) => {
                            tracing::warn!(volume = volume.to_string(), %pod, "killed a pod that kept its withdrawn access")
                        }
                        killed => outcome = outcome.and(killed.map(drop).map_err(NodeError::from)),
                    }
                }
            }
        }
        outcome
    }

    /// The pods' mounts of volumes that their namespaces do not own, by handle. It blocks.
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

    /// A live read. `None` if the volume's record is lost, which withdraws nothing.
    async fn entitlement(&self, volume: &MountKey) -> Result<Option<Entitlement>> {
        let dropped = Entitlement { right: Right::Withdrawn, lowered_at: None };
        if let MountKey::Granted { volume: id, claim_uid: claim } = volume {
            let of = |grant: &Grant| Entitlement { right: grant.right, lowered_at: grant.evict_until };
            return Ok(self.store.find(id).await?.map(|record| record.grant(claim).map_or(dropped, of)));
        }
        // Agents may list PersistentVolumes, but not get them.
        let (api, named) = (
            Api::<PersistentVolume>::all(self.client.clone()),
            ListParams::default().fields(&format!("metadata.name={volume}")),
        );
        let found = call("read PersistentVolume", volume, api.list(&named)).await?;
        Ok(Some(match found.items.first().map(|found| found.annotations().get(WITHDRAWN_AT)) {
            None => dropped,
            Some(Some(time)) => Entitlement { lowered_at: time.parse().ok(), ..dropped },
            Some(None) => Entitlement { right: Right::ReadWrite, lowered_at: None },
        }))
    }
}

fn is_revocable(volume: &MountKey) -> bool {
    match volume {
        MountKey::Granted { .. } => true,
        MountKey::Static(handle) => consumer_namespace(handle).is_some(),
        MountKey::Own(_) | MountKey::ShareClient(_) => false,
    }
}

/// kubelet publishes at `pods/UID/volumes/kubernetes.io~csi/NAME/mount`.
fn pod_at(target: &Path) -> Option<Uuid> {
    target.ancestors().nth(4)?.file_name()?.to_str()?.parse().ok()
}
