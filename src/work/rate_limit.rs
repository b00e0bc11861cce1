//! A limit on the bytes a second that several threads or tasks share.

use std::{sync::Mutex, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::tasks::locked;

#[derive(Debug)]
pub struct RateLimit {
    bytes_a_second: u64,
    /// When the bytes that have been admitted so far are paid for.
    free_at: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(bytes_a_second: u64) -> Self {
        Self { bytes_a_second: bytes_a_second.max(1), free_at: Mutex::new(Instant::now()) }
    }

    /// Waits until `bytes` more may pass. Idle time is not made up for in a burst.
    pub async fn admit(&self, bytes: usize) {
        let cost = Duration::from_nanos(bytes as u64 * 1_000_000_000 / self.bytes_a_second);
        let start = {
            let mut free_at = locked(&self.free_at);
            let start = Instant::now().max(*free_at);
            *free_at = start + cost;
            start
        };
        sleep_until(start).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn senders_share_the_rate_and_save_nothing_up() {
        let limit = RateLimit::new(1000);
        tokio::time::sleep(Duration::from_mins(1)).await;
        let start = Instant::now();
        futures::future::join_all((0..5).map(|_| limit.admit(500))).await;
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }
}
