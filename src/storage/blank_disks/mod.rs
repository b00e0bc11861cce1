//! Finds the disks that a pool's `deviceSelector` may take. A disk is taken only on proof that it is local and blank,
//! so one that cannot be examined is left alone. Nothing here writes.

mod attachment;

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::libc;

use super::error::{Result, StorageError};
use crate::{
    host::{
        command::Tool,
        direct::{ALIGNMENT, Buffer},
        error::HostError,
        whole_disk::WholeDisk,
    },
    model::{
        config::devices::{DeviceSelector, DiskTraits},
        size::Bytes,
    },
    work::tasks::blocking,
};

const WIPEFS: Tool = Tool { program: "wipefs", package: "util-linux" };
/// How much of each end must be zeros. Programs that use a raw disk and have no known signature write there too.
const END: Bytes = Bytes::mib(4);
const SMALLEST: Bytes = Bytes::mib(16);

#[derive(Clone, PartialEq)]
pub enum Verdict {
    Take,
    /// It is in the pool's volume group already.
    Member,
    /// The selector does not match it.
    Unwanted(String),
    /// One of its ends is not zeros.
    HasData,
    Unfit(String),
}

/// Judges every disk for a pool whose volume group has `members`.
pub async fn survey(selector: &DeviceSelector, members: &[PathBuf]) -> Result<Vec<(WholeDisk, Verdict)>> {
    let (selector, members) = (selector.clone(), members.to_vec());
    let mut verdicts = blocking::<_, StorageError>(move || {
        let members: Vec<PathBuf> = members.iter().filter_map(|member| member.canonicalize().ok()).collect();
        let disks = WholeDisk::all()?;
        let judge = |disk: &WholeDisk| match judge_from_sysfs(disk, &disks, &selector) {
            _ if members.contains(&disk.path()) => Verdict::Member,
            Verdict::Take => judge_by_opening(disk),
            verdict => verdict,
        };
        Ok(disks.iter().map(|disk| (disk.clone(), judge(disk))).collect::<Vec<_>>())
    })
    .await?;
    for (disk, verdict) in verdicts.iter_mut().filter(|(_, verdict)| *verdict == Verdict::Take) {
        match signature_of(&disk.path()).await {
            Ok(None) => {}
            Ok(Some(signature)) => *verdict = Verdict::Unfit(format!("it carries a signature ({signature})")),
            Err(error) => *verdict = Verdict::Unfit(error.to_string()),
        }
    }
    keep_one_sector_size(&mut verdicts);
    Ok(verdicts)
}

/// The disks that the selector takes now.
pub async fn select(selector: &DeviceSelector, members: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let verdicts = survey(selector, members).await?;
    Ok(verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Take).map(|(disk, _)| disk.path()).collect())
}

/// The kind of filesystem, partition table or the like that `device` is marked with.
pub async fn signature_of(device: &Path) -> Result<Option<String>, HostError> {
    // Unlike blkid, wipefs tells "no signature" from "could not look".
    let found = WIPEFS.command().args(["--no-act", "--noheadings", "--output", "TYPE"]).arg(device).query().await?;
    Ok(found.split_whitespace().next().map(String::from))
}

fn judge_from_sysfs(disk: &WholeDisk, all: &[WholeDisk], selector: &DeviceSelector) -> Verdict {
    let paths = [disk.path()].into_iter().chain(disk.links.iter().cloned()).collect();
    let traits =
        DiskTraits { paths, size: Bytes(disk.size), is_rotational: disk.is_rotational, model: disk.model.clone() };
    if let Some(why) = selector.mismatch(&traits) {
        return Verdict::Unwanted(why);
    }
    let twin = all.iter().find(|other| other.name != disk.name && other.wwid == disk.wwid && !disk.wwid.is_empty());
    (disk.user.clone())
        .or_else(|| disk.oddity.map(String::from))
        .or_else(|| (traits.size < SMALLEST).then(|| format!("it is smaller than {SMALLEST}")))
        .or_else(|| twin.map(|twin| format!("it is a second path to {}; list their multipath device", twin.name)))
        .or_else(|| attachment::doubt(disk))
        .map_or(Verdict::Take, Verdict::Unfit)
}

/// The exclusive open comes last, since it would make another program's fail. Blocks.
fn judge_by_opening(disk: &WholeDisk) -> Verdict {
    let claim = || File::options().read(true).custom_flags(libc::O_EXCL).open(disk.path());
    match has_blank_ends(disk).and_then(|is_blank| is_blank.then(claim).transpose()) {
        Ok(Some(_)) => Verdict::Take,
        Ok(None) => Verdict::HasData,
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            Verdict::Unfit("another program has it open".into())
        }
        Err(error) => Verdict::Unfit(format!("it cannot be read: {error}")),
    }
}

fn has_blank_ends(disk: &WholeDisk) -> io::Result<bool> {
    const STEP: usize = 64 * ALIGNMENT;
    let (file, mut buffer) =
        (File::options().read(true).custom_flags(libc::O_DIRECT).open(disk.path())?, Buffer::new(STEP));
    for offset in (0..END.0).step_by(STEP).chain((disk.size.saturating_sub(END.0)..disk.size).step_by(STEP)) {
        file.read_exact_at(&mut buffer, offset)?;
        if buffer.iter().any(|byte| *byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// LVM refuses to mix sector sizes in a group. The group's own wins, or else that of the largest disk.
fn keep_one_sector_size(verdicts: &mut [(WholeDisk, Verdict)]) {
    let in_group = verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Member | Verdict::Take));
    let first = in_group.max_by_key(|(disk, verdict)| (*verdict == Verdict::Member, disk.size));
    let wanted = first.map(|(disk, _)| disk.sector_size).unwrap_or_default();
    for (disk, verdict) in
        verdicts.iter_mut().filter(|(disk, verdict)| *verdict == Verdict::Take && disk.sector_size != wanted)
    {
        *verdict = Verdict::Unfit(format!("its sectors have {} bytes, and the pool's {wanted}", disk.sector_size));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(name: &str, gib: u64, sector_size: u64) -> WholeDisk {
        WholeDisk { name: name.into(), size: gib << 30, sector_size, ..WholeDisk::default() }
    }

    #[test]
    fn a_group_gets_one_sector_size() {
        let taken = |first| {
            let mut verdicts =
                [(disk("a", 1, 512), first), (disk("b", 2, 4096), Verdict::Take), (disk("c", 1, 512), Verdict::Take)];
            keep_one_sector_size(&mut verdicts);
            verdicts.map(|(_, verdict)| verdict == Verdict::Take)
        };
        assert_eq!([taken(Verdict::Take), taken(Verdict::Member)], [[false, true, false], [false, false, true]]);
    }

    #[test]
    fn neither_path_to_one_disk_is_taken() {
        let with_id = |name, wwid: &str| WholeDisk { wwid: wwid.into(), ..disk(name, 1, 512) };
        let all = [with_id("sda", "naa.1"), with_id("sdb", "naa.1"), with_id("sdc", ""), with_id("sdd", "")];
        let is_taken = |disk| judge_from_sysfs(disk, &all, &DeviceSelector::default()) == Verdict::Take;
        assert_eq!(all.each_ref().map(is_taken), [false, false, true, true]);
    }
}
