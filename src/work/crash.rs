//! Crash points, for the tests: one follows every durable step. A release build has none.
//!
//! The file that `CISTERN_CRASH_COUNTDOWN` names holds a process's id, and a number or the name of a milestone.

/// Counts the file's number down, and kills this process at zero.
pub fn point(step: &str) {
    obey(step, |order| order.parse::<u32>().ok().map(|left| left.saturating_sub(1)));
}

/// Kills this process if `reached` is the milestone that the file names.
pub fn milestone(reached: impl std::fmt::Debug) {
    obey("a milestone", |order| (order == format!("{reached:?}")).then_some(0));
}

#[cfg(all(debug_assertions, unix))]
fn obey(step: &str, left_after: impl Fn(&str) -> Option<u32>) {
    use std::{fs, sync::Mutex};

    use nix::sys::signal::{Signal, raise};

    static TURN: Mutex<()> = Mutex::new(());
    let Some(file) = std::env::var_os("CISTERN_CRASH_COUNTDOWN") else { return };
    let _turn = super::tasks::locked(&TURN);
    let (own, text) = (format!("{} ", std::process::id()), fs::read_to_string(&file).unwrap_or_default());
    let Some(left) = text.strip_prefix(&own).and_then(left_after) else { return };
    if left > 0 {
        let _ = fs::write(file, format!("{own}{left}"));
    } else {
        let _ = fs::write(file, format!("after {step}"));
        let _ = raise(Signal::SIGKILL);
    }
}

#[cfg(not(all(debug_assertions, unix)))]
fn obey(_step: &str, _left_after: impl Fn(&str) -> Option<u32>) {}

/// Whether a test has taken this safeguard out, to show that its checks then fail. Never true in a release build.
pub fn is_taken_out(safeguard: &str) -> bool {
    cfg!(debug_assertions) && std::env::var_os("CISTERN_WITHOUT").is_some_and(|name| name == safeguard)
}
