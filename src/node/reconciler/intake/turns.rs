//! Limits how many restores, clones and mirrors the node fetches at once.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::cancel::unless;
use crate::{
    model::{
        intake::{Pass, Role},
        record::{Record, status::Obstacle},
    },
    node::{error::Result, reconciler::writes::save},
    store::Store,
    work::stop::Stop,
};

const MAX_TRANSFERS: usize = 4;
const MAX_SLOW_TRANSFERS: usize = 16;

pub(super) struct Turns {
    normal: Semaphore,
    /// For the transfers that a tenant has slowed, so that they hold up no others.
    slow: Semaphore,
}

impl Turns {
    pub fn new() -> Self {
        Self { normal: Semaphore::new(MAX_TRANSFERS), slow: Semaphore::new(MAX_SLOW_TRANSFERS) }
    }

    /// Waits for a turn, and says so in the record if none is free. Moves, reverts and promotions need no turn.
    pub async fn take(
        &self,
        store: &dyn Store,
        record: &mut Record,
        pass: &Pass,
        stop: &Stop,
    ) -> Result<Option<SemaphorePermit<'_>>> {
        let is_awaited = record.identity.source.is_none() && (record.mirror().is_none() || pass.role != Role::Interim);
        if is_awaited || record.is_reverting() {
            return Ok(None);
        }
        let is_slowed = record.intake().is_some_and(|intake| intake.rate.is_some());
        let turns = if is_slowed { &self.slow } else { &self.normal };
        if turns.available_permits() == 0 {
            let waiting = Obstacle::Other("it waits for other transfers to end".into());
            save(store, record, |record| record.status.obstacle = Some(waiting)).await?;
        }
        unless(stop, turns.acquire()).await.map(Result::ok)
    }
}
