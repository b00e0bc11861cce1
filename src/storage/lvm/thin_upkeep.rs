//! Keeps a thin pool fit for use: creates it, turns on zeroing, and grows it before writes need the space.

use std::sync::Arc;

use super::{
    group::{VolumeGroup, exactly},
    report::{Report, Volume},
};
use crate::{
    host::error::HostError,
    model::{config::PoolConfig, size::Bytes},
    storage::error::Result,
};

const GROW_DATA_PERCENT: f64 = 80.0;
const GROW_METADATA_PERCENT: f64 = 70.0;
/// LVM's own estimate of the metadata that one mapped chunk takes.
const METADATA_PER_CHUNK: u64 = 64;
/// The largest metadata size, a little under the kernel's limit.
const MAX_METADATA: Bytes = Bytes::mib(16_128);

/// The steps of upkeep, in order. Metadata grows before data, which may take all that the group has left.
#[derive(Clone, Copy)]
enum Step {
    Create,
    Zero,
    Queue,
    GrowMetadata,
    GrowData,
}

const STEPS: [Step; 5] = [Step::Create, Step::Zero, Step::Queue, Step::GrowMetadata, Step::GrowData];

enum Action {
    Run(&'static str, Vec<String>),
    /// An option of `lvextend`, and the size to add.
    Extend(&'static str, Bytes),
}

/// How full a thin pool is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Usage {
    pub size: Bytes,
    pub data_percent: f64,
    pub metadata_percent: f64,
}

impl Usage {
    fn of(pool: &Volume) -> Self {
        Self { size: pool.size, data_percent: pool.data_percent, metadata_percent: pool.metadata_percent }
    }

    pub fn used(self) -> Bytes {
        self.size.times(self.data_percent / 100.0)
    }

    /// Whether the data should grow. `burst` is what writers are expected to take in the next few seconds.
    pub fn is_short_of_data(self, burst: Bytes) -> bool {
        self.data_percent >= GROW_DATA_PERCENT || self.used().plus(burst) > self.size
    }

    pub fn is_short_of_metadata(self) -> bool {
        self.metadata_percent >= GROW_METADATA_PERCENT
    }

    /// How much data space to add. A pool cannot shrink, so a burst counts only as far as the pool's
    /// volumes can hold it.
    fn data_wanted(self, promised: Bytes, burst: Bytes) -> Bytes {
        let burst = burst.min(promised.minus(self.used()));
        if self.is_short_of_data(burst) { self.size.times(0.3).max(burst) } else { Bytes(0) }
    }
}

/// The parts of a thin pool that its upkeep works with.
pub(super) struct Upkeep<'a> {
    pub group: &'a VolumeGroup,
    pub name: &'a str,
    pub config: PoolConfig,
    /// How much of the group's free space another pool has promised.
    pub withheld: &'a (dyn Fn() -> Bytes + Send + Sync),
}

