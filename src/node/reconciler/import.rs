//! Takes over storage that Cistern did not make. An import never formats, and a refusal never removes the storage.

use super::{outcome::Outcome, writes::declare};
use crate::{
    host::luks::Luks,
    model::{
        capability::Content,
        damage::UnreadableRecord,
        error::ModelError,
        nfs::NfsDirectory,
        record::{
            Record,
            placement::{Allocation, Storage},
        },
        settings::Origin,
        size::Bytes,
    },
    node::{context::NodeContext, error::Result, pools::admission::admit},
    storage::{error::StorageError, filesystem, lvm::unmanaged::UnmanagedLvs, nfs::directory},
    store::{Selection, Store, Survey},
};

pub(super) async fn import(cx: &NodeContext, record: &mut Record, origin: &Origin) -> Result<Outcome> {
    match record.placement.storage.clone() {
        Storage::Local { content, .. } => import_local(cx, record, origin, content).await,
        Storage::Nfs(nfs) => import_directory(cx, record, origin, &nfs).await,
    }
}

async fn import_local(cx: &NodeContext, record: &mut Record, origin: &Origin, asked_for: Content) -> Result<Outcome> {
    let (pool, id, name) = (&cx.pools.of(record)?, record.id().clone(), &origin.name);
    let unmanaged_lvs = pool.unmanaged_lvs()?;
    // The admission is held throughout, so that of two imports of one LV the second sees the first.
    let admission = admit(pool).await;
    let status = admission.status(Some(&id)).await?;
    if let Some(stored) = &status.volume {
        return declare(&*cx.store, record, pool.allocation(&status, stored.size)).await.map(|()| Outcome::Made);
    }
    let Some(found) = unmanaged_lvs.find(name).await? else {
        // A killed agent's rename may have landed since the status check. With no allocation, nothing is removed.
        record.status.allocation = None;
        let missing = ModelError::NoSuchVolume(format!("{name} in pool {} on node {}", pool.name, cx.name));
        return Ok(Outcome::Refused(missing.into()));
    };
    if record.status.allocation.is_none() {
        if found.is_open {
            return Err(ModelError::in_use(name, "something has it open or mounted").into());
        }
        check_not_taken(&*cx.store, Selection::Node(&cx.name), name, |other| {
            other.pool() == Some(&pool.name)
                && other.origin().is_some_and(|other| !other.managed && other.name == *name)
        })
        .await?;
        let mut declared = examined(&unmanaged_lvs, record, origin, asked_for).await?;
        let size = found.size.minus(declared.identity.settings.header_size());
        if size < record.desired.size.required {
            return Err(ModelError::invalid("size", format!("{name} has only {size}; ask for no more")).into());
        }
        declare(&*cx.store, &mut declared, pool.allocation(&status, found.size)).await?;
        *record = declared;
    }
    if origin.managed {
        unmanaged_lvs.take_over(name, &cx.label(record, id.random_part())).await?;
    }
    Ok(Outcome::Made)
}

async fn import_directory(
    cx: &NodeContext,
    record: &mut Record,
    origin: &Origin,
    nfs: &NfsDirectory,
) -> Result<Outcome> {
    let id = record.id().clone();
    if record.status.allocation.is_none() {
        cx.exports.with_root(nfs, move |root, nfs| directory::check_foreign(root, nfs, &id)).await?;
        let overlaps = |other: &Record| {
            let Storage::Nfs(theirs) = &other.placement.storage else { return false };
            theirs.export().source() == nfs.export().source() && theirs.sub_dir.overlaps(&nfs.sub_dir)
        };
        check_not_taken(&*cx.store, Selection::Nfs, &nfs.source(), overlaps).await?;
        if origin.managed {
            cx.exports.with_root(nfs, directory::prepare).await?;
            cx.history.remember(nfs.export()).await?;
        }
        let size = record.desired.size.resolve(Bytes(1), Bytes(1))?;
        declare(&*cx.store, record, Allocation { pool: None, pool_identity: None, size }).await?;
    }
    if !origin.managed {
        return Ok(Outcome::Made);
    }
    let label = cx.label(record, "");
    match cx.exports.with_root(nfs, move |root, nfs| directory::take_over(root, nfs, &label)).await {
        Err(refusal @ StorageError::Model(ModelError::NotOurs { .. })) => {
            record.status.allocation = None;
            Ok(Outcome::Refused(refusal.into()))
        }
        Err(error) => Err(error.into()),
        Ok(()) => Ok(Outcome::Made),
    }
}

/// Fails if another record has the storage. Unmanaged storage has no label, so only the records can tell.
async fn check_not_taken(
    store: &dyn Store,
    among: Selection<'_>,
    what: &str,
    has_it: impl Fn(&Record) -> bool,
) -> Result<()> {
    let Survey { records, unreadable } = store.survey(among).await?;
    // A record that cannot be read counts as it was last seen.
    let was_taker = |record: &UnreadableRecord| store.cache().get(&record.key).is_some_and(|record| has_it(&record));
    if let Some(UnreadableRecord { problem, .. }) = unreadable.into_iter().find(was_taker) {
        return Err(ModelError::not_ours(what, problem).into());
    }
    match records.iter().find(|other| other.status.allocation.is_some() && has_it(other)) {
        Some(other) => {
            Err(ModelError::not_ours(what, format!("volume {} has it already", other.identity.volume_name)).into())
        }
        None => Ok(()),
    }
}

/// The record with what the LV holds: its filesystem, or its LUKS2 header. Fails if that is not what was asked for.
async fn examined(
    unmanaged_lvs: &UnmanagedLvs<'_>,
    record: &Record,
    origin: &Origin,
    asked_for: Content,
) -> Result<Record> {
    let mut found = record.clone();
    match (&mut found.identity.settings.encryption, &mut found.placement.storage) {
        (Some(encryption), _) => {
            encryption.header_size = header_size_of(unmanaged_lvs, &origin.name).await?;
            encryption.imported = true;
        }
        (None, Storage::Local { content, .. }) if asked_for != Content::Block => {
            *content = filesystem_of(unmanaged_lvs, origin).await?;
        }
        (None, _) => {}
    }
    Ok(found)
}

async fn header_size_of(unmanaged_lvs: &UnmanagedLvs<'_>, name: &str) -> Result<Bytes> {
    let luks = Luks::read(&unmanaged_lvs.attach(name).await?.path()).await?;
    let problem = match luks.map(|luks| luks.header.data_offset()) {
        Some(Some(offset)) => return Ok(Bytes(offset)),
        Some(None) => "its LUKS2 header has integrity tags, a fixed size or no cipher, which Cistern does not take",
        None => "it has no LUKS2 header, and an import encrypts nothing; for LUKS1, run `cryptsetup convert` first",
    };
    Err(ModelError::wrong_use(name, problem).into())
}

/// The filesystem on the LV. Fails if there is none, or not the expected one.
async fn filesystem_of(unmanaged_lvs: &UnmanagedLvs<'_>, Origin { name, expected, .. }: &Origin) -> Result<Content> {
    match (filesystem::identify(&unmanaged_lvs.attach(name).await?).await?, expected) {
        (None, _) => {
            let problem = "it holds no ext4, xfs or btrfs, and an import never formats; take it as a block volume, \
                           or if it is LUKS, with an encrypted class";
            Err(ModelError::wrong_use(name, problem).into())
        }
        (Some(found), Some(expected)) if found != *expected => {
            Err(ModelError::wrong_use(name, format!("it holds {found}, not {expected}")).into())
        }
        (Some(found), _) => Ok(found),
    }
}
