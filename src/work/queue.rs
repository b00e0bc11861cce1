//! A work queue: each key is worked on once at a time, again if it was pushed meanwhile, and retried with backoff.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fmt::Display,
    hash::Hash,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::time::{DelayQueue, delay_queue};

use super::tasks::Tasks;
use crate::model::{
    error::{Error, Result},
    id::VolumeId,
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Queue<K>(mpsc::UnboundedSender<K>);

impl<K: Clone + Eq + Hash + Display + Send + 'static> Queue<K> {
    /// Runs `work` for up to `width` keys at once. At shutdown, running work finishes and waiting work is dropped.
    pub fn start<F>(tasks: &Tasks, width: usize, work: impl Fn(K) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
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
                    Some((key, outcome)) = running.next() => schedule.done(key, &outcome),
                    () = shutdown.stopping() => break,
                }
            }
            while running.next().await.is_some() {}
        });
        Self(sender)
    }

    pub fn push(&self, key: K) {
        // It fails only after shutdown, and the next start lists everything anew.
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

impl<K: Clone + Eq + Hash + Display> Schedule<K> {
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

    fn done(&mut self, key: K, outcome: &Result<()>) {
        self.running.remove(&key);
        let last_delay = self.delays.remove(&key);
        match outcome {
            Ok(()) | Err(Error::Conflict(_)) => {}
            Err(error) if VolumeId::parse(&key.to_string()).is_some() => {
                tracing::warn!(volume = %key, "will try again: {error}");
            }
            Err(error) => tracing::warn!(%key, "will try again: {error}"),
        }
        if self.wanted.contains(&key) {
            self.order.push_back(key);
        } else if outcome.is_err() {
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

    /// Each job takes a second; the key "bad" always fails.
    fn queue(tasks: &Tasks) -> (Queue<&'static str>, Starts) {
        let (starts, origin) = (Starts::default(), Instant::now());
        let log = starts.clone();
        let queue = Queue::start(tasks, 2, move |key| {
            log.lock().unwrap().push((key, origin.elapsed().as_millis()));
            async move {
                sleep(Duration::from_secs(1)).await;
                if key == "bad" { Err(Error::BadToken) } else { Ok(()) }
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
