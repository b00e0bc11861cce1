//! Snapshots, alone and in groups. Each is a record whose `source` is its volume.

use std::time::Duration;

use futures::future::try_join_all;

use super::{Provisioner, watch::Watch};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        grant::Grant,
        id::{Kind, RecordKey, VolumeId, digest},
        nfs::{NfsDirectory, OnDelete, SubDir},
        node::is_plain_name,
        parameters::{ALLOW_INCONSISTENT, Parameters},
        record::{Group, Phase, Record, Spec, Storage},
        settings::Settings,
        size::SizeRange,
    },
    store::Selection,
};

/// A small copy is reported as ready by the first call, which saves its caller a round of polling.
const READY_GRACE: Duration = Duration::from_secs(5);
/// Their writes are all held while they are cut one by one.
const MAX_GROUP: u8 = 32;

impl Provisioner {
    pub async fn create_snapshot(&self, name: &str, source: &str, class: &Parameters) -> Result<Record> {
        let allow_inconsistent = class.flag(ALLOW_INCONSISTENT)?;
        if Grant::parse_handle(source).is_some() {
            return Err(ModelError::wrong_use(
                source,
                "it is another claim's volume, and only that claim can have snapshots",
            )
            .into());
        }
        let missing = || ModelError::NoSuchVolume(source.into());
        let kind = VolumeId::parse(source).ok_or_else(missing)?.key().kind.for_snapshots();
        let key = RecordKey::for_request(kind, name, None);
        let watch = Watch::start(&*self.store, &key);
        let record = match self.store.get(&key).await? {
            Some(record) => record,
            None if self.has_namesake(&key) => return Err(taken(name, "another source")),
            None => {
                let mut spec = self.snapshot_spec(key, name, &self.get_whole(source).await?, None)?;
                spec.settings.allow_inconsistent = allow_inconsistent && !kind.is_local();
                self.create_or_join(spec).await?
            }
        };
        if record.spec.source.as_ref().is_none_or(|id| id.to_string() != source) {
            return Err(taken(name, "another source"));
        }
        until_cut(watch, record).await
    }

    pub async fn delete_snapshot(&self, snapshot: &str) -> Result<()> {
        let Some(record) = self.find(snapshot, true).await? else { return Ok(()) };
        if let Some(group) = &record.spec.group {
            return Err(ModelError::invalid(
                "snapshot_id",
                format!("it is part of group snapshot {}; delete that instead", group.id),
            )
            .into());
        }
        self.delete(record.id()).await
    }

    pub async fn get_snapshot(&self, snapshot: &str) -> Result<Record> {
        Ok(self
            .find(snapshot, true)
            .await?
            .filter(is_cut)
            .ok_or_else(|| ModelError::NoSuchSnapshot(snapshot.into()))?)
    }

    /// In order of id. An empty filter lets all through.
    pub async fn list_snapshots(&self, snapshot: &str, source: &str) -> Result<Vec<Record>> {
        let mut records = if snapshot.is_empty() {
            self.store.list(Selection::Snapshots).await?
        } else {
            self.find(snapshot, true).await?.into_iter().collect()
        };
        let of_source = |record: &Record| source.is_empty() || record.spec.source == VolumeId::parse(source);
        records.retain(|record| is_cut(record) && of_source(record));
        records.sort_unstable_by(|a, b| a.id().cmp(b.id()));
        Ok(records)
    }

    /// Returns the members, in the order of `sources`, once all are ready. csi-snapshotter records each member's
    /// readiness from the first answer only, so until then the call says that it is still working.
    pub async fn create_group(&self, name: &str, sources: &[String]) -> Result<Vec<Record>> {
        let members = u8::try_from(sources.len()).ok().filter(|count| *count <= MAX_GROUP);
        let members = members.ok_or_else(|| {
            ModelError::invalid("source_volume_ids", format!("a group has at most {MAX_GROUP} volumes"))
        })?;
        if (1..sources.len()).any(|index| sources[..index].contains(&sources[index])) {
            return Err(ModelError::invalid("source_volume_ids", "a volume is listed twice").into());
        }
        let group = Group { id: format!("group1-{}", digest(&[name])), members };
        let key_for = |source: &String| RecordKey::for_request(Kind::LocalSnapshot, name, Some(source));
        let watches: Vec<Watch> = sources.iter().map(|source| Watch::start(&*self.store, &key_for(source))).collect();

        let existing = self.store.list(Selection::Group(&group.id)).await?;
        let belongs = |record: &Record| {
            record.spec.group.as_ref() == Some(&group) && sources.iter().any(|source| key_for(source) == *record.key())
        };
        if !existing.iter().all(belongs) {
            return Err(taken(name, "other volumes"));
        }
        let outcome = async {
            // Every source is checked before any record is written.
            let mut specs: Vec<Spec> = Vec::new();
            for source in sources {
                let spec = match existing.iter().find(|record| *record.key() == key_for(source)) {
                    Some(record) => record.spec.clone(),
                    None => {
                        self.snapshot_spec(key_for(source), name, &self.get_whole(source).await?, Some(group.clone()))?
                    }
                };
                if specs.first().is_some_and(|first| first.node != spec.node) {
                    return Err(
                        ModelError::wrong_use(source, "the volumes of a group snapshot must be on one node").into()
                    );
                }
                specs.push(spec);
            }
            let records = try_join_all(specs.into_iter().map(|spec| self.create_or_join(spec))).await?;
            let until_ready = async |(mut watch, record): (Watch, Record)| watch.until(record, Record::is_usable).await;
            try_join_all(watches.into_iter().zip(records).map(until_ready)).await
        }
        .await;
        if outcome.as_ref().is_err_and(|error| !matches!(error.reason(), Reason::Busy | Reason::Unavailable)) {
            // Only a ready group's id has been given out. The caller could not delete any other.
            let left = self.store.list(Selection::Group(&group.id)).await?;
            if left.len() != sources.len() || !left.iter().all(Record::is_usable) {
                try_join_all(left.iter().map(|member| self.delete(member.id()))).await?;
            }
        }
        Ok(outcome?)
    }

