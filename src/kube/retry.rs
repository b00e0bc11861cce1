//! Repeats a read-modify-write that has lost a race.

use std::future::ready;

use backon::{ConstantBuilder, Retryable};

use super::error::Result;
use crate::model::failure::Failure;

/// Runs `attempt` up to `attempts` times, without a pause, while it fails with a conflict. Each attempt must read
/// afresh.
pub async fn retry_on_conflict<T, E, F>(attempts: usize, attempt: impl FnMut() -> F) -> Result<T, E>
where
    E: Failure,
    F: Future<Output = Result<T, E>>,
{
    let retries = ConstantBuilder::new().with_max_times(attempts - 1);
    attempt.retry(retries).sleep(|_| ready(())).when(E::is_conflict).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::error::ApiError;

    #[tokio::test]
    async fn only_conflicts_are_retried() {
        for (error, expected) in [(ApiError::Conflict as fn(String) -> ApiError, 3), (ApiError::Gone, 1)] {
            let mut calls = 0;
            let outcome = retry_on_conflict(3, || {
                calls += 1;
                ready(Err::<(), _>(error(String::new())))
            });
            assert!(outcome.await.is_err());
            assert_eq!(calls, expected);
        }
    }
}
