//! Answers a gate that holds I/O. A gate opens only once the record is without its link; on a node that has lost the
//! volume, only once its pods have been killed.
//!
//! The guard takes no lock and starts no process, since whoever holds the volume's lock may be waiting for that very I/O.
//! It starts before the rest of the agent, and ends after it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use uuid::Uuid;

use super::records::ReplicaRecords;
use crate::{
    host::{
        cgroup,
        device::Device,
        device_mapper::{self, Events},
        error::HostError,
        mount_table::MountTable,
    },
    model::{
        id::VolumeId,
        record::{Record, legs},
        replication::{Replication, membership::Membership},
    },
    node::error::Result,
    storage::{
        replica::{
            array::Array,
            gate::{Gate, Standing},
            names,
        },
        stack::layer::volume_on,
    },
    store::cache::Change,
    work::{
        clock,
        queue::{Queue, Requeue},
        tasks::{Tasks, blocking, blocking_with},
    },
};

/// Writes are waiting, so the pause does not grow.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How often the only current leg is tried again, if it fails.
const LAST_LEG_INTERVAL: Duration = Duration::from_secs(5);

/// Each volume's devices, and how many events each has had.
type Devices = BTreeMap<VolumeId, BTreeMap<String, u32>>;

pub struct Guard {
    pub records: Arc<ReplicaRecords>,
    pub cgroup_root: PathBuf,
}

impl Guard {
    pub fn start(self: Arc<Self>, tasks: &Tasks) {
        let (tasks, records) = (tasks.beyond_shutdown(), self.records.clone());
        let queue = Queue::start(&tasks, usize::MAX, move |id| self.clone().answer(id));
        let (woken, mut changes) = (queue.clone(), records.store.cache().follow_all());
        tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                let members = |record: &Option<Arc<Record>>| record.as_ref().and_then(|it| it.members().cloned());
                if let Some(record) = after.as_ref().or(before.as_ref()).filter(|_| members(&before) != members(&after))
                {
                    woken.push(record.id().clone());
                }
            }
        });
        tasks.background(async move {
            loop {
                let (queue, records) = (queue.clone(), records.clone());
                if let Err(error) = blocking(move || follow_events(&queue, &records)).await {
                    tracing::warn!("{error}");
                }
                tokio::time::sleep(LAST_LEG_INTERVAL).await;
            }
        });
    }

    async fn answer(self: Arc<Self>, id: VolumeId) -> Requeue {
        let mut last_error = String::new();
        while let Err(error) = self.look(&id).await {
            if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                tracing::warn!(volume = %id, "its writes may be waiting: {error}");
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Requeue::No
    }

    async fn look(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        // A link is in the record before its gate is made, so one that a later read lacks has been cut.
        let (gates, node) = (closed_gates(id).await?, &self.records.node);
        let cached = self.records.store.cache().find(id);
        let is_in_order = |members: &Membership| {
            let is_passing = |(gate, standing): &(Gate, Standing)| {
                *standing == Standing::Passing && members.linked_by(&gate.link).is_some()
            };
            members.primary_on(node).is_some() && gates.iter().all(is_passing)
        };
        if gates.is_empty() || cached.as_deref().and_then(Record::members).is_some_and(is_in_order) {
            return Ok(());
        }
        let holding: Vec<&str> =
            gates.iter().filter(|(_, standing)| *standing == Standing::Holding).map(|(gate, _)| &*gate.link).collect();
        let let_go = |record: &mut Record| {
            let_go_of(record, node, &holding, clock::now());
            Ok(())
        };
        let record = self.records.amend(id, let_go).await?;
        let members = record.members().cloned().unwrap_or_default();
        let gates: Vec<Gate> = gates.iter().map(|(gate, _)| gate.clone()).collect();
        if members.primary_on(node).is_none() || !has_all_current(id, &members).await? {
            self.stand_down(id, gates).await?;
            self.records.wake(id);
            return Ok(());
        }
        let (kept, cut): (Vec<Gate>, Vec<Gate>) =
            gates.into_iter().partition(|it| members.linked_by(&it.link).is_some());
        if !cut.is_empty() {
            blocking(move || cut.iter().try_for_each(Gate::open)).await?;
            let current: Vec<&str> = members.current().map(|leg| leg.node.as_str()).collect();
            tracing::warn!(volume = %id, ?current, "going on without a leg");
            self.records.wake(id);
        }
        if let Some(last) = kept.into_iter().find(|gate| holding.contains(&&*gate.link)) {
            tracing::error!(volume = %id, "its only current leg fails, so its I/O waits; see `dmesg`");
            tokio::time::sleep(LAST_LEG_INTERVAL).await;
            blocking(move || last.retry()).await?;
        }
        Ok(())
    }

    /// Opening the gates makes md acknowledge each held write that has reached any leg, so no writer may live to hear
    /// of it. A process that starts after the gates are shut reaches no leg.
    async fn stand_down(self: &Arc<Self>, id: &VolumeId, gates: Vec<Gate>) -> Result<()> {
        let id = id.clone();
        blocking_with(self, move |this| {
            gates.iter().try_for_each(Gate::shut)?;
            for pod in pods_with(&id)? {
                if cgroup::kill_pod(&this.cgroup_root, pod)? {
                    tracing::warn!(volume = %id, %pod, "killed a pod, since this node has lost its volume");
                }
            }
            Ok(gates.iter().try_for_each(Gate::open)?)
        })
        .await
    }
}

