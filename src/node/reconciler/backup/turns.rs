//! Limits a node's uploads. A volume's backups go one after the other, so that each can build on the last.

use std::collections::HashSet;

use tokio::sync::watch;

use crate::model::backup::{id::RepositoryName, upload::Upload};

/// Each target has its own turns, so a dead one holds up no other.
const UPLOADS_PER_TARGET: usize = 2;

type Place = (String, RepositoryName);

#[derive(Default)]
pub struct Turns(watch::Sender<HashSet<Place>>);

/// Given back when it is dropped.
pub struct Turn<'a>(&'a Turns, Place);

impl Turns {
    pub async fn take(&self, upload: &Upload) -> Turn<'_> {
        let (place, mut changes) = ((upload.target.clone(), upload.repository.clone()), self.0.subscribe());
        let enter = |running: &mut HashSet<Place>| {
            running.iter().filter(|(target, _)| *target == place.0).count() < UPLOADS_PER_TARGET
                && running.insert(place.clone())
        };
        while !self.0.send_if_modified(enter) {
            drop(changes.changed().await);
        }
        Turn(self, place)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|running| running.remove(&self.1));
    }
}
