//! Whether a thin pool is being used, from the kernel's I/O counters. Reading them costs no process.

use crate::{host::device::Device, storage::error::Result};

pub(super) struct Activity {
    pub pool: Device,
    /// Those of the pool and of its metadata. `None` if the kernel has been told not to count.
    pub counters: Option<[String; 2]>,
}

/// `None` if the pool is not active. Blocks.
pub(super) fn activity(group: &str, name: &str) -> Result<Option<Activity>> {
    let Some(metadata) = Device::in_group(group, &format!("{name}_tmeta"))? else { return Ok(None) };
    Ok(metadata
        .holder()
        .map(|pool| Activity { counters: pool.io_counters().zip(metadata.io_counters()).map(Into::into), pool }))
}
