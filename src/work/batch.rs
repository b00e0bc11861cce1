//! Lets callers that come at the same time share one piece of work. A caller that is alone does not wait.

use std::sync::Mutex;

use tokio::sync::oneshot;

use super::tasks::locked;

pub struct Batch<K, V> {
    waiting: Mutex<Vec<(K, oneshot::Sender<V>)>>,
    turn: tokio::sync::Mutex<()>,
}

impl<K, V> Default for Batch<K, V> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }
}

impl<K: Clone, V: Clone> Batch<K, V> {
    /// Returns the outcome of a run of `work` that began after this call did, and had `key` among its keys. An error
    /// goes to the caller whose turn it was, and the others try again.
    pub async fn join<E, F>(&self, key: K, work: impl Fn(Vec<K>) -> F) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        loop {
            let (sender, mut answer) = oneshot::channel();
            locked(&self.waiting).push((key.clone(), sender));
            let _turn = tokio::select! {
                biased;
                answer = &mut answer => match answer {
                    Ok(outcome) => return Ok(outcome),
                    Err(_) => continue,
                },
                turn = self.turn.lock() => turn,
            };
            let (keys, senders): (Vec<_>, Vec<_>) = std::mem::take(&mut *locked(&self.waiting)).into_iter().unzip();
            if !keys.is_empty() {
                let outcome = work(keys).await?;
                for sender in senders {
                    drop(sender.send(outcome.clone()));
                }
            }
            if let Ok(outcome) = answer.await {
                return Ok(outcome);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_come_during_a_run_share_the_next_and_outlive_its_failure() {
        let (batch, runs) = (Batch::default(), Mutex::new(Vec::new()));
        let work = async |keys: Vec<u8>| {
            locked(&runs).push(keys.clone());
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            if keys.contains(&2) { Err("failed") } else { Ok(keys) }
        };
        let outcomes = futures::future::join_all((1..=4).map(|key| batch.join(key, work))).await;
        assert_eq!(locked(&runs)[..2], [vec![1], vec![2, 3, 4]]);
        assert_eq!(outcomes[..2], [Ok(vec![1]), Err("failed")]);
        assert!(outcomes[2].as_ref().unwrap().contains(&3) && outcomes[3].as_ref().unwrap().contains(&4));
    }
}
