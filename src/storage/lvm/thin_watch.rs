//! Follows a thin pool's fullness between status checks, without running LVM.
//!
//! A full pool makes writes wait for a minute and then fails them, so it must grow within seconds. Reading the kernel's
//! I/O counters costs no process, and `dmsetup status` runs only after they have moved.

use std::time::{Duration, Instant};

use super::{
    thin_activity::{Activity, activity},
    thin_upkeep::{Upkeep, Usage},
};
use crate::{host::device::DMSETUP, model::size::Bytes, storage::error::Result, work::tasks::blocking};

const INTERVAL: Duration = Duration::from_secs(2);
/// The pause after the pool could not be grown.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// The pool grows if writers would fill it this soon at their present rate.
const LOOKAHEAD: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Watch {
    counters: Option<[String; 2]>,
    /// The data in use at the last check, and the time of that check.
    used: Option<(Bytes, Instant)>,
}

/// Grows the pool as it is written to, and calls `on_pressure` after each attempt. Never returns. Does not take the
/// pool's admission lock, whose holder may itself be waiting for space in the pool.
pub(super) async fn grow_as_it_fills<'a>(upkeep: impl Fn() -> Upkeep<'a>, on_pressure: impl Fn()) {
    let (mut watch, mut pause) = (Watch::default(), INTERVAL);
    loop {
        tokio::time::sleep(pause).await;
        let thin = upkeep();
        pause = check(&thin, &mut watch, &on_pressure).await.unwrap_or_else(|error| {
            tracing::warn!(pool = thin.config.name, "cannot follow its fullness: {error}");
            watch.counters = None;
            RETRY_INTERVAL
        });
    }
}

/// Checks the pool once, and returns the pause before the next check.
async fn check(thin: &Upkeep<'_>, watch: &mut Watch, on_pressure: &impl Fn()) -> Result<Duration> {
    let (group, name) = (thin.group.name.clone(), thin.name.to_owned());
    // Nothing writes to a pool that is not active.
    let Some(Activity { pool, counters }) = blocking(move || activity(&group, &name)).await? else {
        return Ok(INTERVAL);
    };
    let now = Instant::now();
    if counters.is_some() && counters == watch.counters {
        watch.used = watch.used.map(|(used, _)| (used, now));
        return Ok(INTERVAL);
    }
    watch.counters = counters;
    let status = DMSETUP.command().args(["status", "--noflush"]).arg(pool.path()).query().await?;
    let Some(usage) = parse_status(&status) else { return Ok(RETRY_INTERVAL) };
    let burst = watch.used.replace((usage.used(), now)).map_or(Bytes(0), |(before, then)| {
        usage.used().minus(before).times(LOOKAHEAD.div_duration_f64((now - then).max(INTERVAL)))
    });
    if !usage.is_short_of_data(burst) && !usage.is_short_of_metadata() {
        return Ok(INTERVAL);
    }
    let report = thin.carry_out(burst).await?;
    on_pressure();
    let has_grown = report.volume(thin.name).is_some_and(|pool| pool.size > usage.size);
    Ok(if has_grown { INTERVAL } else { RETRY_INTERVAL })
}

/// Parses `START SECTORS thin-pool TRANSACTION USED/TOTAL USED/TOTAL ...`, which has metadata first. A
/// pool that has failed gives no figures.
fn parse_status(line: &str) -> Option<Usage> {
    let [_, sectors, "thin-pool", _, metadata, data, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let percent = |blocks: &str| {
        let (used, total) = blocks.split_once('/')?;
        Some(100.0 * used.parse::<f64>().ok()? / total.parse::<f64>().ok()?.max(1.0))
    };
    let size = Bytes(sectors.parse::<u64>().ok()?.checked_mul(512)?);
    Some(Usage { size, data_percent: percent(data)?, metadata_percent: percent(metadata)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_status_gives_both_figures_or_none() {
        let status =
            "0 65536 thin-pool 1 256/1024 512/512 - out_of_data_space discard_passdown queue_if_no_space - 256";
        assert_eq!(
            parse_status(status),
            Some(Usage { size: Bytes::mib(32), data_percent: 100.0, metadata_percent: 25.0 })
        );
        for status in ["", "0 65536 thin-pool Fail", "0 65536 linear"] {
            assert_eq!(parse_status(status), None);
        }
    }
}
