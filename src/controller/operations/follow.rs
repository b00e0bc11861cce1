//! Follows operations through their status, for a command or for a drain.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{journal::Journal, observer::Observer, wait::POLL_INTERVAL};
use crate::{
    controller::error::{ControllerError, Result},
    kube::crds::operations::{Operation, OperationStatus, Phase},
    model::{failure::Failure, intake::Progress},
};

/// Longer than a new controller takes to get the lease.
const PICKUP_TIMEOUT: Duration = Duration::from_mins(1);

struct Followed<'a, K> {
    journal: &'a Journal<K>,
    /// How many lines of its log have been passed on.
    told: usize,
    failing_since: Option<Instant>,
}

/// Waits until none of the operations runs, and deletes those that have ended. Returns their messages if all ended as
/// `wanted`. Stops following one that the controller has been failing at for `patience`.
pub async fn follow<'a, K: Operation>(
    journals: impl IntoIterator<Item = &'a Journal<K>>,
    wanted: Phase,
    patience: Duration,
    observer: &dyn Observer,
) -> Result<Vec<String>> {
    let start = |journal: &'a Journal<K>| Followed {
        journal,
        told: journal.status().map_or(0, |status| status.logged),
        failing_since: None,
    };
    let mut running: Vec<_> = journals.into_iter().map(start).collect();
    let (mut messages, mut is_as_wanted, mut is_taken_up, started) = (Vec::new(), true, false, Instant::now());
    while !running.is_empty() {
        sleep(POLL_INTERVAL).await;
        let mut shown = None;
        for mut followed in std::mem::take(&mut running) {
            let status = match followed.latest(observer).await {
                // The API server may be away for a moment, and the work goes on.
                Err(error) if error.is_transient() && !followed.has_failed_for(true, patience) => {
                    running.push(followed);
                    continue;
                }
                status => status?,
            };
            is_taken_up |= status.logged > 0 || status.error.is_some() || status.message.is_some();
            let is_stuck = followed.has_failed_for(status.error.is_some(), patience);
            if status.phase == Phase::Running && !is_stuck {
                running.push(followed);
                shown = if shown.is_none() || status.read < status.total { Some(status) } else { shown };
                continue;
            }
            if status.phase.has_ended() {
                followed.journal.delete().await?;
            }
            is_as_wanted &= status.phase == wanted;
            let stuck =
                status.error.map(|error| format!("{error}. The controller keeps trying; see {}", K::how_to_list()));
            messages.extend(stuck.or(status.message).filter(|message| !messages.contains(message)));
        }
        if let Some(OperationStatus { read, total, error, message, .. }) = shown {
            observer.show(&Progress { read, total, ..Progress::default() }, error.or(message).as_deref()).await?;
        }
        if !is_taken_up && !running.is_empty() && started.elapsed() > PICKUP_TIMEOUT.max(patience) {
            let problem = "no controller has taken it up, though one still may; check the cistern-controller pods";
            return Err(ControllerError::Refused(problem.into()));
        }
    }
    if is_as_wanted { Ok(messages) } else { Err(ControllerError::Refused(messages.join("\n"))) }
}

impl<K: Operation> Followed<'_, K> {
    /// Reads the status, and passes on the steps that are new.
    async fn latest(&mut self, observer: &dyn Observer) -> Result<OperationStatus> {
        let Some(object) = self.journal.latest().await? else {
            let (kind, name) = (K::kind(&()), self.journal.name_any());
            return Err(ControllerError::Refused(format!("{kind} {name} has ended and gone; see its claims' events")));
        };
        let status = OperationStatus { phase: object.phase(), ..object.status().cloned().unwrap_or_default() };
        for line in status.lines_after(self.told) {
            observer.say(line).await?;
        }
        self.told = status.logged;
        Ok(status)
    }

    fn has_failed_for(&mut self, is_failing: bool, time: Duration) -> bool {
        self.failing_since = is_failing.then(|| self.failing_since.unwrap_or_else(Instant::now));
        self.failing_since.is_some_and(|since| since.elapsed() >= time)
    }
}
