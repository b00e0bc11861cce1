//! How full and how busy a node's mounted volumes are.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::size::Bytes;

const SECTOR_BYTES: u64 = 512;

/// Each map is by volume id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Activity {
    /// How full each mounted local filesystem is, in percent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, i32>")]
    pub used: BTreeMap<String, u8>,
    /// The filesystems that are as full as their growAt, each with the size in bytes that it was last grown to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub crowded: BTreeMap<String, Bytes>,
    /// The I/O of each mounted local or NFS volume, between the last two samples.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub io: BTreeMap<String, Io<Rates>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Io<T> {
    pub read: T,
    pub write: T,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rates {
    #[schemars(with = "i64")]
    pub iops: u64,
    pub bytes_per_second: Bytes,
    /// The mean time of a request, in microseconds.
    #[schemars(with = "i64")]
    pub latency_micros: u64,
}

impl Io<Rates> {
    /// The I/O of two nodes together.
    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Rates, b: Rates| {
            let iops = a.iops.saturating_add(b.iops);
            let micros =
                a.iops.saturating_mul(a.latency_micros).saturating_add(b.iops.saturating_mul(b.latency_micros));
            Rates {
                iops,
                bytes_per_second: a.bytes_per_second.plus(b.bytes_per_second),
                latency_micros: micros.checked_div(iops).unwrap_or_default(),
            }
        };
        Self { read: sum(self.read, other.read), write: sum(self.write, other.write) }
    }
}

/// What the kernel has counted since a device was set up, or an NFS volume was mounted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub requests: u64,
    pub bytes: u64,
    pub millis: u64,
}

impl Io<Counters> {
    /// Reads a device's `stat` in sysfs.
    pub fn parse(stat: &str) -> Option<Self> {
        let numbers: Vec<u64> = stat.split_whitespace().map(str::parse).collect::<Result<_, _>>().ok()?;
        let counters = |first: usize| match *numbers.get(first..first + 4)? {
            [requests, _merged, sectors, millis] => {
                Some(Counters { requests, bytes: sectors.saturating_mul(SECTOR_BYTES), millis })
            }
            _ => None,
        };
        Some(Self { read: counters(0)?, write: counters(4)? })
    }

    /// Reads an NFS mount's part of `mountstats`.
    pub fn parse_nfs(statistics: &str) -> Option<Self> {
        let column = |row: &str, index: usize| {
            let numbers = statistics.lines().find_map(|line| line.trim_start().strip_prefix(row)?.strip_prefix(':'))?;
            numbers.split_whitespace().nth(index)?.parse::<u64>().ok()
        };
        // A procedure's first number is its calls, and its eighth their milliseconds from start to end.
        let counters = |procedures: &[&str], bytes_column: usize| {
            let sum = |index| procedures.iter().filter_map(|row| column(row, index)).reduce(u64::saturating_add);
            Some(Counters { requests: sum(0)?, bytes: column("bytes", bytes_column)?, millis: sum(7)? })
        };
        // These two columns are what went to and from the server. NFS 4.2 has a second way to read.
        Some(Self { read: counters(&["READ", "READ_PLUS"], 4)?, write: counters(&["WRITE"], 5)? })
    }

    pub fn plus(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }

    /// What has been counted after `earlier`, or all of it if the counting has begun again.
    pub fn since(self, earlier: Self) -> Self {
        let has_begun_again =
            self.read.requests < earlier.read.requests || self.write.requests < earlier.write.requests;
        if has_begun_again { self } else { self.with(earlier, u64::saturating_sub) }
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let each = |a: Counters, b: Counters| Counters {
            requests: combine(a.requests, b.requests),
            bytes: combine(a.bytes, b.bytes),
            millis: combine(a.millis, b.millis),
        };
        Self { read: each(self.read, other.read), write: each(self.write, other.write) }
    }

    pub fn rates_since(self, earlier: Self, elapsed: Duration) -> Io<Rates> {
        Io { read: self.read.rates_since(earlier.read, elapsed), write: self.write.rates_since(earlier.write, elapsed) }
    }
}

impl Counters {
    /// Rates are rounded up, so that only an idle volume shows zero.
    fn rates_since(self, earlier: Self, elapsed: Duration) -> Rates {
        let per_second = |count: u64| {
            u64::try_from((u128::from(count) * 1000).div_ceil(elapsed.as_millis().max(1))).unwrap_or_default()
        };
        let requests = self.requests.saturating_sub(earlier.requests);
        // The kernel prints only 32 bits of the time, which a busy device soon passes.
        let millis = self.millis.wrapping_sub(earlier.millis) & u64::from(u32::MAX);
        Rates {
            iops: per_second(requests),
            bytes_per_second: Bytes(per_second(self.bytes.saturating_sub(earlier.bytes))),
            latency_micros: (millis * 1000).checked_div(requests).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_come_from_two_readings_even_if_the_time_has_wrapped() {
        let earlier = Io::parse("  100 7 800 50   10 0 80 4294967290 0 1 2").unwrap();
        let later = Io::parse("  300 9 2400 150  11 0 88 4 0 1 2 0 0 0 0").unwrap();
        let Io { read, write } = later.rates_since(earlier, Duration::from_secs(2));
        assert_eq!(read, Rates { iops: 100, bytes_per_second: Bytes(409_600), latency_micros: 500 });
        assert_eq!(write, Rates { iops: 1, bytes_per_second: Bytes(2048), latency_micros: 10_000 });
        assert_eq!(earlier.rates_since(later, Duration::ZERO), Io::default());
        assert_eq!(Io::parse("1 2 3"), None);
    }

    #[test]
    fn nfs_counts_both_kinds_of_read_and_no_other_procedure() {
        let statistics = "\tbytes:\t1 2 3 4 5000 6000 7 8\n\t READLINK: 9 9 0 9 9 9 9 9 0\n\t READ: 3 4 0 1 1 1 1 30 0\n\
            \t WRITE: 7 8 0 1 1 1 1 70 0\n\t READ_PLUS: 2 2 0 1 1 1 1 20 0\n";
        let Io { read, write } = Io::parse_nfs(statistics).unwrap();
        assert_eq!(read, Counters { requests: 5, bytes: 5000, millis: 50 });
        assert_eq!(write, Counters { requests: 7, bytes: 6000, millis: 70 });
        assert_eq!(Io::parse_nfs("\tage:\t1\n"), None);
    }

    #[test]
    fn the_latency_of_two_nodes_is_weighted_by_their_requests() {
        let writing = |iops, latency_micros| Io {
            read: Rates::default(),
            write: Rates { iops, bytes_per_second: Bytes(iops * 512), latency_micros },
        };
        assert_eq!(writing(9, 100).plus(writing(1, 1100)), writing(10, 200));
    }
}
