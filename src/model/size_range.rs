//! The one rule that turns a requested range into the size of a volume.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{ModelError, Result},
    size::Bytes,
};

/// The range of sizes that the caller accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SizeRange {
    /// The least size, in bytes. Zero leaves the choice to Cistern.
    pub required: Bytes,
    /// The greatest size, in bytes. Absent means no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Bytes>,
}

impl SizeRange {
    const DEFAULT: Bytes = Bytes::mib(1024);

    pub fn new(required: i64, limit: i64) -> Result<Self> {
        let (Ok(required), Ok(limit)) = (u64::try_from(required), u64::try_from(limit)) else {
            return Err(ModelError::invalid("capacity_range", "a size cannot be negative"));
        };
        if limit != 0 && limit < required {
            return Err(ModelError::invalid("capacity_range", "limit_bytes is below required_bytes"));
        }
        Ok(Self { required: Bytes(required), limit: (limit != 0).then_some(Bytes(limit)) })
    }

    pub fn accepts(self, size: Bytes) -> bool {
        (self.required..=self.ceiling()).contains(&size)
    }

    /// The size to allocate: a multiple of `unit`, no less than `minimum`, and within the range.
    pub fn resolve(self, unit: Bytes, minimum: Bytes) -> Result<Bytes> {
        self.resolve_behind(Bytes(0), unit, minimum)
    }

    /// Like `resolve`, for storage that starts with a `header`. The range and `minimum` are of what lies behind that.
    pub fn resolve_behind(self, header: Bytes, unit: Bytes, minimum: Bytes) -> Result<Bytes> {
        let limit = self.ceiling();
        let wanted = match self.required {
            Bytes(0) => Self::DEFAULT.min(limit.plus(header).round_down(unit).minus(header)),
            required => required,
        };
        let stored = Bytes(wanted.max(minimum).max(Bytes(1)).0.saturating_add(header.0)).round_up(unit);
        if stored.minus(header) > limit || stored > Bytes::MAX {
            return Err(ModelError::SizeOutOfRange { smallest: stored.minus(header), limit });
        }
        Ok(stored)
    }

    fn ceiling(self) -> Bytes {
        self.limit.unwrap_or(Bytes::MAX)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EXTENT: Bytes = Bytes::mib(4);

    #[test]
    fn sizes_are_raised_to_the_unit_and_the_minimum() {
        assert_eq!(resolve(1, 0, Bytes(0)), Some(EXTENT));
        assert_eq!(resolve(100 << 20, 0, Bytes::mib(300)), Some(Bytes::mib(300)));
        assert_eq!(resolve(100 << 20, 100 << 20, Bytes::mib(300)), None);
        assert_eq!(resolve(i64::MAX, 0, Bytes(0)), None);
    }

    #[test]
    fn no_size_means_a_gibibyte_or_the_limit() {
        assert_eq!(resolve(0, 0, Bytes(0)), Some(Bytes::mib(1024)));
        assert_eq!(resolve(0, 10 << 20, Bytes(0)), Some(Bytes::mib(8)));
    }

    #[test]
    fn a_header_comes_on_top_of_the_size() {
        let stored = |required: i64, limit: i64, unit| {
            let range = SizeRange::new(required << 20, limit << 20).unwrap();
            range.resolve_behind(Bytes::mib(16), Bytes::mib(unit), Bytes::mib(8)).ok().map(|size| size.0 >> 20)
        };
        assert_eq!([stored(100, 100, 4), stored(1, 0, 4), stored(0, 0, 4)], [Some(116), Some(24), Some(1040)]);
        assert_eq!([stored(64, 0, 32), stored(64, 64, 32), stored(0, 64, 32)], [Some(96), None, Some(64)]);
    }

    #[test]
    fn impossible_ranges_are_invalid() {
        for (required, limit) in [(-1, 0), (0, -1), (2, 1)] {
            assert!(SizeRange::new(required, limit).is_err());
        }
    }

    fn resolve(required: i64, limit: i64, minimum: Bytes) -> Option<Bytes> {
        SizeRange::new(required, limit).unwrap().resolve(EXTENT, minimum).ok()
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn the_size_is_the_least_that_fits(required in 1..1_i64 << 40, slack in 0..1_i64 << 23, minimum in 0..1_u64 << 30) {
            let range = SizeRange::new(required, required + slack).unwrap();
            let floor = range.required.0.max(minimum);
            let least = Bytes(floor.div_ceil(EXTENT.0) * EXTENT.0);
            prop_assert_eq!(range.resolve(EXTENT, Bytes(minimum)).ok(), range.accepts(least).then_some(least));
        }
    }
}
