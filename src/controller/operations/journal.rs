//! An operation's resource, as the record of its next step and of its progress. Every write is conditional, so of two
//! runs only one goes on.

use std::ops::Deref;

use async_trait::async_trait;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PostParams},
};

use super::observer::Observer;
use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        api::{call, delete_exactly, list_all, unless_gone, write},
        crds::operations::{CANCEL, FORMAT_VERSION, Operation, OperationStatus, Phase},
        error::ApiError,
        object::{dynamic_api, resource_of},
        retry::retry_on_conflict,
        velero::EXCLUDED,
    },
    model::{error::ModelError, intake::Progress},
    work::{clock, crash},
};

const CONFLICT_ATTEMPTS: usize = 8;

/// Reads as the object that its last step wrote.
#[derive(Clone)]
pub struct Journal<K> {
    api: Api<K>,
    object: Box<K>,
    /// False if it had been cancelled when this run began. A run that goes on all the same is past the point of return.
    heeds_cancel: bool,
}

impl<K> Deref for Journal<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<K: Operation> Journal<K> {
    /// The object need not have been saved.
    pub fn new(client: &Client, object: K) -> Self {
        Self { api: Api::all(client.clone()), heeds_cancel: !object.is_cancelled(), object: object.into() }
    }

    pub async fn named(client: &Client, name: &str) -> Result<Option<Self>, ApiError> {
        let (api, what) = (dynamic_api(client, &resource_of::<K>(), None), format!("{} {name}", K::kind(&())));
        call("read", what, unless_gone(api.get(name))).await?.map(|object| Self::decode(client, object)).transpose()
    }

    /// Those that have not ended, undecoded, so that one which cannot be read fails no other.
    pub async fn all_open(client: &Client) -> Result<Vec<DynamicObject>, ApiError> {
        let mut all = list_all(&K::plural(&()), &dynamic_api(client, &resource_of::<K>(), None), None).await?;
        all.retain(|object| object.data["status"]["endedAt"].is_null());
        Ok(all)
    }

    pub fn decode(client: &Client, object: DynamicObject) -> Result<Self, ApiError> {
        let what = format!("{} {}", K::kind(&()), object.name_any());
        if object.data["spec"]["formatVersion"] != FORMAT_VERSION {
            return Err(ApiError::unreadable(what, "a newer Cistern has begun it; use that one"));
        }
        Ok(Self::new(client, object.try_parse().map_err(|error| ApiError::unreadable(what, error))?))
    }

    pub fn is_saved(&self) -> bool {
        self.object.uid().is_some()
    }

    /// Changes an object that has not been saved.
    pub fn draft(&mut self) -> &mut K {
        &mut self.object
    }

    /// Hands the operation to the controller. An ended one of its name makes way, and one under way is joined if
    /// `is_same`.
    pub async fn submit(&mut self, is_same: impl Fn(&K) -> bool) -> Result<()> {
        let (name, params) = (self.name_any(), PostParams::default());
        match call("read", self.what(), unless_gone(self.api.get(&name))).await? {
            Some(found) if found.phase().has_ended() => delete_exactly(&K::kind(&()), &self.api, &found, None).await?,
            Some(found) if is_same(&found) => {
                *self.object = found;
                return Ok(());
            }
            Some(_) => {
                return Err(ModelError::invalid(self.what(), "it is under way; wait for it, or cancel it").into());
            }
            None => {}
        }
        self.object.labels_mut().insert(EXCLUDED.0.into(), EXCLUDED.1.into());
        *self.object.finalizers_mut() = vec![K::finalizer()];
        *self.object.status_mut() = Some(OperationStatus::default());
        let rehearsal = PostParams { dry_run: true, ..PostParams::default() };
        if call("create", self.what(), self.api.create(&rehearsal, &self.object)).await?.status().is_none() {
            let problem = "its CRD is outdated; run `cistern crds | kubectl apply --server-side -f -`";
            return Err(ModelError::invalid(self.what(), problem).into());
        }
        *self.object = write("create", self.what(), self.api.create(&params, &self.object)).await?;
        Ok(())
    }

    /// The object as it is now. `None` if it has gone.
    pub async fn latest(&self) -> Result<Option<K>, ApiError> {
        let found = call("read", self.what(), Box::pin(unless_gone(self.api.get(&self.name_any())))).await?;
        Ok(found.filter(|found| found.uid() == self.uid()))
    }

