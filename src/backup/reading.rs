//! The steps that every restore takes, whatever it writes.

use super::{
    catalog::Backup,
    error::{BackupError, Result},
    meter::Meter,
    restic::{
        id::Id,
        index::Index,
        lock::{Lock, is_locked_exclusively},
        reader::Reader,
        repository::Repository,
        tree::Node,
    },
    target::Session,
};
use crate::model::size::Bytes;

pub struct Reading<'a> {
    pub session: &'a Session,
    pub backup: &'a Backup,
    pub meter: &'a Meter,
}

impl Reading<'_> {
    /// Gives `restore` the directory `top` of the backup, and its tree. Any damage is reported under the backup's name.
    pub(super) fn run(&self, top: &str, restore: impl FnOnce(&Reader, &Node, Id) -> Result<()>) -> Result<()> {
        let (id, snapshot) = (self.backup.id(), &self.backup.snapshot);
        let repository = Repository::open(self.session, &id.repository.to_string())?;
        let repository = repository.ok_or_else(|| BackupError::NoSuchBackup(id.to_string()))?;
        let lock = self.lock(&repository)?;
        let index = Index::load(&repository)?;
        self.meter.note(|reached| reached.total = Bytes(snapshot.summary.total_bytes_processed));
        let reader = Reader::new(&repository, &index);
        let outcome = reader.tree(snapshot.tree).and_then(|root| {
            let node = root.child(top).and_then(|node| Some((node, node.subtree?)));
            let (node, tree) = node.ok_or_else(|| BackupError::damaged("its root", format!("it lacks /{top}")))?;
            restore(&reader, node, tree)
        });
        let Err(BackupError::Damaged { what, problem }) = outcome else { return outcome };
        let is_protected = lock.is_some_and(|lock| lock.confirm().is_ok());
        if !is_protected && (is_locked_exclusively(&repository)? || Index::files_of(&repository)? != index.files) {
            return Err(repository.busy("it was pruned during the restore"));
        }
        Err(BackupError::damaged(format!("backup {id}"), format!("{what}: {problem}; restore another backup")))
    }

    /// A bucket that is full, or keys that may only read, must not keep anyone from their data. Without a lock a prune
    /// can make the restore start again, but never go wrong.
    fn lock(&self, repository: &Repository) -> Result<Option<Lock>> {
        if self.session.is_read_only {
            return Ok(None);
        }
        match Lock::shared(repository, &self.session.holder) {
            Err(error @ (BackupError::Unusable { .. } | BackupError::Unavailable { .. })) => {
                tracing::warn!("restoring without a lock: {error}");
                Ok(None)
            }
            lock => lock.map(Some),
        }
    }
}
