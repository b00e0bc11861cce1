//! When a pool is due for its next status check.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::storage::pool_status::Pressure;

/// How soon a change made behind Cistern's back, such as a new disk, is noticed. A check of an idle pool runs no
/// command.
pub(super) const STATUS_INTERVAL: Duration = Duration::from_secs(70);
/// Well within the minute for which a full thin pool makes writes wait before it fails them.
const HIGH_PRESSURE_INTERVAL: Duration = Duration::from_secs(10);

/// A burst has ended once nothing has happened for this long.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct CheckSchedule {
    early: Notify,
    in_burst: Notify,
    is_pressure_high: AtomicBool,
}

impl CheckSchedule {
    pub async fn until_due(&self) {
        let on_time = async {
            for _ in 0..STATUS_INTERVAL.as_secs() / HIGH_PRESSURE_INTERVAL.as_secs() {
                sleep(HIGH_PRESSURE_INTERVAL).await;
                if self.is_pressure_high.load(Ordering::Relaxed) {
                    break;
                }
            }
        };
        let after_burst = async {
            self.in_burst.notified().await;
            let quiet = async { while timeout(QUIET, self.in_burst.notified()).await.is_ok() {} };
            drop(timeout(HIGH_PRESSURE_INTERVAL, quiet).await);
        };
        tokio::select! {
            () = self.early.notified() => {}
            () = on_time => {}
            () = after_burst => {}
        }
    }

    /// Asks for one check after a burst of changes, or every few seconds while the burst lasts.
    pub fn check_when_quiet(&self) {
        self.in_burst.notify_one();
    }

    pub fn check_now(&self) {
        self.early.notify_one();
    }

    pub fn set_pressure(&self, pressure: Pressure) {
        self.is_pressure_high.store(pressure == Pressure::High, Ordering::Relaxed);
    }
}
