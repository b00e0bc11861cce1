//! Samples the fill and the kernel's I/O counters of mounted volumes, for the node's report and the metrics. A sample
//! starts no program and causes no I/O.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    ledger::{Ledger, Role},
    nfs_sampler::NfsSampler,
    stats::{Stats, measure},
};
use crate::{
    host::{
        device::Device,
        mount_table::{Mount, MountTable},
    },
    metrics::{Metrics, TransferSample, VolumeSample},
    model::{
        activity::{Activity, Counters, Io},
        id::VolumeId,
        size::Bytes,
    },
    node::error::{NodeError, Result},
    work::tasks::{blocking, blocking_with},
};

struct Reading {
    mount: Mount,
    device: Device,
    counters: Option<Io<Counters>>,
}

pub struct Sampler {
    stats: Stats,
    metrics: Arc<Metrics>,
    earlier: HashMap<VolumeId, Reading>,
    nfs: NfsSampler,
    read_at: Instant,
}

impl Sampler {
    pub fn start(stats: Stats, metrics: Arc<Metrics>, interval: Duration) {
        let tasks = stats.cx.tasks.clone();
        let mut sampler =
            Self { stats, metrics, earlier: HashMap::new(), nfs: NfsSampler::default(), read_at: Instant::now() };
        tasks.background(async move {
            loop {
                if let Err(error) = sampler.sample().await {
                    tracing::warn!("cannot sample the volumes: {error}");
                }
                sleep(interval).await;
            }
        });
    }

    async fn sample(&mut self) -> Result<()> {
        let paths = mounted_paths(&self.stats.ledger);
        // With nothing to read, the agent keeps no thread for it.
        let readings = if paths.is_empty() { HashMap::new() } else { blocking(|| read_devices(paths)).await? };
        let elapsed = std::mem::replace(&mut self.read_at, Instant::now()).elapsed();
        let nfs_outcome = self.nfs.sample(&self.stats.ledger, &*self.stats.cx.store, elapsed).await;
        let (mut activity, mut samples) = (Activity::default(), Vec::new());
        let last = self.stats.health.activity().borrow().clone();
        for (id, reading) in &readings {
            let (key, record) = (id.to_string(), self.stats.cx.store.cache().find(id));
            let earlier = self.earlier.get(id).filter(|earlier| earlier.device == reading.device);
            if let Some((now, earlier)) = reading.counters.zip(earlier.and_then(|earlier| earlier.counters)) {
                activity.io.insert(key.clone(), now.rates_since(earlier, elapsed));
            }
            let fill = self.fill(id, reading).await;
            let percent = fill.map(|(percent, _)| percent).or(last.used.get(&key).copied());
            activity.used.extend(percent.map(|percent| (key.clone(), percent)));
            let Some(identity) = record.as_ref().map(|record| &record.identity) else { continue };
            let crowded = fill.filter(|(percent, _)| identity.settings.grow_at.is_some_and(|at| *percent >= at));
            activity.crowded.extend(crowded.map(|(_, size)| (key, size)));
            samples.push(volume_sample(identity.metric_labels(), percent, reading.counters));
        }
        for (id, traffic) in &self.nfs.volumes {
            activity.io.extend(traffic.rates.map(|rates| (id.to_string(), rates)));
            samples.extend(traffic.labels.clone().map(|labels| volume_sample(labels, None, Some(traffic.total))));
        }
        self.earlier = readings;
        self.stats.health.set_activity(activity);
        self.metrics.set_volumes(samples);
        nfs_outcome
    }

    /// How full the filesystem is, and the size that it was last grown to. `None` while the volume is being worked on:
    /// the two might not belong together, and a look at a mount can make its unmount fail.
    async fn fill(&self, id: &VolumeId, Reading { mount, .. }: &Reading) -> Option<(u8, Bytes)> {
        let Stats { cx, probes, .. } = &self.stats;
        let _lock = cx.locks.try_acquire(&id.to_string()).filter(|_| !mount.is_device_node())?;
        let (id, staging) = (id.clone(), mount.point.clone());
        // It may have been unmounted since the table was read.
        self.stats.ledger.at(&staging)?;
        let percent = probes.run(mount.clone(), measure).await.ok()?.percent()?;
        let fitted = blocking_with(cx, move |cx| Ok::<_, NodeError>(cx.marks.fitted(&id)?)).await.ok()?;
        Some((percent, fitted.unwrap_or(Bytes::MAX)))
    }
}

fn volume_sample(
    (namespace, name): (String, String),
    used_percent: Option<u8>,
    io: Option<Io<Counters>>,
) -> VolumeSample {
    let transfers = |Counters { requests, bytes, millis }| TransferSample { requests, bytes, millis };
    VolumeSample { namespace, name, used_percent, io: io.map(|Io { read, write }| [read, write].map(transfers)) }
}

/// A filesystem is read at its staging, and a block volume at one of its targets.
fn mounted_paths(ledger: &Ledger) -> BTreeMap<VolumeId, PathBuf> {
    let entries = [Role::Target, Role::Staging].into_iter().flat_map(|role| ledger.in_role(role));
    entries.filter_map(|entry| Some((entry.volume.local_volume()?.clone(), entry.path))).collect()
}

/// Blocks.
fn read_devices(paths: BTreeMap<VolumeId, PathBuf>) -> Result<HashMap<VolumeId, Reading>> {
    let table = MountTable::read()?;
    let read = |(id, path): (VolumeId, PathBuf)| {
        let mount = table.at(&path)?.clone();
        let device = Device::of(&mount)?;
        Some((id, Reading { counters: device.io_counters().as_deref().and_then(Io::parse), mount, device }))
    };
    Ok(paths.into_iter().filter_map(read).collect())
}
