//! How much a tenant causes to be stored, as its allowance counts it.

use std::collections::HashMap;

use super::{id::VolumeId, record::Record, size::Bytes};

/// Each leg of each volume, each snapshot, and what snapshots have left of each reserve.
pub fn footprint<'a>(records: impl IntoIterator<Item = &'a Record>) -> Bytes {
    let (snapshots, volumes): (Vec<_>, Vec<_>) =
        records.into_iter().filter(|record| !record.is_doomed()).partition(|record| record.id().is_snapshot());
    let mut held: HashMap<Option<&VolumeId>, Bytes> = HashMap::new();
    for snapshot in snapshots {
        let sum = held.entry(snapshot.identity.source.as_ref()).or_default();
        *sum = sum.plus(snapshot.status.holds.unwrap_or_else(|| size_of(snapshot)));
    }
    // A claim has several records while it is moved or rescheduled, and keeps only one.
    let mut by_name: HashMap<&str, Bytes> = HashMap::new();
    for volume in volumes {
        let (size, legs) = (size_of(volume), volume.replication().map_or(1, |replication| replication.wanted));
        let reserve = volume.identity.settings.reserve_for(size).times(legs.into());
        let unspent = reserve.minus(held.get(&Some(volume.id())).copied().unwrap_or_default());
        let largest = by_name.entry(&volume.identity.volume_name).or_default();
        *largest = size.times(legs.into()).plus(unspent).max(*largest);
    }
    held.into_values().chain(by_name.into_values()).sum()
}

fn size_of(record: &Record) -> Bytes {
    record.size().max(record.desired.size.required)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{intake::new_snapshot_id, record::legs};

    #[test]
    fn legs_snapshots_and_reserves_count_once_each() {
        let volume = Record::example();
        let snapshot = volume.with(|record| {
            record.identity.source = Some(std::mem::replace(&mut record.identity.volume_id, new_snapshot_id()));
        });
        let thin = snapshot.with(|record| record.status.holds = Some(Bytes::mib(2)));
        let reserving = volume.with(|record| record.identity.settings.snapshot_reserve = Some(50));
        let replicated = legs::example(&["a", "b", "c"]).with(|record| _ = record.edit_replication(|it| it.wanted = 3));
        for (records, mib) in [
            (vec![&volume, &volume], 32),
            (vec![&volume, &snapshot, &thin], 66),
            (vec![&reserving, &thin], 64),
            (vec![&reserving, &snapshot, &thin], 66),
            (vec![&replicated], 96),
            (vec![&volume.with(Record::doom), &thin], 2),
        ] {
            assert_eq!(footprint(records), Bytes::mib(mib));
        }
    }
}
