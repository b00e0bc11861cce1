//! The steps that every backup takes, whatever it stores.

use super::{
    catalog::{Backup, Listing, check_password},
    error::{BackupError, Result},
    markers,
    meter::Meter,
    restic::{
        index::Index,
        lock::Lock,
        reader::Reader,
        repository::{Repository, Unlocked},
        snapshot::{Snapshot, Summary},
        tree::{Time, Tree},
        writer::Writer,
    },
    target::Session,
};
use crate::model::{
    backup::{description::Description, id::BackupId},
    size::Bytes,
};

/// The threads that read, hash, compress, encrypt and send.
pub(super) const WORKERS: usize = 4;

pub struct Upload<'a> {
    pub session: &'a Session,
    pub id: BackupId,
    pub description: Description,
    /// The point in time that the backup holds, in Unix seconds.
    pub time: i64,
    pub meter: &'a Meter,
}

/// What the code that stores a volume's contents works with.
pub(super) struct Workshop<'a> {
    pub reader: Reader<'a>,
    pub writer: &'a Writer<'a>,
    /// The volume's backups, in order of time.
    pub earlier: &'a [Backup],
    pub meter: &'a Meter,
    /// What earlier attempts have sent.
    sent_before: Bytes,
}

/// The root of a backup, and the bytes that its files hold.
pub(super) struct Contents {
    pub root: Tree,
    pub bytes: u64,
}

impl Workshop<'_> {
    pub fn note_sent(&self) {
        self.meter.note(|reached| reached.sent = self.sent_before.plus(Bytes(self.writer.sent())));
    }
}

impl Upload<'_> {
    /// Makes the backup, unless an earlier attempt has. `store` saves the contents, and may add to the description.
    pub(super) fn run(mut self, store: impl FnOnce(&Workshop, &mut Description) -> Result<Contents>) -> Result<()> {
        let (bucket, cluster) = (&self.session.bucket, self.description.cluster.clone());
        let unfinished = markers::prune_marker(&cluster, &self.id);
        self.session.check_writable()?;
        // If the backup is never finished, its packs must not stay for ever.
        bucket.put(&unfinished, Vec::new())?;
        let (repository, lock) = self.open_or_create()?;
        // A prune that ended just before the lock was taken has removed the marker.
        bucket.put(&unfinished, Vec::new())?;
        let earlier = Listing::of(&repository, &self.id.repository)?.backups;
        let mut is_tidy = true;
        if !earlier.iter().any(|backup| backup.id() == self.id) {
            let index = Index::load(&repository)?;
            let (reader, writer) = (Reader::new(&repository, &index), &Writer::new(&repository, &index, &lock));
            writer.adopt_unlisted()?;
            let (meter, sent_before) = (self.meter, self.meter.reached().sent);
            let workshop = Workshop { reader, writer, earlier: &earlier, meter, sent_before };
            let Contents { root, bytes } = store(&workshop, &mut self.description)?;
            let paths = root.nodes.iter().map(|node| format!("/{}", String::from(node.name.clone()))).collect();
            let tree = writer.save_tree(root)?;
            writer.finish()?;
            workshop.note_sent();
            repository.complete()?;
            let Description { namespace, claim, volume, .. } = &self.description;
            let snapshot = Snapshot {
                time: self.time_after(earlier.last()),
                tree,
                paths: Some(paths),
                hostname: namespace
                    .as_ref()
                    .zip(claim.as_ref())
                    .map_or(volume.to_string(), |(a, b)| format!("{a}/{b}")),
                tags: self.description.to_tags().map_err(|error| BackupError::damaged(&self.id, error))?,
                program_version: concat!("cistern ", env!("CARGO_PKG_VERSION")).into(),
                summary: Summary { total_bytes_processed: bytes, data_added_packed: meter.reached().sent.0 },
            };
            snapshot.save(&repository)?;
            is_tidy = !index.is_faulty;
        }
        bucket.put(&markers::name_marker(&cluster, &self.id), Vec::new())?;
        if is_tidy { bucket.delete(&unfinished) } else { Ok(()) }
    }

    /// The backup's time. Records count in seconds, so a fraction keeps two backups of one second in order.
    fn time_after(&self, latest: Option<&Backup>) -> Time {
        let same_second = latest.filter(|latest| latest.time() == self.time);
        Time::unix(self.time, same_second.map_or(0, |latest| i64::from(latest.snapshot.time.0.subsec_nanosecond()) + 1))
    }

    fn open_or_create(&self) -> Result<(Repository, Lock)> {
        let name = self.id.repository.to_string();
        let lock = |repository: &Repository| {
            let lock = Lock::shared(repository, &self.session.holder)?;
            repository.complete().map(|()| lock)
        };
        if let Some(repository) = Repository::open(self.session, &name)? {
            return lock(&repository).map(|lock| (repository, lock));
        }
        let derivation = match check_password(self.session)? {
            Unlocked::Keys(keys) => keys.into_iter().next().map(|(_, _, derivation)| derivation),
            _ => None,
        };
        let repository = Repository::create(self.session, &name, derivation)?;
        match lock(&repository) {
            Ok(lock) => Ok((repository, lock)),
            Err(error) => repository.withdraw_key().and(Err(error)),
        }
    }
}
