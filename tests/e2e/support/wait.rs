//! Polling. The limits, in seconds, only keep a failure from hanging.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use super::command::Outcome;

/// Repeats `probe` until it succeeds. A timeout reports the last error.
#[track_caller]
pub fn wait_for_ok<T, E: Debug>(seconds: u64, what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        let attempt = Instant::now();
        let is_last = start.elapsed().as_secs() >= seconds;
        match probe() {
            Ok(found) => {
                if let waited @ 1.. = start.elapsed().as_secs() {
                    println!("waited {waited}s for {what}");
                }
                return found;
            }
            Err(error) => assert!(!is_last, "gave up after {seconds}s of waiting for {what}: {error:?}"),
        }
        // A slow probe runs in a guest, and takes CPU from the work that is awaited.
        std::thread::sleep((attempt.elapsed() * 20).clamp(Duration::from_millis(100), Duration::from_millis(500)));
    }
}

#[track_caller]
pub fn wait_for(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    wait_for_eq(seconds, what, &true, &mut holds);
}

#[track_caller]
pub fn wait_for_eq<T, U>(seconds: u64, what: &str, expected: &U, mut probe: impl FnMut() -> T)
where
    T: PartialEq<U> + Debug,
    U: ?Sized,
{
    wait_for_ok(seconds, what, || {
        let found = probe();
        if found == *expected { Ok(()) } else { Err(found) }
    });
}

/// Repeats a command until it succeeds and prints `expected`.
#[track_caller]
pub fn wait_for_output(seconds: u64, what: &str, expected: &str, mut command: impl FnMut() -> Outcome) {
    wait_for_eq(seconds, what, &Ok(expected.to_owned()), &mut command);
}
