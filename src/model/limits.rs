//! I/O limits, which come from a VolumeAttributesClass.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{ModelError, Result},
    names::known_values,
    size::Bytes,
};

pub const KEYS: [&str; 4] = ["readIops", "writeIops", "readBandwidth", "writeBandwidth"];

/// I/O limits, in operations or bytes a second. An absent or null field means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IoLimits {
    pub read_iops: Option<i64>,
    pub write_iops: Option<i64>,
    pub read_bandwidth: Option<i64>,
    pub write_bandwidth: Option<i64>,
}

impl IoLimits {
    /// Parses a class's parameters. A key that is left out has no limit.
    pub fn parse(raw: &BTreeMap<String, String>) -> Result<Self> {
        let values = known_values(raw, &KEYS)?;
        let limit = |key: &str, allowed: std::ops::RangeInclusive<i64>, example: &str| {
            let Some(text) = values.get(&key.to_ascii_lowercase()).filter(|text| *text != "max") else {
                return Ok(None);
            };
            let limit = text.parse::<Bytes>().ok().map(Bytes::signed).filter(|limit| allowed.contains(limit));
            let problem =
                || format!("{text:?} is not \"max\" or a rate of at least {}, such as {example}", allowed.start());
            limit.map(Some).ok_or_else(|| ModelError::invalid(key, problem()))
        };
        // The kernel takes no count below 2 or beyond 32 bits.
        let iops = |key| limit(key, 2..=i32::MAX.into(), "500");
        let bandwidth = |key| limit(key, 4096..=i64::MAX, "100Mi");
        Ok(Self {
            read_iops: iops(KEYS[0])?,
            write_iops: iops(KEYS[1])?,
            read_bandwidth: bandwidth(KEYS[2])?,
            write_bandwidth: bandwidth(KEYS[3])?,
        })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn check_nfs(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        Err(ModelError::invalid("I/O limits", "they cannot be enforced on NFS; remove the VolumeAttributesClass"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(key: &str, value: &str) -> Result<IoLimits> {
        IoLimits::parse(&[(key.into(), value.into()), ("csi.storage.k8s.io/pv/name".into(), "pv".into())].into())
    }

    #[test]
    fn rates_take_units_and_max_lifts_a_limit() {
        assert_eq!(
            parse("WriteBandwidth", "2Mi").unwrap(),
            IoLimits { write_bandwidth: Some(2 << 20), ..IoLimits::default() }
        );
        assert_eq!(parse("readIops", "1k").unwrap().read_iops, Some(1000));
        assert!(parse("readIops", "max").unwrap().is_empty());
    }

    #[test]
    fn a_rate_that_would_stop_the_volume_or_means_nothing_is_refused() {
        for (key, value) in
            [("readIops", "0"), ("readIops", ""), ("writeIops", "9T"), ("readBandwidth", "100"), ("iops", "5")]
        {
            assert!(parse(key, value).is_err(), "{key}={value}");
        }
    }
}
