//! ControllerExpandVolume and ControllerModifyVolume: change the record, and wait for its agent to follow.

use super::{
    Provisioner,
    watch::{Watch, waiting_for_agent},
};
use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        error::ModelError,
        grant::Grant,
        limits::IoLimits,
        record::{Record, Spec},
        size::SizeRange,
    },
};

impl Provisioner {
    pub async fn expand(&self, volume: &str, size: SizeRange) -> Result<Record> {
        if let Some((id, _)) = Grant::parse_handle(volume) {
            return self.expand_granted(&id, size).await;
        }
        let record = self.get(volume).await?;
        record.check_managed("grown")?;
        if let Some(limit) = size.limit.filter(|limit| *limit < record.size()) {
            return Err(ModelError::SizeOutOfRange { smallest: record.size(), limit }.into());
        }
        self.revise(&record, |spec| spec.size = size, |record| record.size() >= size.required).await
    }

    pub async fn modify(&self, volume: &str, limits: IoLimits) -> Result<()> {
        let record = self.get(volume).await?;
        if !record.key().kind.is_local() {
            limits.check_nfs()?;
        }
        let applied = |record: &Record| record.spec.limits == limits && record.status.limits == limits;
        self.revise(&record, |spec| spec.limits = limits, applied).await.map(drop)
    }

    async fn revise(&self, first: &Record, ask: impl Fn(&mut Spec), done: impl Fn(&Record) -> bool) -> Result<Record> {
        let (mut watch, volume) = (Watch::start(&*self.store, first.key()), first.id().to_string());
        let mut asked = false;
        loop {
            let record = self.get(&volume).await?;
            if done(&record) {
                return Ok(record);
            }
            let mut wanted = record.with(|record| ask(&mut record.spec));
            if wanted == record {
                if record.status.obstacle.is_some() {
                    return Err(waiting_for_agent(&record));
                }
            } else if asked {
                // The agent has taken the change back, or another call has replaced it.
                return Err(record.status.failure.map_or_else(
                    || ApiError::Conflict(format!("volume {volume}")).into(),
                    |fault| ModelError::Reported(fault).into(),
                ));
            } else {
                (wanted.status.failure, wanted.status.obstacle) = (None, None);
                match self.store.update(&wanted).await {
                    Err(ApiError::Conflict(_)) => continue,
                    outcome => drop(outcome?),
                }
            }
            asked = true;
            watch.next(&record).await?;
        }
    }
}
