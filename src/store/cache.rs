//! The last seen state of each record, and the subscriptions that wake work when it changes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::mpsc;

use crate::{
    model::{
        id::{RecordKey, VolumeId},
        record::Record,
    },
    work::tasks::locked,
};

#[derive(Clone)]
pub struct Change {
    pub before: Option<Arc<Record>>,
    /// `None` when the record is gone.
    pub after: Option<Arc<Record>>,
}

#[derive(Default)]
pub struct Cache(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    records: HashMap<RecordKey, Arc<Record>>,
    subscribers: Vec<(Option<RecordKey>, mpsc::UnboundedSender<Change>)>,
}

impl Cache {
    pub fn get(&self, key: &RecordKey) -> Option<Arc<Record>> {
        locked(&self.0).records.get(key).cloned()
    }

    /// Returns the record with exactly this id, and not a later one of the same name.
    pub fn find(&self, id: &VolumeId) -> Option<Arc<Record>> {
        self.get(id.key()).filter(|record| record.id() == id)
    }

    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Arc<Record>> {
        locked(&self.0).records.values().filter(|record| wanted(record)).cloned().collect()
    }

    /// Subscribes to every record there is now, and then to every change.
    pub fn follow_all(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut inner = locked(&self.0);
        for record in inner.records.values() {
            let _ = sender.send(Change { before: None, after: Some(record.clone()) });
        }
        inner.subscribers.push((None, sender));
        receiver
    }

    /// Subscribes to later changes of one record. Subscribe before reading the record, and no change can be missed.
    pub fn follow(&self, key: &RecordKey) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut inner = locked(&self.0);
        inner.subscribers.retain(|(_, sender)| !sender.is_closed());
        inner.subscribers.push((Some(key.clone()), sender));
        receiver
    }

    pub fn set(&self, key: &RecordKey, record: Option<Record>) {
        let after = record.map(Arc::new);
        let mut inner = locked(&self.0);
        let before = match &after {
            Some(record) => inner.records.insert(key.clone(), record.clone()),
            None => inner.records.remove(key),
        };
        let change = Change { before, after };
        for (_, sender) in inner.subscribers.iter().filter(|(only, _)| only.as_ref().is_none_or(|only| only == key)) {
            let _ = sender.send(change.clone());
        }
    }
}
