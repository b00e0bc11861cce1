//! Finds, lists, forgets and prunes the backups in a target, and checks the target itself.

use std::collections::BTreeSet;

use super::{
    bucket::Patience,
    error::{BackupError, Result},
    markers,
    restic::{
        id::Id,
        lock::{LOCKS, Lock},
        prune,
        repository::{KEYS, Repository, Unlocked, unlock},
        snapshot::{SNAPSHOTS, Snapshot},
    },
    target::{Session, Targets},
};
use crate::{
    model::{
        backup::{
            description::Description,
            id::{BackupId, RepositoryName},
        },
        failure::Failure,
        id::{RecordKey, random_token},
        record::Record,
        size::Bytes,
    },
    work::pipeline,
};

const REPOSITORIES_AT_ONCE: usize = 4;
/// How many repositories are asked whether the password is theirs, before another is created with it.
const SAMPLED_REPOSITORIES: usize = 8;

#[derive(Clone)]
pub struct Backup {
    pub target: String,
    pub repository: RepositoryName,
    pub description: Description,
    pub(super) snapshot: Snapshot,
    file: Id,
}

#[derive(Default)]
pub struct Listing {
    /// In order of time.
    pub backups: Vec<Backup>,
    /// Why some backups may be missing.
    pub problems: Vec<BackupError>,
}

impl Backup {
    pub fn id(&self) -> BackupId {
        BackupId { repository: self.repository.clone(), snapshot: self.description.id.clone() }
    }

    /// The point in time that it holds, in Unix seconds.
    pub fn time(&self) -> i64 {
        self.snapshot.time.0.as_second()
    }

    /// The id that restic knows it by.
    pub fn restic_id(&self) -> String {
        self.file.to_string()
    }

    /// What it added to the bucket.
    pub fn added(&self) -> Bytes {
        Bytes(self.snapshot.summary.data_added_packed)
    }

    pub fn record(&self) -> Record {
        self.description.record(&self.target, &self.repository, self.time())
    }
}

impl Listing {
    pub(super) fn of(repository: &Repository, name: &RepositoryName) -> Result<Self> {
        let mut listing = Self::default();
        for (file, snapshot) in Snapshot::all_in(repository)? {
            let backup = snapshot.and_then(|snapshot| {
                let description = Description::from_tags(&snapshot.tags).transpose();
                let description =
                    description.map_err(|problem| repository.damaged(&format!("snapshot {file}"), &problem))?;
                let (target, repository) = (repository.bucket.target().to_owned(), name.clone());
                Ok(description.map(|description| Backup { target, repository, description, snapshot, file }))
            });
            match backup {
                Ok(backup) => listing.backups.extend(backup),
                Err(damage) => listing.problems.push(damage),
            }
        }
        listing.backups.sort_by_key(|backup| backup.snapshot.time.0);
        Ok(listing)
    }

    /// Fails if the backup may be one of those that cannot be read.
    pub(super) fn into_backup(mut self, id: &BackupId) -> Result<Option<Backup>> {
        match self.backups.into_iter().find(|backup| backup.description.id == id.snapshot) {
            None => self.problems.pop().map_or(Ok(None), Err),
            found => Ok(found),
        }
    }
}

pub fn repositories(session: &Session) -> Result<Vec<RepositoryName>> {
    Ok(session.bucket.folders()?.iter().filter_map(|name| RepositoryName::parse(name)).collect())
}

/// One repository that cannot be read does not hide the others.
pub fn list(session: &Session) -> Result<Listing> {
    let list_one = |name: RepositoryName| match listing_of(session, &name) {
        Err(problem) if !problem.is_transient() => Ok(Listing { problems: vec![problem], ..Listing::default() }),
        listing => listing,
    };
    let mut all = Listing::default();
    for Listing { backups, problems } in pipeline::map(REPOSITORIES_AT_ONCE, repositories(session)?, list_one)? {
        let mut seen = BTreeSet::new();
        all.backups.extend(backups.into_iter().filter(|backup| seen.insert(backup.description.id.clone())));
        all.problems.extend(problems);
    }
    all.backups.sort_by_key(|backup| backup.snapshot.time.0);
    Ok(all)
}

fn listing_of(session: &Session, name: &RepositoryName) -> Result<Listing> {
    Repository::open(session, &name.to_string())?
        .map_or_else(|| Ok(Listing::default()), |found| Listing::of(&found, name))
}

pub fn find_in(session: &Session, id: &BackupId) -> Result<Option<Backup>> {
    listing_of(session, &id.repository)?.into_backup(id)
}

