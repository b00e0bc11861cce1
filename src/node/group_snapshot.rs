//! How the volumes of a group snapshot are frozen on this kernel. The reconciler and the peer server must agree on it.

use std::{fs, sync::LazyLock};

use crate::model::{
    capability::Content,
    record::{Record, placement::Storage},
};

/// From Linux 6.8 on, LVM can suspend a device whose filesystem is frozen already.
static FREEZES_NEST: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|release| is_at_least(&release, [6, 8]))
});

/// Whether `copy` is in a group whose LVs are suspended together, which rules out a thin snapshot. Mirrors and backups
/// need thin snapshots for their increments, so their filesystems are frozen instead where the kernel allows that.
pub fn suspends_source_of(copy: &Record) -> bool {
    let is_filesystem = matches!(copy.placement.storage, Storage::Local { content, .. } if content != Content::Block);
    let is_frozen = (copy.serves().is_some() || copy.upload().is_some()) && is_filesystem && *FREEZES_NEST;
    copy.identity.is_grouped() && !is_frozen
}

fn is_at_least(kernel_release: &str, version: [u32; 2]) -> bool {
    let numbers = kernel_release.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
    numbers.take(2).ge(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_releases_are_compared_by_number() {
        let releases = ["5.14.0-503.el9", "6.1.0-37-amd64", "6.8-rc1", "6.12.48+deb13-amd64\n", "7.0.1", ""];
        assert_eq!(releases.map(|release| is_at_least(release, [6, 8])), [false, false, true, true, true, false]);
    }
}
