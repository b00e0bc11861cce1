//! A work queue. A key is never worked on twice at once, runs again if it was pushed meanwhile, and is
//! retried with backoff.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::time::{DelayQueue, delay_queue};

use super::tasks::Tasks;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_mins(1);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(SLOWEST_RETRY).without_max_times();

/// Whether a key is worked on again without being pushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    No,
    /// After a delay that doubles with each requeue in a row.
    WithBackoff,
}

impl From<()> for Requeue {
    fn from((): ()) -> Self {
        Self::No
    }
}

#[derive(Clone)]
pub struct Queue<K>(mpsc::UnboundedSender<K>);

impl<K: Clone + Eq + Hash + Send + 'static> Queue<K> {
    /// Runs `work` for up to `concurrency` keys at once. At shutdown, running work finishes and waiting
    /// work is dropped.
    pub fn start<F>(tasks: &Tasks, concurrency: usize, work: impl Fn(K) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Requeue> + Send + 'static,
    {
        let (sender, mut pushed) = mpsc::unbounded_channel();
        let shutdown = tasks.clone();
        tasks.service(async move {
            let mut schedule = Schedule::<K>::new();
            let mut running = FuturesUnordered::new();
            loop {
                while running.len() < concurrency
                    && let Some(key) = schedule.next()
                {
                    let job = work(key.clone());
                    running.push(async move { (key, job.await) });
                }
                tokio::select! {
                    Some(key) = pushed.recv() => schedule.push(key),
                    Some(due) = schedule.timers.next() => schedule.retry(due.into_inner()),
                    Some((key, outcome)) = running.next() => schedule.done(key, outcome),
                    () = shutdown.stopping() => break,
                }
            }
            while running.next().await.is_some() {}
        });
        Self(sender)
    }

    pub fn push(&self, key: K) {
        // Sending fails only after shutdown, and the next start lists everything anew.
        let _ = self.0.send(key);
    }
}

struct Schedule<K> {
    order: VecDeque<K>,
    wanted: HashSet<K>,
    running: HashSet<K>,
    backoffs: HashMap<K, ExponentialBackoff>,
    timers: DelayQueue<K>,
    timer_of: HashMap<K, delay_queue::Key>,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    fn new() -> Self {
        Self {
            order: VecDeque::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            backoffs: HashMap::new(),
            timers: DelayQueue::new(),
            timer_of: HashMap::new(),
        }
    }

    fn push(&mut self, key: K) {
        if let Some(timer) = self.timer_of.remove(&key) {
            self.timers.remove(&timer);
        }
        if self.wanted.insert(key.clone()) && !self.running.contains(&key) {
            self.order.push_back(key);
        }
    }

    fn retry(&mut self, key: K) {
        self.timer_of.remove(&key);
        self.push(key);
    }

    fn next(&mut self) -> Option<K> {
        let key = self.order.pop_front()?;
        self.wanted.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn done(&mut self, key: K, outcome: Requeue) {
        self.running.remove(&key);
        let backoff = self.backoffs.remove(&key);
        if self.wanted.contains(&key) {
            self.order.push_back(key);
        } else if outcome == Requeue::WithBackoff {
            let mut backoff = backoff.unwrap_or_else(|| BACKOFF.build());
            let delay = next_delay(&mut backoff);
            self.backoffs.insert(key.clone(), backoff);
            self.timer_of.insert(key.clone(), self.timers.insert(key, delay));
        }
    }
}

/// The next delay, to the nearest millisecond. `backon` multiplies in `f32`, and the timer would round its error up.
fn next_delay(backoff: &mut ExponentialBackoff) -> Duration {
    let delay = backoff.next().unwrap_or(SLOWEST_RETRY) + Duration::from_micros(500);
    Duration::new(delay.as_secs(), delay.subsec_millis() * 1_000_000)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use tokio::time::{Instant, sleep};

    use super::*;

    type Starts = Arc<Mutex<Vec<(&'static str, u128)>>>;

    /// A queue in which each job takes a second, and the key "bad" always fails.
    fn queue(tasks: &Tasks) -> (Queue<&'static str>, Starts) {
        let (starts, origin) = (Starts::default(), Instant::now());
        let log = starts.clone();
        let queue = Queue::start(tasks, 2, move |key| {
            log.lock().unwrap().push((key, origin.elapsed().as_millis()));
            async move {
                sleep(Duration::from_secs(1)).await;
                if key == "bad" { Requeue::WithBackoff } else { Requeue::No }
            }
        });
        (queue, starts)
    }

    #[tokio::test(start_paused = true)]
    async fn pushes_during_a_run_cause_exactly_one_more() {
        let (queue, starts) = queue(&Tasks::default());
        for key in ["a", "a", "b", "a"] {
            queue.push(key);
        }
        sleep(Duration::from_secs(9)).await;
        assert_eq!(*starts.lock().unwrap(), [("a", 0), ("b", 0), ("a", 1000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off() {
        let (queue, starts) = queue(&Tasks::default());
        queue.push("bad");
        sleep(Duration::from_secs(4)).await;
        assert_eq!(*starts.lock().unwrap(), [("bad", 0), ("bad", 1100), ("bad", 2300), ("bad", 3700)]);
    }

    #[test]
    fn the_delay_doubles_exactly_and_then_stays_at_a_minute() {
        let mut backoff = BACKOFF.build();
        for millis in (0..20).map(|doublings| (100 << doublings).min(60_000)) {
            assert_eq!(next_delay(&mut backoff), Duration::from_millis(millis));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn shutdown_waits_for_running_work() {
        let (tasks, origin) = (Tasks::default(), Instant::now());
        let (queue, _) = queue(&tasks);
        queue.push("a");
        sleep(Duration::from_millis(1)).await;
        tasks.stop().await;
        assert_eq!(origin.elapsed(), Duration::from_secs(1));
    }
}