/// Looks in every target, writable ones first. Returns `None` only if each has answered.
pub fn find(targets: &Targets, id: &BackupId, patience: &Patience) -> Result<Option<(Session, Backup)>> {
    let (mut all, mut failure) = (targets.all(), None);
    all.sort_by_key(|target| target.config.read_only);
    for target in all {
        match target.open(patience.clone()).and_then(|session| Ok((find_in(&session, id)?, session))) {
            Ok((Some(backup), session)) => return Ok(Some((session, backup))),
            Ok((None, _)) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(None), Err)
}

/// The backup that `cluster` has made under the name that `key` stands for.
pub fn find_named(session: &Session, cluster: &str, key: &RecordKey) -> Result<Option<Backup>> {
    markers::named(&session.bucket, cluster, key)?.iter().find_map(|id| find_in(session, id).transpose()).transpose()
}

/// Removes the backup, and leaves its data to a prune by `cluster`. The caller has checked whose backup it is.
pub fn forget(session: &Session, id: &BackupId, cluster: &str) -> Result<()> {
    session.check_writable()?;
    let Some(repository) = Repository::open(session, &id.repository.to_string())? else { return Ok(()) };
    // The lock keeps a prune from taking the marker away while the snapshot is still there.
    let _lock = Lock::shared(&repository, &session.holder)?;
    session.bucket.put(&markers::prune_marker(cluster, id), Vec::new())?;
    for backup in Listing::of(&repository, &id.repository)?.backups.iter().filter(|backup| backup.id() == *id) {
        session.bucket.delete(&markers::name_marker(&backup.description.cluster, id))?;
        repository.delete(SNAPSHOTS, backup.file)?;
    }
    Ok(())
}

/// Whether the repository has no snapshot, of Cistern's or of anyone else's.
pub fn is_empty(session: &Session, name: &RepositoryName) -> Result<bool> {
    Ok(session.bucket.within(&name.to_string()).list(SNAPSHOTS)?.is_empty())
}

/// The repositories in which `cluster`, or any if that is `None`, has forgotten or abandoned a backup.
pub fn prunes_due(session: &Session, cluster: Option<&str>) -> Result<BTreeSet<RepositoryName>> {
    Ok(markers::prunes_due(&session.bucket, cluster)?.into_iter().map(|(name, _)| name).collect())
}

/// Returns the bytes that were freed.
pub fn prune(session: &Session, name: &RepositoryName) -> Result<Bytes> {
    session.check_writable()?;
    let markers = || markers::prunes_due(&session.bucket, None).map(|all| all.into_iter().filter(|(of, _)| of == name));
    let mut before = markers()?;
    let Some(repository) = Repository::open(session, &name.to_string())? else {
        // The removal of the repository was cut short after its last key, or its creation before the first.
        clear_locks_if_removed(session, name)?;
        before.try_for_each(|(_, marker)| session.bucket.delete(&marker))?;
        return Ok(Bytes(0));
    };
    let lock = Lock::exclusive(&repository, &session.holder)?;
    let (mut due, freed) = (markers()?, prune::prune(&repository, &lock)?);
    let is_removed = repository.list(KEYS)?.is_empty();
    // A marker must outlast the last object of a repository that goes. In one that stays, it may be written anew as soon as the lock is gone.
    let lock = (!is_removed).then_some(lock);
    due.try_for_each(|(_, marker)| session.bucket.delete(&marker))?;
    drop(lock);
    Ok(Bytes(freed))
}

/// Deletes the locks that no marker leads to: a process opened a repository, locked it just as another removed it, and died.
/// Nothing else goes without a marker, since a repository with no snapshot may be half copied from another bucket.
pub fn sweep(session: &Session) -> Result<()> {
    session.check_writable()?;
    pipeline::map(REPOSITORIES_AT_ONCE, repositories(session)?, |name| clear_locks_if_removed(session, &name)).map(drop)
}

fn clear_locks_if_removed(session: &Session, name: &RepositoryName) -> Result<()> {
    let bucket = session.bucket.within(&name.to_string());
    // The locks are listed first, because a process that creates the repository anew writes its key before its lock.
    let locks = bucket.list(LOCKS)?;
    if locks.is_empty() || !bucket.list(KEYS)?.is_empty() {
        return Ok(());
    }
    locks.iter().try_for_each(|lock| bucket.delete(&format!("{LOCKS}/{}", lock.name)))
}

/// Fails unless the keys can list the bucket, and the password is that of the repositories in it. Returns what it opens.
pub(super) fn check_password(session: &Session) -> Result<Unlocked> {
    let (bucket, mut is_refused) = (&session.bucket, false);
    let names = repositories(session)?.into_iter().take(SAMPLED_REPOSITORIES);
    // The prefix itself may be a repository, which someone has made with `restic init`.
    for place in names.map(|name| bucket.within(&name.to_string())).chain([bucket.clone()]) {
        match unlock(&place, session.password.expose())? {
            Unlocked::NoKeys => {}
            Unlocked::WrongPassword => is_refused = true,
            opened @ Unlocked::Keys(_) => return Ok(opened),
        }
    }
    if is_refused {
        return Err(
            bucket.unusable("its password opens none of the backups there; put the right password in its Secret")
        );
    }
    Ok(Unlocked::NoKeys)
}

/// Fails unless a backup can be made in the target, as far as reading tells.
pub fn check_usable(session: &Session) -> Result<()> {
    session.check_writable().and_then(|()| check_password(session)).map(drop)
}

/// Checks the keys and the password and, unless the target is read-only, writes and deletes one small object. Returns
/// whether there was a backup to try the password on.
pub fn examine(session: &Session) -> Result<bool> {
    let is_proven = matches!(check_password(session)?, Unlocked::Keys(_));
    if !session.is_read_only {
        let probe = format!("doctor-{}", random_token());
        session.bucket.put(&probe, Vec::new())?;
        let read = session.bucket.get(&probe);
        session.bucket.delete(&probe).and(read)?;
    }
    Ok(is_proven)
}
