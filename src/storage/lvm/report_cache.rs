//! The last report of a volume group, for as long as the disks and the kernel show that it still holds. An idle node so
//! runs no LVM command.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use super::{executor::Lvm, metadata_area, report::Report, thin_activity::activity};
use crate::{
    storage::error::{Result, StorageError},
    work::tasks::{blocking, locked},
};

#[derive(Default)]
pub(super) struct ReportCache(Mutex<Option<(Arc<Report>, Option<Fingerprint>)>>);

/// Changes whenever the group's metadata does, or one of its thin pools is used.
#[derive(Clone, PartialEq, Eq)]
struct Fingerprint {
    headers: Vec<(PathBuf, Vec<u8>)>,
    /// For each thin pool; `None` if it is not active.
    io_counters: Vec<Option<[String; 2]>>,
}

impl ReportCache {
    /// Returns the group's report, or `None` if there is no such group. With `may_reuse` that can be the last report,
    /// which need not be right about which LVs are active, open or suspended.
    pub async fn read(&self, lvm: &Lvm, group: &str, may_reuse: bool) -> Result<Option<Arc<Report>>> {
        let (last, then) = locked(&self.0).clone().unzip();
        // Taken before the report, so that a change during the report outdates it.
        let (name, known) = (group.to_owned(), last.clone());
        let now =
            blocking::<_, StorageError>(move || Ok(known.and_then(|report| Fingerprint::of(&name, &report)))).await?;
        if may_reuse && now.is_some() && now == then.flatten() {
            return Ok(last);
        }
        self.outdate();
        let report = Report::read(lvm, group).await?.map(Arc::new);
        *locked(&self.0) = report.clone().map(|report| (report, now));
        Ok(report)
    }

    /// Keeps the last report from being reused.
    pub fn outdate(&self) {
        if let Some((_, fingerprint)) = &mut *locked(&self.0) {
            *fingerprint = None;
        }
    }
}

impl Fingerprint {
    /// Looks at the disks and the thin pools of `report`. `None` if a change could go unseen. Blocks.
    fn of(group: &str, report: &Report) -> Option<Self> {
        let headers = report.disks.iter().map(|disk| Some((disk.clone(), metadata_area::header(disk)?)));
        let headers: Vec<_> = headers.collect::<Option<_>>()?;
        let mut io_counters = Vec::new();
        for pool in report.volumes.iter().filter(|lv| lv.is_thin_pool()) {
            io_counters.push(match activity(group, &pool.name).ok()? {
                Some(activity) => Some(activity.counters?),
                None => None,
            });
        }
        let shows_changes = report.missing_disks == 0 && headers.iter().all(|(_, header)| !header.is_empty());
        shows_changes.then_some(Self { headers, io_counters })
    }
}