    /// Records the next step. Fails if another run has taken a step meanwhile.
    pub async fn advance(&mut self, change: impl Fn(&mut K) + Sync) -> Result<()> {
        let step = self.step_name();
        let advance = |object: &mut K| {
            if object.step_name() != step || object.phase().has_ended() {
                return Err(self.superseded());
            }
            change(object);
            object.status_mut().get_or_insert_default().error = None;
            Ok(())
        };
        *self.object = self.amend(advance).await?;
        crash::point("a step");
        crash::milestone(format_args!("{}", self.step_name()));
        Ok(())
    }

    pub async fn check_not_cancelled(&self) -> Result<()> {
        self.heed_cancel(&self.latest().await?.ok_or_else(|| self.superseded())?)
    }

    /// Gives one that was written by hand, or by an earlier release, its finalizer.
    pub async fn protect(&self) -> Result<()> {
        if self.finalizers().contains(&K::finalizer()) || self.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        self.edit(|object| object.finalizers_mut().push(K::finalizer())).await
    }

    pub async fn cancel(&self) -> Result<()> {
        let cancel = |object: &mut K| {
            object.annotations_mut().insert(CANCEL.into(), "true".into());
            let phase = object.phase();
            let status = object.status_mut().get_or_insert_default();
            (status.phase, status.error) = (phase, None);
        };
        self.edit(cancel).await
    }

    /// Notes why this run has failed. The next one tries again.
    pub async fn note_error(&self, error: &ControllerError) -> Result<()> {
        self.edit(|object| object.status_mut().get_or_insert_default().error = Some(error.to_string())).await
    }

    /// Writes the outcome. One that has ended can be deleted from then on.
    pub async fn end(&self, phase: Phase, message: impl Into<String>) -> Result<()> {
        let message = message.into();
        let end = |object: &mut K| {
            let status = object.status_mut().get_or_insert_default();
            (status.phase, status.message, status.error) = (phase, Some(message.clone()), None);
            if phase.has_ended() {
                status.ended_at = Some(clock::now());
                object.finalizers_mut().retain(|finalizer| *finalizer != K::finalizer());
            }
        };
        self.edit(end).await?;
        crash::point("an outcome");
        Ok(())
    }

    pub async fn delete(&self) -> Result<()> {
        Ok(delete_exactly(&K::kind(&()), &self.api, &self.object, None).await?)
    }

    /// Changes the object as it is now, unless it has ended or gone.
    pub async fn edit(&self, change: impl Fn(&mut K) + Sync) -> Result<()> {
        let unless_ended = |object: &mut K| {
            if !object.phase().has_ended() {
                change(object);
            }
            Ok(())
        };
        match self.amend(unless_ended).await {
            Err(ControllerError::Superseded(_)) => Ok(()),
            amended => amended.map(drop),
        }
    }

    async fn amend(&self, change: impl Fn(&mut K) -> Result<()> + Sync) -> Result<K> {
        let (change, name, params) = (&change, &self.name_any(), &PostParams::default());
        Box::pin(retry_on_conflict(CONFLICT_ATTEMPTS, || async move {
            let mut object = self.latest().await?.ok_or_else(|| self.superseded())?;
            let before = serde_json::json!(object);
            change(&mut object)?;
            if serde_json::json!(object) == before {
                return Ok(object);
            }
            Ok(call("update", self.what(), self.api.replace(name, params, &object)).await?)
        }))
        .await
    }

    fn heed_cancel(&self, latest: &K) -> Result<()> {
        if self.heeds_cancel && latest.is_cancelled() { Err(ControllerError::Cancelled) } else { Ok(()) }
    }

    fn what(&self) -> String {
        format!("{} {}", K::kind(&()), self.name_any())
    }

    fn superseded(&self) -> ControllerError {
        ControllerError::Superseded(self.what())
    }
}

#[async_trait]
impl<K: Operation> Observer for Journal<K> {
    async fn say(&self, line: &str) -> Result<()> {
        self.edit(|object| object.status_mut().get_or_insert_default().begin(line)).await
    }

    async fn show(&self, progress: &Progress, obstacle: Option<&str>) -> Result<()> {
        let show = |object: &mut K| {
            self.heed_cancel(object)?;
            let is_running = object.phase() == Phase::Running;
            if let Some(status) = object.status_mut().as_mut().filter(|_| is_running) {
                status.error = status.error.take().filter(|_| progress.read <= status.read);
                (status.read, status.total, status.message) =
                    (progress.read, progress.total, obstacle.map(String::from));
            }
            Ok(())
        };
        self.amend(show).await.map(drop)
    }
}
