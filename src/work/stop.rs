//! Lets long blocking work be cancelled between its steps.

use std::{io, sync::Arc, time::Duration};

#[derive(Clone)]
pub struct Stop(Arc<dyn Fn() -> bool + Send + Sync>);

impl Stop {
    pub fn when(condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(condition))
    }

    pub fn or_when(self, condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self::when(move || self.is_due() || condition())
    }

    pub fn is_due(&self) -> bool {
        self.0()
    }

    /// Resolves once the stop is due, which is looked at every `poll`.
    pub async fn due(&self, poll: Duration) {
        while !self.is_due() {
            tokio::time::sleep(poll).await;
        }
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_due() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}
