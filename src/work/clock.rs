//! The wall clock, as Unix time.

use std::time::SystemTime;

/// The most by which two clocks are expected to differ. A time that is further ahead comes from a clock that was wrong.
pub const SKEW_SECONDS: i64 = 60;

pub fn now_in_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis().try_into().unwrap_or(i64::MAX))
}

/// Unix time in seconds.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs().cast_signed())
}
