//! The parameters of a VolumeAttributesClass: what can change while a volume is in use.

use std::collections::BTreeMap;

use super::{
    error::Result,
    limits::{self, IoLimits},
    names::known_values,
    replication::{REPLICAS, parse_replicas},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub limits: IoLimits,
    /// If absent, the volume keeps the number that it has, or takes its StorageClass's.
    pub replicas: Option<u8>,
}

impl Attributes {
    pub fn parse(raw: &BTreeMap<String, String>) -> Result<Self> {
        let mut values = known_values(raw, &[&limits::KEYS[..], &[REPLICAS]].concat())?;
        let replicas = values.remove(REPLICAS).as_deref().map(parse_replicas).transpose()?;
        Ok(Self { limits: IoLimits::parse(&values)?, replicas })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Attributes, String> {
        Attributes::parse(&pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn replicas_stand_beside_limits_and_a_wrong_one_is_named() {
        let both = parse(&[("Replicas", " 2"), ("readIops", "500")]).unwrap();
        assert_eq!((both.replicas, both.limits.read_iops), (Some(2), Some(500)));
        assert!(parse(&[("replica", "2")]).unwrap_err().contains("nearest known key is \"replicas\""));
        for count in ["0", "4", "two", "2.0", ""] {
            assert!(parse(&[("replicas", count)]).unwrap_err().contains(r#"is not "1", "2" or "3""#));
        }
    }
}