impl Upkeep<'_> {
    /// The free space of the group that the pool may take.
    pub(super) fn room_in(&self, report: &Report) -> Bytes {
        report.free.minus((self.withheld)()).round_down(report.extent)
    }

    pub(super) fn is_due(&self, report: &Report) -> bool {
        STEPS.into_iter().any(|step| self.action(step, report, Bytes(0)).is_some())
    }

    /// Runs the steps that are due, and returns a fresh report. A step that fails is only logged: the other steps may
    /// still help, the pool's volumes must stay reachable, and its fullness is reported anyway.
    pub(super) async fn carry_out(&self, burst: Bytes) -> Result<Arc<Report>> {
        let _extents = self.group.lock_extents().await;
        let mut report = self.group.read().await?;
        for step in STEPS {
            let outcome = match self.action(step, &report, burst) {
                Some(Action::Run(command, args)) => self.run(command, &args).await,
                Some(Action::Extend(option, size)) => self.extend(option, size, report.extent).await,
                None => continue,
            };
            match outcome {
                Ok(()) => report = self.group.read().await?,
                Err(error) => tracing::warn!(pool = self.config.name, "{error}"),
            }
        }
        Ok(report)
    }

    fn action(&self, step: Step, report: &Report, burst: Bytes) -> Option<Action> {
        let (group, path) = (self.group, self.group.path(self.name));
        let run = |command, args: &[&str]| Action::Run(command, args.iter().map(ToString::to_string).collect());
        let Some(pool) = report.volume(self.name) else {
            // The last tenth of the group is left for the metadata to grow into.
            let chunk = exactly(chunk_size_for(report.free));
            let size = ["--extents", "90%FREE", "--chunksize", &chunk];
            let args = [&["--type", "thin-pool", "--zero", "y", "--name", self.name, &group.name], &size[..]].concat();
            return (matches!(step, Step::Create) && group.is_ours(report)).then(|| run("lvcreate", &args));
        };
        if !pool.is_thin_pool() {
            return None;
        }
        let (promised, room) = (report.thin_sizes(self.name).sum(), self.room_in(report));
        let more_data = Usage::of(pool).data_wanted(promised, burst).round_up(report.extent).min(room);
        match step {
            Step::Create => None,
            // Without zeroing, the first write to a chunk uncovers what an earlier volume left in the rest of it.
            // Clearing volumes beforehand is not enough, since a discard gives a chunk back.
            Step::Zero => (!pool.zeroes_new_chunks()).then(|| run("lvchange", &["--zero", "y", &path])),
            Step::Queue => {
                let can_fill = promised > pool.size || self.config.overprovision_ratio > 1.0;
                (pool.fails_when_full() && can_fill && room > Bytes(0))
                    .then(|| run("lvchange", &["--errorwhenfull", "n", &path]))
            }
            Step::GrowMetadata => {
                let data = pool.size.plus(more_data);
                let needed = report
                    .chunk_size(self.name)
                    .map_or(Bytes(0), |chunk| metadata_for(data, report.thin_sizes(self.name), chunk));
                let wanted = metadata_wanted(Usage::of(pool), pool.metadata_size, needed).round_up(report.extent);
                // LVM keeps a spare as large as the metadata, and grows it too.
                let most = room.times(0.5).min(MAX_METADATA.minus(pool.metadata_size)).round_down(report.extent);
                Some(wanted.min(most)).filter(|size| size.0 > 0).map(|size| Action::Extend("--poolmetadatasize", size))
            }
            Step::GrowData => (more_data > Bytes(0)).then_some(Action::Extend("--size", more_data)),
        }
    }

    /// Runs `lvextend`. A pool on stripes or mirrors cannot use all of the group's free space, so
    /// smaller sizes are tried too.
    async fn extend(&self, option: &str, size: Bytes, extent: Bytes) -> Result<(), HostError> {
        let mut sizes = [1, 2, 8, 64].map(|part| Bytes(size.0 / part).round_down(extent).max(extent)).to_vec();
        sizes.dedup();
        let mut outcome = Ok(());
        for size in sizes {
            let args = [option.into(), format!("+{}", exactly(size)), self.group.path(self.name)];
            outcome = self.run("lvextend", &args).await;
            if !matches!(&outcome, Err(HostError::Command { output, .. }) if output.contains("Insufficient")) {
                break;
            }
        }
        outcome
    }

    async fn run(&self, command: &str, args: &[String]) -> Result<(), HostError> {
        self.group.lvm.command(command).args(args).run().await?;
        tracing::info!(pool = self.config.name, "ran {command} {}", args.join(" "));
        Ok(())
    }
}

/// The chunk size for a pool of `size`. A first write to a chunk, and the first after each snapshot, zeroes or copies
/// all of it. So this is the smallest that lets the pool grow fourfold before its metadata reaches the limit.
pub(super) fn chunk_size_for(size: Bytes) -> Bytes {
    let chunks = MAX_METADATA.0 / 4 / METADATA_PER_CHUNK;
    Bytes(size.0.div_ceil(chunks).next_power_of_two().clamp(64 << 10, 1 << 30))
}

/// The metadata size that is enough whatever is written. Writes do not wait for metadata as they do for data: they fail
/// the moment it runs out. Snapshots share chunks, and yet each can come to have mappings of its own.
fn metadata_for(data: Bytes, volumes: impl Iterator<Item = Bytes>, chunk: Bytes) -> Bytes {
    let mapped = volumes.map(|size| size.min(data)).sum::<Bytes>().max(data);
    Bytes((mapped.0 / chunk.0).saturating_mul(METADATA_PER_CHUNK))
}

fn metadata_wanted(usage: Usage, size: Bytes, needed: Bytes) -> Bytes {
    // A quarter more than is needed, so that the next volume does not call for another step.
    let ahead = if needed > size { needed.times(1.25).minus(size) } else { Bytes(0) };
    if usage.is_short_of_metadata() { ahead.max(size) } else { ahead }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_grows_when_it_is_nearly_full_or_a_burst_that_its_volumes_can_hold_would_fill_it() {
        let wanted = |data_percent, promised, burst| {
            Usage { size: Bytes(1000), data_percent, metadata_percent: 0.0 }
                .data_wanted(Bytes(promised), Bytes(burst))
                .0
        };
        assert_eq!([wanted(50.0, 9000, 400), wanted(80.0, 9000, 0), wanted(50.0, 9000, 2000)], [0, 300, 2000]);
        assert_eq!([wanted(50.0, 1000, 2000), wanted(50.0, 1200, 2000)], [0, 700]);
    }

    #[test]
    fn metadata_covers_the_whole_pool_and_every_snapshot() {
        let needed = |volumes: &[u64]| {
            metadata_for(Bytes::mib(1024), volumes.iter().map(|mib| Bytes::mib(*mib)), Bytes(64 << 10))
        };
        assert_eq!([needed(&[]), needed(&[512; 6]), needed(&[1 << 20])], [1, 3, 1].map(Bytes::mib));
    }

    #[test]
    fn chunks_stay_small_on_disks_of_terabytes() {
        let chunks = [1_000_000_000, 4_000_000_000_000, 16_000_000_000_000, 60_000_000_000_000]
            .map(|size| chunk_size_for(Bytes(size)).0 >> 10);
        assert_eq!(chunks, [64, 64, 256, 1024]);
    }
}