/// Cuts the links whose gates are `holding`. If that would leave no current leg, and one of them is on another node,
/// gives the volume up: it may be this node that is cut off, and a leg that has restarted has lost what was not flushed.
fn let_go_of(record: &mut Record, node: &str, holding: &[&str], now: i64) {
    let Some(members) = record.members().filter(|members| members.primary_on(node).is_some()).cloned() else { return };
    let has_failed = |link: &Option<String>| link.as_deref().is_some_and(|link| holding.contains(&link));
    if members.current().all(|leg| has_failed(&leg.link)) && !members.is_last_current(node) {
        record.edit_replication(Replication::depose);
        return;
    }
    for (link, leg) in holding.iter().filter_map(|link| Some((link, members.linked_by(link)?))) {
        if record.edit_replication(|replication| replication.members.cut(link)) == Some(true) {
            record.status.leg_mut(&leg.node).report.note_cut(now);
        }
    }
    legs::settle_home(record);
}

/// The volume's gates that are not open.
async fn closed_gates(id: &VolumeId) -> Result<Vec<(Gate, Standing)>, HostError> {
    let id = id.clone();
    blocking(move || {
        let gates = Gate::all(&id)?.into_iter().map(|gate| gate.standing().map(|standing| (gate, standing)));
        gates.filter(|found| !matches!(found, Ok((_, Standing::Open)))).collect()
    })
    .await
}

/// Whether a running array writes to every current leg. Otherwise the record is of another term than the array.
async fn has_all_current(id: &VolumeId, members: &Membership) -> Result<bool, HostError> {
    let (array, links) = (Array(id.clone()), members.current().map(|leg| leg.link.clone()).collect::<Vec<_>>());
    blocking(move || {
        let (is_running, gates) = (array.top()?.size().is_some(), Gate::all(&array.0)?);
        Ok(!is_running || links.iter().all(|link| gates.iter().any(|gate| Some(&gate.link) == link.as_ref())))
    })
    .await
}

/// The pods that have the volume, by the UID that kubelet puts into the paths of their mounts. Blocks.
fn pods_with(id: &VolumeId) -> Result<BTreeSet<Uuid>, HostError> {
    let table = MountTable::read()?;
    let is_its = |device: Device| volume_on(&device).as_ref() == Some(id);
    let mounts = table.iter().filter(|mount| !mount.is_nfs() && Device::of(mount).is_some_and(is_its));
    Ok(mounts.flat_map(|mount| uids_in(&mount.point)).collect())
}

fn uids_in(path: &Path) -> impl Iterator<Item = Uuid> {
    path.iter().filter_map(|part| part.to_str()?.parse().ok())
}

/// Wakes the guard and the keeper for each volume whose devices have changed or had an event. Blocks until an error.
fn follow_events(guard: &Queue<VolumeId>, records: &ReplicaRecords) -> Result<(), HostError> {
    let (events, mut before) = (Events::open()?, Devices::new());
    loop {
        let mut now = Devices::new();
        for (device, count) in device_mapper::list()? {
            if let Some((volume, part)) = names::parse_device(&device.0) {
                now.entry(volume).or_default().insert(part.into(), count);
            }
        }
        for id in now.keys().chain(before.keys()).filter(|id| now.get(id) != before.get(id)) {
            guard.push(id.clone());
            records.wake(id);
        }
        before = now;
        events.wait()?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::replication::membership::Primary;

    /// The current legs, the home and the primary, after the links that are named after these nodes have failed.
    fn after(legs: &[&str], primary: &str, holding: &[&str]) -> String {
        let (mut record, mut links) = (legs::example(legs), legs.iter());
        let new = Primary { node: primary.into(), address: [10, 0, 0, 1].into(), for_pods: true };
        record.edit_replication(|it| it.members.promote(new, || links.next().unwrap().to_string()));
        let_go_of(&mut record, "a", holding, 0);
        let members = record.members().unwrap();
        let current: String = members.current().map(|leg| leg.node.as_str()).collect();
        format!(
            "{current} at {} by {}",
            record.placement.node,
            members.primary.as_ref().map_or("nobody", |it| &it.node)
        )
    }

    #[test]
    fn a_primary_goes_on_while_it_reaches_a_current_leg() {
        assert_eq!(after(&["a", "b", "c"], "a", &["b", "c"]), "a at a by a");
        assert_eq!(after(&["a", "b"], "a", &["a"]), "b at b by a");
    }

    #[test]
    fn it_gives_the_volume_up_when_it_reaches_none_unless_its_own_is_the_only_one() {
        assert_eq!(after(&["a", "b"], "a", &["a", "b"]), "ab at a by nobody");
        assert_eq!(after(&["b"], "a", &["b"]), "b at b by nobody");
        assert_eq!(after(&["a"], "a", &["a"]), "a at a by a");
    }

    #[test]
    fn a_node_that_is_not_the_primary_changes_nothing() {
        assert_eq!(after(&["a", "b"], "b", &["b"]), "ab at a by b");
    }
}
