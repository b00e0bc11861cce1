//! Crash points, for the tests: one follows every durable step. A release build has none.

/// If the file that `CISTERN_CRASH_COUNTDOWN` names holds this process's id and a number, counts the number down,
/// and at zero dies on the spot.
#[cfg(debug_assertions)]
pub fn point(step: &str) {
    use std::{fs, sync::Mutex};

    use nix::sys::signal::{Signal, raise};

    static TURN: Mutex<()> = Mutex::new(());
    let Some(file) = std::env::var_os("CISTERN_CRASH_COUNTDOWN") else { return };
    let _turn = super::locked(&TURN);
    let (own, text) = (format!("{} ", std::process::id()), fs::read_to_string(&file).unwrap_or_default());
    let Some(left) = text.strip_prefix(&own).and_then(|left| left.parse::<u32>().ok()) else { return };
    if left > 1 {
        let _ = fs::write(file, format!("{own}{}", left - 1));
    } else {
        let _ = fs::write(file, format!("after {step}"));
        let _ = raise(Signal::SIGKILL);
    }
}

#[cfg(not(debug_assertions))]
pub fn point(_step: &str) {}
