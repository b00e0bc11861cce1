//! Takes a revert through its steps. Its volumes all end in the new state, or all in the old.

use std::time::Duration;

use kube::ResourceExt;

use super::{plan::pods_to_stop, undo::Undo, volume::RevertedVolume};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{
            context::Context,
            journal::Journal,
            observer::Observer,
            workload::{Stopping, stop_pods, stop_server},
        },
    },
    kube::{
        crds::operations::{Operation, Phase, Revert, RevertMember, RevertStep},
        events::{Notice, about_claim},
    },
    model::failure::Failure,
    work::clock,
};

const CANCELLED: &str = "it was cancelled";

pub async fn run(cx: &Context, mut journal: Journal<Revert>) -> Result<()> {
    loop {
        let (step, run) = (journal.spec.step, Run { cx, journal: &journal });
        let way_back = match step {
            RevertStep::Stop | RevertStep::Snapshot => Some(RevertStep::Release),
            RevertStep::Overwrite => Some(RevertStep::GoBack),
            _ => None,
        };
        let outcome = match step {
            _ if way_back.is_some() && journal.is_cancelled() => Err(ControllerError::Refused(CANCELLED.into())),
            RevertStep::Stop => Box::pin(run.stop()).await.map(|()| RevertStep::Snapshot),
            RevertStep::Snapshot => Box::pin(run.snapshot()).await.map(|()| RevertStep::Overwrite),
            RevertStep::Overwrite => Box::pin(run.overwrite()).await.map(|()| RevertStep::Close),
            RevertStep::GoBack => Box::pin(run.go_back()).await.map(|()| RevertStep::Close),
            RevertStep::Close => return Box::pin(run.close()).await,
            RevertStep::Release => return Box::pin(run.release()).await,
        };
        match (outcome, way_back) {
            (Ok(next), _) => journal.advance(|revert| revert.spec.step = next).await?,
            (Err(error), Some(back)) if !error.is_transient() => {
                let failure = Some(error.to_string());
                journal.advance(|revert| (revert.spec.step, revert.spec.failure) = (back, failure.clone())).await?;
            }
            (Err(error), _) => return Err(error),
        }
    }
}

struct Run<'a> {
    cx: &'a Context,
    journal: &'a Journal<Revert>,
}

impl Run<'_> {
    async fn stop(&self) -> Result<()> {
        let (cx, spec) = (self.cx, &self.journal.spec);
        self.say("keeping pods from it").await?;
        let is_begun =
            spec.members.iter().any(|it| cx.store().cache().find(&it.volume).is_some_and(|it| it.is_reverting()));
        // Once a pod has been evicted, its budget allows no more.
        if !is_begun {
            pods_to_stop(&cx.client, &spec.members, spec.stop_pods).await?;
        }
        for member in &spec.members {
            self.volume(member).fence().await?;
        }
        // A pod that is started in place of one that was evicted waits for its mount, and need not be evicted too.
        let stopping = Stopping::StartedBy(clock::now());
        for RevertMember { claim, volume, .. } in &spec.members {
            let stopped = async {
                if spec.stop_pods {
                    stop_pods(&cx.client, claim, stopping, self.journal).await?;
                }
                stop_server(cx, volume, self.journal).await
            };
            stopped.await.map_err(ControllerError::without_patience)?;
        }
        for member in &spec.members {
            self.volume(member).confirm_unused().await?;
        }
        Ok(())
    }

    async fn snapshot(&self) -> Result<()> {
        self.say("taking a snapshot of its present state").await?;
        for member in self.members() {
            self.undo(member).take().await?;
        }
        self.journal.check_not_cancelled().await
    }

    async fn overwrite(&self) -> Result<()> {
        self.say(&format!("going back to {}", self.journal.spec.to)).await?;
        for member in self.members() {
            self.volume(member).overwrite(&member.snapshot).await?;
        }
        for member in self.members() {
            self.volume(member).await_overwritten().await?;
        }
        Ok(())
    }

    async fn go_back(&self) -> Result<()> {
        self.say("putting back the state from before the revert").await?;
        for member in self.members() {
            self.volume(member).overwrite(&member.undo).await?;
        }
        for member in self.members() {
            self.volume(member).await_pass().await?;
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        for member in self.members() {
            self.volume(member).close().await?;
        }
        for member in self.members() {
            self.undo(member).publish().await?;
        }
        // The next revert's permission must be later than this one's, and the API server tells the time in seconds.
        let made_at = self.journal.creation_timestamp().map_or(0, |time| time.0.as_millisecond());
        let early = (made_at + 1000 - clock::now_in_millis()).clamp(0, 1000);
        tokio::time::sleep(Duration::from_millis(early.unsigned_abs())).await;
        self.end().await
    }

    async fn release(&self) -> Result<()> {
        for member in self.members() {
            self.volume(member).release().await?;
            self.undo(member).discard().await?;
        }
        self.end().await
    }

    async fn end(&self) -> Result<()> {
        let (spec, claims) = (&self.journal.spec, self.claims());
        let namespace = spec.members.first().map_or("", |member| &member.claim.namespace);
        let (phase, message) = match spec.failure.as_deref() {
            None => {
                let undo = format!("cistern revert -n {namespace} --to {}", spec.undo);
                (Phase::Succeeded, format!("Reverted {claims} to {}. To undo that, run `{undo}`.", spec.to))
            }
            Some(CANCELLED) => (Phase::Cancelled, format!("The revert is cancelled, and left {claims} as before.")),
            Some(failure) => (Phase::Failed, format!("the revert left {claims} as before: {failure}")),
        };
        for about in self.members().iter().map(|member| about_claim(member.claim.clone())) {
            let is_done = phase == Phase::Succeeded;
            let notice = if is_done {
                Notice::normal(about, "Reverted", &message)
            } else {
                Notice::warning(about, "NotReverted", &message)
            };
            notice.post(&self.cx.client).await;
        }
        self.journal.end(phase, message).await
    }

    async fn say(&self, step: &str) -> Result<()> {
        self.journal.say(&format!("{}: {step}", self.claims())).await
    }

    fn claims(&self) -> String {
        self.members().iter().map(|member| member.claim.to_string()).collect::<Vec<_>>().join(", ")
    }

    fn members(&self) -> &[RevertMember] {
        &self.journal.spec.members
    }

    fn volume<'b>(&'b self, member: &'b RevertMember) -> RevertedVolume<'b> {
        RevertedVolume { store: self.cx.store(), journal: self.journal, member }
    }

    fn undo<'b>(&'b self, member: &'b RevertMember) -> Undo<'b> {
        Undo { cx: self.cx, member, set: &self.journal.spec.undo }
    }
}
