//! Runs blocking jobs on a few threads, and hands their results back in the order of the jobs.

use std::{
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
};

use super::tasks::locked;

/// How many results may wait for an earlier job. Results must therefore be small.
const MAX_WAITING: usize = 4096;

pub struct Pipeline<'a, J, R, E> {
    jobs: SyncSender<(J, SyncSender<Result<R, E>>)>,
    waiting: VecDeque<Receiver<Result<R, E>>>,
    take: &'a mut dyn FnMut(R) -> Result<(), E>,
}

/// Calls `work` on `threads` threads for each job that `feed` submits, and `take` on this thread for each result. The
/// first error ends everything. Blocks.
pub fn run<J: Send, R: Send, E: Send>(
    threads: usize,
    feed: impl FnOnce(&mut Pipeline<J, R, E>) -> Result<(), E>,
    work: impl Fn(J) -> Result<R, E> + Sync,
    mut take: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    let (jobs, queue) = mpsc::sync_channel::<(J, SyncSender<Result<R, E>>)>(threads);
    let (queue, has_failed) = (Mutex::new(queue), AtomicBool::new(false));
    let next = || locked(&queue).recv();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Ok((job, reply)) = next() {
                    if !has_failed.load(Ordering::Relaxed) {
                        drop(reply.send(work(job).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))));
                    }
                }
            });
        }
        let mut pipeline = Pipeline { jobs, waiting: VecDeque::new(), take: &mut take };
        let outcome = feed(&mut pipeline).and_then(|()| pipeline.take_all_but(0));
        has_failed.store(true, Ordering::Relaxed);
        outcome
    })
}

/// `run`, for jobs that are known beforehand.
pub fn map<J: Send, R: Send, E: Send>(
    threads: usize,
    jobs: impl IntoIterator<Item = J>,
    work: impl Fn(J) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let mut results = Vec::new();
    let feed = |pipeline: &mut Pipeline<J, R, E>| jobs.into_iter().try_for_each(|job| pipeline.submit(job));
    let take = |result| {
        results.push(result);
        Ok(())
    };
    run(threads, feed, work, take).map(|()| results)
}

impl<J, R, E> Pipeline<'_, J, R, E> {
    pub fn submit(&mut self, job: J) -> Result<(), E> {
        self.take_all_but(MAX_WAITING)?;
        let (reply, result) = mpsc::sync_channel(1);
        drop(self.jobs.send((job, reply)));
        self.waiting.push_back(result);
        Ok(())
    }

    /// Takes the results that are there, and waits for more until at most `most` jobs are left.
    fn take_all_but(&mut self, most: usize) -> Result<(), E> {
        while let Some(first) = self.waiting.front() {
            let result = if self.waiting.len() > most { first.recv().ok() } else { first.try_recv().ok() };
            match result {
                Some(result) => (self.take)(result?)?,
                None if self.waiting.len() > most => return self.first_error(),
                None => break,
            }
            self.waiting.pop_front();
        }
        Ok(())
    }

    /// The error for which a job was dropped. If a thread has panicked instead, `run` passes that on.
    fn first_error(&mut self) -> Result<(), E> {
        self.waiting.drain(..).filter_map(|result| result.recv().ok()).try_for_each(|result| result.map(drop))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn results_keep_the_order_of_their_jobs() {
        let doubled = map(4, 0..10_000, |job| {
            if job % 7 == 0 {
                thread::yield_now();
            }
            Ok::<_, ()>(job * 2)
        });
        assert!(doubled.unwrap().into_iter().eq((0..10_000).map(|job| job * 2)));
    }

    #[test]
    fn an_error_is_never_lost_and_ends_endless_work() {
        for failing in 0..200 {
            let begun = AtomicUsize::new(0);
            let work = |job: u64| {
                begun.fetch_add(1, Ordering::Relaxed);
                if job == failing { Err(job) } else { Ok(()) }
            };
            assert_eq!(map(4, 0.., work), Err(failing));
            assert!(begun.into_inner() <= 201 + MAX_WAITING);
        }
    }
}
