//! How much a pool can still give. The same figure answers GetCapacity and admits a volume.

use crate::model::{
    config::{Layout, PoolConfig},
    node::Space,
    size::Bytes,
};

/// For pools whose volumes take space only as they are written: each volume counts at its full size,
/// so with a ratio of 1 no write can find the pool full.
pub fn unpromised(config: &PoolConfig, physical: Bytes, promised: Bytes) -> Bytes {
    physical.minus(config.spare).times(config.overprovision_ratio).minus(promised)
}

/// Striped and mirrored volumes need the same room on several disks, so the smallest of the disks that they
/// would use decides. Each RAID leg also takes an extent for its metadata.
pub fn thick(layout: Layout, free_on_disks: &[Bytes], extent: Bytes, spare: Bytes) -> Space {
    let stripes = f64::from(layout.stripes);
    let room = if layout.disks() == 1 {
        free_on_disks.iter().copied().sum()
    } else {
        let mut roomiest = free_on_disks.to_vec();
        roomiest.sort_unstable_by(|a, b| b.cmp(a));
        let leg = roomiest.get(layout.disks() - 1).copied().unwrap_or_default();
        leg.minus(if layout.raid.is_some() { extent } else { Bytes(0) }).times(stripes)
    };
    Space::new(room.minus(spare), extent.times(stripes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::config::Raid;

    #[test]
    fn a_layouts_overhead_is_counted() {
        let available = |stripes, raid| {
            thick(Layout { stripes, raid }, &[40, 100, 80, 60].map(Bytes), Bytes(4), Bytes(0)).available.0
        };
        assert_eq!(available(1, None), 280);
        assert_eq!(available(2, None), 160);
        assert_eq!(available(1, Some(Raid::One)), 76);
        assert_eq!(available(2, Some(Raid::Ten)), 72);
        assert_eq!(available(3, Some(Raid::Ten)), 0);
    }

    #[test]
    fn the_ratio_multiplies_what_is_left_after_the_spare_and_never_goes_negative() {
        let config = PoolConfig { spare: Bytes(10), overprovision_ratio: 1.5, ..PoolConfig::embedded("/".into()) };
        assert_eq!(unpromised(&config, Bytes(110), Bytes(40)), Bytes(110));
        assert_eq!(unpromised(&config, Bytes(110), Bytes(400)), Bytes(0));
        assert_eq!(unpromised(&config, Bytes(5), Bytes(0)), Bytes(0));
    }
}
