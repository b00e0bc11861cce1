//! Repeats a request whose failure may pass, with back-off or after the time that the server names. Blocks.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

/// With these, a request is given up after about a minute.
const MAX_RETRIES: usize = 9;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(15);

/// Why one attempt failed.
pub enum Failure<E> {
    Final(E),
    /// With the delay that the server asks for.
    Passing(E, Option<Duration>),
}

impl<E> Failure<E> {
    /// Judges an answer by its status and its header `Retry-After`.
    pub fn of_status(error: E, status: u16, retry_after: Option<&str>) -> Self {
        if is_passing(status) { Self::Passing(error, retry_after.and_then(delay_of)) } else { Self::Final(error) }
    }
}

pub fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502..=504)
}

/// `pause` waits for a delay, or returns false to give up.
pub fn with_retries<T, E>(
    pause: impl Fn(Duration) -> bool,
    mut attempt: impl FnMut() -> Result<T, Failure<E>>,
) -> Result<T, E> {
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(MAX_DELAY);
    let mut delays = backoff.with_max_times(MAX_RETRIES).with_jitter().build();
    loop {
        let (error, asked) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Passing(error, asked)) => (error, asked),
        };
        if !delays.next().is_some_and(|own| pause(asked.unwrap_or(own))) {
            return Err(error);
        }
    }
}

/// `Retry-After` is a number of seconds or a date.
fn delay_of(text: &str) -> Option<Duration> {
    let until = |date| Duration::try_from(Timestamp::now().duration_until(date)).unwrap_or_default();
    text.trim()
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| DateTimeParser::new().parse_timestamp(text).map(until).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_seconds_or_a_date() {
        let delays = [" 120", "Wed, 21 Oct 2015 07:28:00 GMT", "soon", "-1"].map(delay_of);
        assert_eq!(delays, [Some(Duration::from_mins(2)), Some(Duration::ZERO), None, None]);
        assert!(delay_of("Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > Duration::from_hours(24));
    }
}
