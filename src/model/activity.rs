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
    /// The I/O of each mounted local volume, between the last two samples.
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

/// What the kernel has counted since a device was set up.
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
}
