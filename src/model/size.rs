//! Sizes in bytes, read and written in Kubernetes' notation.

use std::{fmt, iter::Sum, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Bytes(#[schemars(with = "i64")] pub u64);

impl Bytes {
    /// For an optional field of a config file, which people write as `100Gi`.
    pub fn optional_quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        String::deserialize(deserializer)?.parse().map(Some).map_err(serde::de::Error::custom)
    }

    /// The most that CSI and Kubernetes can express.
    pub const MAX: Self = Self(i64::MAX.unsigned_abs());

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0)).min(Self::MAX)
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, ratio: f64) -> Self {
        // Thousandths keep whole ratios exact at any size. The cast saturates.
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
        let thousandths = (ratio * 1000.0).round() as u64;
        let product = u128::from(self.0) * u128::from(thousandths) / 1000;
        Self(u64::try_from(product).unwrap_or(u64::MAX)).min(Self::MAX)
    }

    pub fn round_down(self, unit: Self) -> Self {
        Self(self.0 - self.0.checked_rem(unit.0).unwrap_or(0))
    }

    pub fn round_up(self, unit: Self) -> Self {
        Self(self.0.checked_next_multiple_of(unit.0.max(1)).unwrap_or(u64::MAX))
    }

    /// This size as a percentage of `whole`, rounded up as `df` does.
    pub fn percent_of(self, whole: Self) -> u8 {
        let percent = (u128::from(self.0) * 100).div_ceil(whole.0.max(1).into());
        percent.min(100).try_into().unwrap_or(100)
    }

    /// The size for people to read, rounded down to a tenth of its largest unit.
    pub fn roughly(self) -> String {
        let units = BINARY_SUFFIXES.into_iter().zip(1..).map(|(suffix, power)| (suffix, 1_u128 << (10 * power)));
        let Some((suffix, unit)) = units.take_while(|(_, unit)| *unit <= self.0.into()).last() else {
            return self.0.to_string();
        };
        match u128::from(self.0) * 10 / unit {
            tenths if tenths.is_multiple_of(10) => format!("{}{suffix}", tenths / 10),
            tenths => format!("{}.{}{suffix}", tenths / 10, tenths % 10),
        }
    }

    pub fn signed(self) -> i64 {
        i64::try_from(self.0).unwrap_or(i64::MAX)
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), Self::plus)
    }
}

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

impl fmt::Display for Bytes {
    /// Writes the exact size, in the largest unit that divides it, so that two different sizes never read the same.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut count, mut suffix) = (self.0, " bytes");
        for larger in BINARY_SUFFIXES {
            if count == 0 || count % 1024 != 0 {
                break;
            }
            count /= 1024;
            suffix = larger;
        }
        write!(f, "{count}{suffix}")
    }
}

impl FromStr for Bytes {
    type Err = String;

    /// Reads Kubernetes' notation: `1048576`, `10Gi`, `1.5Ti`, `500M`.
    fn from_str(text: &str) -> Result<Self, String> {
        parse_quantity(text.trim()).ok_or_else(|| {
            format!("{text:?} is not a size; write a number with an optional unit, such as 500Mi, 10Gi or 2T")
        })
    }
}

fn parse_quantity(text: &str) -> Option<Bytes> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = |suffixes: [&str; 6], base: u128| {
        suffixes.into_iter().zip(1..).find(|(known, _)| *known == suffix).map(|(_, exponent)| base.pow(exponent))
    };
    let unit =
        if suffix.is_empty() { 1 } else { power(BINARY_SUFFIXES, 1024).or_else(|| power(DECIMAL_SUFFIXES, 1000))? };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    let bytes = Bytes(digits.checked_mul(unit)?.div_ceil(scale).try_into().ok()?);
    (bytes <= Bytes::MAX).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quantities_read_as_in_kubernetes() {
        for (text, bytes) in [("0", 0), ("4096", 4096), ("10Gi", 10 << 30), ("1.5Ki", 1536), ("2M", 2_000_000)] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
        for text in ["", "Gi", "-1", "10GB", "10 Gi", "1.2.3", "1,5Gi", "8Ei", "100m"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]


        #[test]
        fn a_printed_size_reads_back(count in 0..1_u64 << 20, shift in 0..43_u32) {
            let size = Bytes(count << shift);
            prop_assert_eq!(size.to_string().trim_end_matches(" bytes").parse(), Ok(size));
        }
    }
}
