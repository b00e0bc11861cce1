//! A work queue. A key is never worked on twice at once, runs again if it was pushed meanwhile, and is
//! retried with backoff.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::time::{DelayQueue, delay_queue};

use super::tasks::Tasks;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_mins(1);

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
    pub fn start<F>(tasks: &Tasks, width: usize, work: impl Fn(K) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Requeue> + Send + 'static,
    {
        let (sender, mut pushed) = mpsc::unbounded_channel();
        let shutdown = tasks.clone();
        tasks.service(async move {
            let mut schedule = Schedule::<K>::new();
            let mut running = FuturesUnordered::new();
            loop {
                while running.len() < width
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
    delays: HashMap<K, Duration>,
    timers: DelayQueue<K>,
    timer_of: HashMap<K, delay_queue::Key>,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    fn new() -> Self {
        Self {
            order: VecDeque::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            delays: HashMap::new(),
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
        let last_delay = self.delays.remove(&key);
        if self.wanted.contains(&key) {
            self.order.push_back(key);
        } else if outcome == Requeue::WithBackoff {
            let delay = last_delay.map_or(FIRST_RETRY, |delay| SLOWEST_RETRY.min(delay * 2));
            self.delays.insert(key.clone(), delay);
            self.timer_of.insert(key.clone(), self.timers.insert(key, delay));
        }
    }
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
