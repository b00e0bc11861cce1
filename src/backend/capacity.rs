//! How much a pool can still give. The same figure answers GetCapacity and admits a volume.

use crate::model::{config::PoolConfig, size::Bytes};

/// For pools whose volumes take space only as they are written: each volume counts at its full size,
/// so with a ratio of 1 no write can find the pool full.
pub fn unpromised(config: &PoolConfig, physical: Bytes, promised: Bytes) -> Bytes {
    physical.minus(config.spare).times(config.overprovision_ratio).minus(promised)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_multiplies_what_is_left_after_the_spare_and_never_goes_negative() {
        let config = PoolConfig { spare: Bytes(10), overprovision_ratio: 1.5, ..PoolConfig::embedded("/".into()) };
        assert_eq!(unpromised(&config, Bytes(110), Bytes(40)), Bytes(110));
        assert_eq!(unpromised(&config, Bytes(110), Bytes(400)), Bytes(0));
        assert_eq!(unpromised(&config, Bytes(5), Bytes(0)), Bytes(0));
    }
}
