//! When a pool is due for its next status check.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::sync::Notify;

use crate::storage::pool_status::Pressure;

/// How soon a change made behind Cistern's back, such as a new disk, is noticed. With the sweep, an idle pool costs
/// less than one command a minute.
pub(super) const STATUS_INTERVAL: Duration = Duration::from_secs(70);
/// Well within the minute for which a full thin pool makes writes wait before it fails them.
const HIGH_PRESSURE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct CheckSchedule {
    early: Notify,
    is_pressure_high: AtomicBool,
}

impl CheckSchedule {
    pub async fn until_due(&self) {
        for _ in 0..STATUS_INTERVAL.as_secs() / HIGH_PRESSURE_INTERVAL.as_secs() {
            let is_early = tokio::time::timeout(HIGH_PRESSURE_INTERVAL, self.early.notified()).await.is_ok();
            if is_early || self.is_pressure_high.load(Ordering::Relaxed) {
                break;
            }
        }
    }

    pub fn check_now(&self) {
        self.early.notify_one();
    }

    pub fn set_pressure(&self, pressure: Pressure) {
        self.is_pressure_high.store(pressure == Pressure::High, Ordering::Relaxed);
    }
}
