//! The last seen state of each record, and the subscriptions that wake work when it changes.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
};

use tokio::{sync::mpsc, time::Instant};

use crate::{
    model::{
        claim::ClaimRef,
        damage::UnreadableRecord,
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

/// The sets of records that can be found without looking at all the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Index<'a> {
    /// The volumes that were made for any claim of this namespace and name.
    MadeFor(&'a str, &'a str),
    CopiesOf(&'a VolumeId),
    WithGrants,
    /// The volumes of this namespace whose claims may have asked for a snapshot reserve.
    ReservingIn(&'a str),
}

impl<'a> Index<'a> {
    pub fn namesakes(claim: &'a ClaimRef) -> Self {
        Self::MadeFor(&claim.namespace, &claim.name)
    }

    fn all_of(record: &'a Record) -> impl Iterator<Item = Self> {
        let (claim, source) = (record.identity.claim.as_ref(), record.identity.source.as_ref());
        let grants = (!record.grants().is_empty()).then_some(Self::WithGrants);
        let reserving = claim.filter(|_| record.identity.settings.may_have_own_reserve());
        let reserving = reserving.map(|claim| Self::ReservingIn(&claim.namespace));
        [claim.map(Self::namesakes), source.map(Self::CopiesOf), grants, reserving].into_iter().flatten()
    }

    /// Only the hash is stored, which saves a copy of each name.
    fn bucket(self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Default)]
pub struct Cache(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    records: HashMap<RecordKey, Arc<Record>>,
    buckets: HashMap<u64, Vec<Arc<Record>>>,
    unreadable: BTreeMap<RecordKey, String>,
    /// When an agent last finished work on storage, by `Placement::workplace`.
    progress: HashMap<String, Instant>,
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

    /// Looks at every record, and so is not for work that is done once for each.
    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Arc<Record>> {
        locked(&self.0).records.values().filter(|record| wanted(record)).cloned().collect()
    }

    /// The records that count against each namespace's allowance. Looks at every record.
    pub fn by_tenant(&self) -> HashMap<String, Vec<Arc<Record>>> {
        let (inner, mut found) = (locked(&self.0), HashMap::<_, Vec<_>>::new());
        for record in inner.records.values() {
            // A snapshot that an earlier release took names no tenant.
            let source = record.identity.source.as_ref().filter(|_| record.id().is_snapshot());
            if let Some(tenant) = record.tenant().or_else(|| inner.records.get(source?.key())?.tenant()) {
                found.entry(tenant.into()).or_default().push(record.clone());
            }
        }
        found
    }

    pub fn indexed(&self, index: Index<'_>) -> Vec<Arc<Record>> {
        let mut found = locked(&self.0).buckets.get(&index.bucket()).cloned().unwrap_or_default();
        found.retain(|record| Index::all_of(record).any(|own| own == index));
        found
    }

    /// When the record's agent last finished other work on its pool or export. That tells a queue from a stall.
    pub fn progress_beside(&self, record: &Record) -> Option<Instant> {
        locked(&self.0).progress.get(&record.placement.workplace()).copied()
    }

    pub fn unreadable(&self) -> Vec<UnreadableRecord> {
        let entry =
            |(key, problem): (&RecordKey, &String)| UnreadableRecord { key: key.clone(), problem: problem.clone() };
        locked(&self.0).unreadable.iter().map(entry).collect()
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

    /// Notes that a record cannot be read. Its last readable state stays, so that nothing takes it for gone.
    pub fn set_unreadable(&self, UnreadableRecord { key, problem }: UnreadableRecord) {
        locked(&self.0).unreadable.insert(key, problem);
    }

    pub fn set(&self, key: &RecordKey, record: Option<Record>) {
        let after = record.map(Arc::new);
        let mut inner = locked(&self.0);
        inner.unreadable.remove(key);
        let before = match &after {
            Some(record) => inner.records.insert(key.clone(), record.clone()),
            None => inner.records.remove(key),
        };
        let change = Change { before, after };
        inner.reindex(&change);
        inner.note_progress(&change);
        for (_, sender) in inner.subscribers.iter().filter(|(only, _)| only.as_ref().is_none_or(|only| only == key)) {
            let _ = sender.send(change.clone());
        }
    }
}

impl Inner {
    fn reindex(&mut self, Change { before, after }: &Change) {
        if let Some(old) = before {
            for bucket in Index::all_of(old).map(Index::bucket) {
                let records = self.buckets.entry(bucket).or_default();
                records.retain(|record| !Arc::ptr_eq(record, old));
                if records.is_empty() {
                    self.buckets.remove(&bucket);
                }
            }
        }
        if let Some(new) = after {
            for bucket in Index::all_of(new).map(Index::bucket) {
                self.buckets.entry(bucket).or_insert_with(|| Vec::with_capacity(1)).push(new.clone());
            }
        }
    }

    fn note_progress(&mut self, Change { before, after }: &Change) {
        let worked_on = before.as_ref().filter(|record| record.needs_agent() && record.status.allocation.is_some());
        if let Some(record) = worked_on.filter(|_| after.as_ref().is_none_or(|record| !record.needs_agent())) {
            self.progress.insert(record.placement.workplace(), Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_follows_a_record_through_its_changes() {
        let (cache, record) = (Cache::default(), Record::example());
        let made_for = || cache.indexed(Index::MadeFor("team", "db"));
        cache.set(record.key(), Some(record.clone()));
        cache.set(record.key(), Some(record.with(Record::doom)));
        assert!(matches!(&made_for()[..], [only] if only.is_doomed()));
        assert!(cache.indexed(Index::MadeFor("team", "other")).is_empty() && cache.progress_beside(&record).is_none());

        cache.set(record.key(), None);
        assert!(
            made_for().is_empty() && locked(&cache.0).buckets.is_empty() && cache.progress_beside(&record).is_some()
        );
    }
}
