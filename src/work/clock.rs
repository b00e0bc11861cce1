//! The wall clock, as Unix time.

use std::time::SystemTime;

pub fn now_in_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis().try_into().unwrap_or(i64::MAX))
}

/// Unix time in seconds.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs().cast_signed())
}