    pub async fn get_group(&self, group: &str, snapshots: &[String]) -> Result<Vec<Record>> {
        let members = self.members(group, snapshots).await?;
        let whole = members
            .first()
            .and_then(|first| first.spec.group.as_ref())
            .is_some_and(|group| members.len() == usize::from(group.members));
        if !whole || !members.iter().all(is_cut) {
            return Err(ModelError::NoSuchSnapshot(group.into()).into());
        }
        if !snapshots.is_empty() && snapshots.len() != members.len() {
            return Err(not_the_members());
        }
        Ok(members)
    }

    pub async fn delete_group(&self, group: &str, snapshots: &[String]) -> Result<()> {
        try_join_all(self.members(group, snapshots).await?.iter().map(|member| self.delete(member.id())))
            .await
            .map(drop)
    }

    /// `snapshots` may name more than are left, since a deletion can be cut short.
    async fn members(&self, group: &str, snapshots: &[String]) -> Result<Vec<Record>> {
        if !is_plain_name(group, 63) {
            return Ok(Vec::new());
        }
        let mut members = self.store.list(Selection::Group(group)).await?;
        if !snapshots.is_empty() && !members.iter().all(|member| snapshots.contains(&member.id().to_string())) {
            return Err(not_the_members());
        }
        members.sort_unstable_by(|a, b| a.id().cmp(b.id()));
        Ok(members)
    }

    async fn get_whole(&self, volume: &str) -> Result<Record> {
        self.get(volume).await.and_then(|record| record.check_whole().map(|()| record).map_err(ControllerError::from))
    }

    pub(super) fn snapshot_spec(
        &self,
        key: RecordKey,
        name: &str,
        source: &Record,
        group: Option<Group>,
    ) -> Result<Spec> {
        source.check_managed("copied")?;
        let (node, storage) = match source.spec.storage.clone() {
            Storage::Local { content, .. } => {
                (source.spec.node.clone(), Storage::Local { pool: source.pool().map(String::from), content })
            }
            Storage::Nfs(_) if group.is_some() => {
                return Err(ModelError::wrong_use(
                    source.id(),
                    "the order of writes to an NFS volume cannot be kept across a group",
                )
                .into());
            }
            Storage::Nfs(directory) => {
                let sub_dir = SubDir::parse(&format!("snapshot-{}", key.name))?;
                (
                    self.nfs_agent()?,
                    Storage::Nfs(NfsDirectory {
                        sub_dir,
                        on_delete: OnDelete::Delete,
                        mount_permissions: None,
                        ..directory
                    }),
                )
            }
        };
        let size = SizeRange { required: source.size(), limit: None };
        let settings = Settings { individual: source.spec.settings.individual, ..Settings::default() };
        Ok(Spec { source: Some(source.id().clone()), group, settings, ..Spec::new(key, name, node, size, storage) })
    }
}

async fn until_cut(mut watch: Watch, record: Record) -> Result<Record> {
    let cut = watch.until(record, |record| record.status.cut_at.is_some()).await?;
    match tokio::time::timeout(READY_GRACE, watch.until(cut.clone(), Record::is_usable)).await {
        Ok(Ok(ready)) => Ok(ready),
        // Its id must reach the caller, or nobody would delete it. A retry hears of any failure.
        _ => Ok(cut),
    }
}

fn is_cut(record: &Record) -> bool {
    let is_a_users = record.spec.serves.is_none();
    is_a_users && record.status.cut_at.is_some() && !record.is_doomed() && record.status.phase != Phase::Failed
}

fn taken(name: &str, difference: &str) -> ControllerError {
    ModelError::Exists { what: format!("snapshot {name}"), difference: difference.into() }.into()
}

fn not_the_members() -> ControllerError {
    ModelError::invalid("snapshot_ids", "they are not the snapshots of this group").into()
}
