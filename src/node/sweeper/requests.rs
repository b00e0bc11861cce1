//! The parts of an agent request that need no search: closing format marks, and finding an LV to import.

use crate::{
    model::id::VolumeId,
    node::{
        error::Result,
        marks::{
            Marks,
            mark::{Mark, MarkState},
        },
        pools::Pools,
    },
    work::locks::Locks,
};

/// Closes a mark that would permit overwriting the volume. A blank mark stays: the check for zeros before mkfs guards
/// it, and the volume could never be formatted without it.
pub(super) async fn close_mark(locks: &Locks, marks: &Marks, id: &VolumeId) -> Result<()> {
    let _lock = locks.acquire(&id.to_string()).await?;
    let mark = marks.read_unchecked(id).await?;
    match mark.filter(|mark| matches!(mark.state, MarkState::Filling | MarkState::Formatting)) {
        Some(mark) => marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(drop),
        None => Ok(()),
    }
}

/// The pools that have an LV of this name which is not Cistern's, and what kept any from being searched.
pub(super) async fn pools_with_lv(all: &Pools, name: &str) -> (Vec<String>, Vec<String>) {
    let (mut pools, mut problems) = (Vec::new(), Vec::new());
    let open = all.all();
    for (pool, unmanaged_lvs) in open.iter().filter_map(|pool| Some((pool, pool.storage.unmanaged_lvs()?))) {
        match unmanaged_lvs.find(name).await {
            Ok(found) => pools.extend(found.map(|_| pool.name.clone())),
            Err(error) => problems.push(format!("pool {} was not searched for {name}: {error}", pool.name)),
        }
    }
    (pools, problems)
}
