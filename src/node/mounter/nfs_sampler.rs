//! Adds up what this node reads from and writes to each NFS volume, from the kernel's counters for its mounts. A share
//! is left out, since its server's device has the I/O of all nodes.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use super::ledger::{Entry, Ledger, Role};
use crate::{
    host::mount_table::read_statistics,
    model::{
        activity::{Counters, Io, Rates},
        id::VolumeId,
        record::Record,
    },
    node::error::Result,
    store::Store,
    work::tasks::blocking,
};

#[derive(Default)]
pub(super) struct NfsSampler {
    /// The last reading of each staging path. A volume that is granted to other claims has one for each.
    stagings: HashMap<PathBuf, Io<Counters>>,
    pub volumes: HashMap<VolumeId, Traffic>,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// This never falls, whichever of the volume's mounts come and go.
    pub total: Io<Counters>,
    /// `None` at the first sample.
    pub rates: Option<Io<Rates>>,
    /// The namespace and name for the metrics. `None` if the record is gone, or is still to be read.
    pub labels: Option<(String, String)>,
    has_read_record: bool,
}

impl NfsSampler {
    /// `elapsed` is the time since the last sample.
    pub async fn sample(&mut self, ledger: &Ledger, store: &dyn Store, elapsed: Duration) -> Result<()> {
        let of_directory = |entry: Entry| {
            let id = entry.volume.remote_volume().filter(|id| !id.is_local())?;
            Some((id.clone(), entry.path))
        };
        let staged: Vec<_> = ledger.in_role(Role::Staging).into_iter().filter_map(of_directory).collect();
        let statistics = if staged.is_empty() { HashMap::new() } else { blocking(read_statistics).await? };
        let read = |(id, path): (VolumeId, PathBuf)| Some((id, Io::parse_nfs(statistics.get(&path)?)?, path));
        self.add(staged.into_iter().filter_map(read), elapsed);

        // The record may be another agent's, and so not in this node's cache.
        for (id, traffic) in self.volumes.iter_mut().filter(|(_, traffic)| !traffic.has_read_record) {
            traffic.labels = store.find(id).await?.map(|Record { identity, .. }| identity.metric_labels());
            traffic.has_read_record = true;
        }
        Ok(())
    }

    fn add(&mut self, readings: impl IntoIterator<Item = (VolumeId, Io<Counters>, PathBuf)>, elapsed: Duration) {
        let Self { stagings, mut volumes } = std::mem::take(self);
        let mut gains: HashMap<VolumeId, Io<Counters>> = HashMap::new();
        for (id, now, path) in readings {
            let gain = gains.entry(id).or_default();
            *gain = gain.plus(now.since(stagings.get(&path).copied().unwrap_or_default()));
            self.stagings.insert(path, now);
        }
        for (id, gain) in gains {
            let earlier = volumes.remove(&id);
            let rates = earlier.is_some().then(|| gain.rates_since(Io::default(), elapsed));
            let earlier = earlier.unwrap_or_default();
            self.volumes.insert(id, Traffic { total: earlier.total.plus(gain), rates, ..earlier });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volumes_total_only_grows_as_its_mounts_come_and_go() {
        let (id, mut sampler) = (Record::example().id().clone(), NfsSampler::default());
        let mut sample = |writes: &[(&str, u64)]| {
            let reading = |&(path, requests): &(&str, u64)| {
                (id.clone(), Io { write: Counters { requests, ..Counters::default() }, ..Io::default() }, path.into())
            };
            sampler.add(writes.iter().map(reading), Duration::from_secs(1));
            sampler.volumes.get(&id).map(|it| (it.total.write.requests, it.rates.map(|rates| rates.write.iops)))
        };
        assert_eq!(sample(&[("/own", 100)]), Some((100, None)));
        assert_eq!(sample(&[("/own", 110), ("/granted", 5)]), Some((115, Some(15))));
        assert_eq!(sample(&[("/granted", 7)]), Some((117, Some(2))));
        assert_eq!(sample(&[("/granted", 3)]), Some((120, Some(3))), "it was mounted afresh");
        assert_eq!(sample(&[]), None);
    }
}
