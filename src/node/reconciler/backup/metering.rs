//! Copies the progress of an upload or a restore into its record.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::timeout;

use crate::{
    backup::meter::{Meter, Reached},
    model::record::Record,
    store::Store,
};

const NOTE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Metering(Arc<Meter>);

impl Metering {
    pub fn new(meter: Meter) -> Self {
        Self(Arc::new(meter))
    }

    pub fn meter(&self) -> Arc<Meter> {
        self.0.clone()
    }

    /// Awaits `work`, and writes the record with `note` applied whenever the meter has moved. The work does not depend
    /// on those writes, and goes on if they fail.
    pub async fn run<T>(
        &self,
        store: &dyn Store,
        record: &mut Record,
        work: impl Future<Output = T>,
        note: impl Fn(&mut Record, &Reached) + Sync,
    ) -> T {
        let (mut work, mut noted) = (pin!(work), self.0.reached());
        loop {
            let (outcome, reached) = (timeout(NOTE_INTERVAL, &mut work).await, self.0.reached());
            if reached != noted
                && let Ok(written) = store.amend(record.id(), &|record| note(record, &reached)).await
            {
                (*record, noted) = (written, reached);
            }
            if let Ok(outcome) = outcome {
                return outcome;
            }
        }
    }
}
