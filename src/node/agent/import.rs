//! Takes over storage that was there before. It never formats, and a refusal never leads to its removal.

use super::create::Outcome;
use crate::{
    model::{
        capability::Content,
        error::ModelError,
        nfs::NfsDirectory,
        record::{Allocation, Record, Storage},
        settings::Origin,
        size::Bytes,
    },
    node::{
        Node,
        error::{NodeError, Result},
        pool::NamedPool,
    },
    storage::{error::StorageError, filesystem, lvm::unmanaged::UnmanagedLvs, nfs::directory},
    store::Selection,
};

impl Node {
    pub(super) async fn import(&self, record: &mut Record, origin: &Origin) -> Result<Outcome> {
        match record.spec.storage.clone() {
            Storage::Local { content, .. } => self.import_local(record, origin, content).await,
            Storage::Nfs(nfs) => self.import_directory(record, origin, &nfs).await,
        }
    }

    async fn import_local(&self, record: &mut Record, origin: &Origin, asked_for: Content) -> Result<Outcome> {
        let (pool, id, name) = (&self.pools.of(record)?, record.id().clone(), &origin.name);
        let unmanaged_lvs = pool.unmanaged_lvs()?;
        // Held throughout, so that of two imports of one LV the second sees the first.
        let admission = pool.admit().await;
        let status = admission.status(Some(&id)).await?;
        if let Some(stored) = &status.volume {
            return self.declare(record, pool.allocation(&status, stored.size)).await.map(|()| Outcome::Made);
        }
        let Some(found) = unmanaged_lvs.find(name).await? else {
            // A killed agent's rename may have landed since the status check. With no allocation, nothing is removed.
            record.status.allocation = None;
            return Ok(Outcome::Refused(
                ModelError::NoSuchVolume(format!("{name} in pool {} on node {}", pool.name, self.name)).into(),
            ));
        };
        if record.status.allocation.is_none() {
            if found.is_open {
                return Err(ModelError::in_use(name, "something has it open or mounted").into());
            }
            if found.size < record.spec.size.required {
                return Err(
                    ModelError::invalid("size", format!("{name} has only {}; ask for no more", found.size)).into()
                );
            }
            self.check_no_rival(Selection::Node(&self.name), name, |other| {
                other.pool() == Some(&pool.name)
                    && other.spec.origin.as_ref().is_some_and(|other| !other.managed && other.name == *name)
            })
            .await?;
            let content =
                if asked_for == Content::Block { asked_for } else { filesystem_of(&unmanaged_lvs, origin).await? };
            let mut declared = record.with(|record| {
                if let Storage::Local { content: stored, .. } = &mut record.spec.storage {
                    *stored = content;
                }
            });
            self.declare(&mut declared, pool.allocation(&status, found.size)).await?;
            *record = declared;
        }
        if origin.managed {
            unmanaged_lvs.take_over(name, &self.label(record, id.random_part())).await?;
        }
        Ok(Outcome::Made)
    }

    async fn import_directory(&self, record: &mut Record, origin: &Origin, nfs: &NfsDirectory) -> Result<Outcome> {
        let id = record.id().clone();
        if record.status.allocation.is_none() {
            self.exports.with_root(nfs, move |root, nfs| directory::check_foreign(root, nfs, &id)).await?;
            let overlaps = |other: &Record| {
                let Storage::Nfs(theirs) = &other.spec.storage else { return false };
                theirs.export().source() == nfs.export().source() && theirs.sub_dir.overlaps(&nfs.sub_dir)
            };
            self.check_no_rival(Selection::Nfs, &nfs.source(), overlaps).await?;
            if origin.managed {
                self.exports.with_root(nfs, directory::prepare).await?;
                self.history.remember(nfs.export()).await?;
            }
            let size = record.spec.size.resolve(Bytes(1), Bytes(1))?;
            self.declare(record, Allocation { pool: None, pool_identity: None, size }).await?;
        }
        if !origin.managed {
            return Ok(Outcome::Made);
        }
        let label = self.label(record, "");
        match self.exports.with_root(nfs, move |root, nfs| directory::take_over(root, nfs, &label)).await {
            Err(refusal @ StorageError::Model(ModelError::NotOurs { .. })) => {
                record.status.allocation = None;
                Ok(Outcome::Refused(refusal.into()))
            }
            outcome => outcome.map(|()| Outcome::Made).map_err(NodeError::from),
        }
    }

    /// Storage that is not managed has no label, so only the records tell that it is taken.
    async fn check_no_rival(&self, among: Selection<'_>, what: &str, has_it: impl Fn(&Record) -> bool) -> Result<()> {
        match self.store.list(among).await?.iter().find(|other| other.status.allocation.is_some() && has_it(other)) {
            Some(other) => {
                Err(ModelError::not_ours(what, format!("volume {} has it already", other.spec.volume_name)).into())
            }
            None => Ok(()),
        }
    }

    /// The pools that have an LV of this name which is not Cistern's, and what kept any from being searched.
    pub(super) async fn pools_with_lv(&self, name: &str) -> (Vec<String>, Vec<String>) {
        let (mut pools, mut problems) = (Vec::new(), Vec::new());
        let open = self.pools.all();
        for (pool, unmanaged_lvs) in open.iter().filter_map(|pool| Some((pool, pool.storage.unmanaged_lvs()?))) {
            match unmanaged_lvs.find(name).await {
                Ok(found) => pools.extend(found.map(|_| pool.name.clone())),
                Err(error) => problems.push(format!("pool {} was not searched for {name}: {error}", pool.name)),
            }
        }
        (pools, problems)
    }
}

impl NamedPool {
    pub fn unmanaged_lvs(&self) -> Result<UnmanagedLvs<'_>> {
        Ok(self.storage.unmanaged_lvs().ok_or_else(|| {
            ModelError::invalid("pool", format!("{} is a file pool, and has no LVs to import", self.name))
        })?)
    }
}

async fn filesystem_of(unmanaged_lvs: &UnmanagedLvs<'_>, Origin { name, expected, .. }: &Origin) -> Result<Content> {
    match (filesystem::identify(&unmanaged_lvs.attach(name).await?).await?, expected) {
        (None, _) => Err(ModelError::wrong_use(
            name,
            "it holds no ext4, xfs or btrfs, and an import never formats; take it as a block volume",
        )
        .into()),
        (Some(found), Some(expected)) if found != *expected => {
            Err(ModelError::wrong_use(name, format!("it holds {found}, not {expected}")).into())
        }
        (Some(found), _) => Ok(found),
    }
}
