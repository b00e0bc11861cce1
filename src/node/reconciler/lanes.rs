//! Limits how many records the reconciler works on at once. Each pool and export has a lane for each kind of work, so
//! neither a stuck pool nor a slow copy holds up anything else.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    model::{
        capability::Content,
        record::{Record, placement::Storage},
    },
    work::tasks::locked,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lane {
    Brief,
    Removal,
    /// Work that may have to zero a whole volume.
    Zeroing,
    Copy,
    /// Transfers and uploads have turns of their own, and most of those in this lane only wait for one.
    Transfer,
}

impl Lane {
    fn of(record: &Record) -> Self {
        match record.placement.storage {
            _ if record.is_doomed() => Self::Removal,
            _ if record.intake().is_some() || record.is_upload_due() => Self::Transfer,
            _ if record.identity.source.is_some() && !record.is_usable() => Self::Copy,
            Storage::Local { content: Content::Block, .. } => Self::Zeroing,
            _ => Self::Brief,
        }
    }

    fn width(self) -> usize {
        match self {
            Self::Brief => 16,
            Self::Removal => 32,
            Self::Zeroing | Self::Copy => 64,
            Self::Transfer => 256,
        }
    }
}

#[derive(Default)]
pub(super) struct Lanes(Mutex<HashMap<(String, Lane), Weak<Semaphore>>>);

impl Lanes {
    /// Waits for the record's turn.
    pub async fn enter(&self, record: &Record) -> Option<OwnedSemaphorePermit> {
        let key = (record.placement.workplace(), Lane::of(record));
        let turns = {
            let mut lanes = locked(&self.0);
            lanes.retain(|_, turns| turns.strong_count() > 0);
            lanes.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let turns = Arc::new(Semaphore::new(key.1.width()));
                lanes.insert(key, Arc::downgrade(&turns));
                turns
            })
        };
        turns.acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_lane_holds_up_no_other_kind_of_work_and_no_other_pool() {
        use futures::FutureExt;

        let (lanes, brief) = (Lanes::default(), Record::example());
        let enter = |record: &Record| lanes.enter(record).now_or_never();
        let removal = brief.with(Record::doom);
        let mut taken: Vec<_> = std::iter::from_fn(|| enter(&removal)).take(1000).collect();
        assert_eq!(taken.len(), Lane::Removal.width());

        let elsewhere = Storage::Local { pool: Some("other".into()), content: Content::Ext4 };
        assert!(
            enter(&brief).is_some() && enter(&removal.with(|record| record.placement.storage = elsewhere)).is_some()
        );
        taken.pop();
        assert!(enter(&removal).is_some());
    }
}
