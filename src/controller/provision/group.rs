//! Group snapshots: snapshots of several local volumes of one node, taken at one point in time.

use futures::future::try_join_all;

use super::{
    Provisioner,
    delete::delete_record,
    limits::within_limits,
    query::{get_whole, is_taken},
    records::{create_or_join, snapshot_record},
    scheduling::NfsRota,
    snapshot::{check_target, made_before, name_in_use},
    upload::order_upload,
    watch::Watch,
};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        backup::id::BackupId,
        error::ModelError,
        failure::{Failure, Reason},
        id::{Kind, RecordKey, VolumeId, digest},
        names::is_plain_name,
        parameters::Parameters,
        record::{Record, identity::Group},
    },
};

/// Limits a group, since all its volumes stay frozen while their snapshots are taken one by one.
const MAX_MEMBERS: u8 = 32;

/// Returns the members, in the order of `sources`, once all are ready. csi-snapshotter records each member's
/// readiness from the first answer only, so until then the call says that it is still working.
pub async fn create_group(
    provisioner: &Provisioner,
    name: &str,
    sources: &[String],
    class: &Parameters,
) -> Result<Vec<Record>> {
    let (store, target) = (&*provisioner.store, class.backup_target()?);
    let members = u8::try_from(sources.len()).ok().filter(|count| *count <= MAX_MEMBERS);
    let members = members.ok_or_else(|| {
        ModelError::invalid("source_volume_ids", format!("a group has at most {MAX_MEMBERS} volumes"))
    })?;
    if (1..sources.len()).any(|index| sources[..index].contains(&sources[index])) {
        return Err(ModelError::invalid("source_volume_ids", "a volume is listed twice").into());
    }
    let group = Group { id: format!("group1-{}", digest(&[name])), members };
    let key_for = |source: &String| RecordKey::for_request(Kind::LocalSnapshot, name, Some(source));
    let watches: Vec<Watch> = sources.iter().map(|source| Watch::start(store, &key_for(source))).collect();

    let existing = store.members_of(&group.id).await?;
    let belongs = |record: &Record| {
        record.identity.group.as_ref() == Some(&group) && sources.iter().any(|source| key_for(source) == *record.key())
    };
    if !existing.iter().all(belongs) {
        return Err(name_in_use(name, "other volumes"));
    }
    existing.iter().try_for_each(|member| check_target(member, target))?;
    if existing.len() < sources.len() || existing.iter().any(Record::is_leaving_for_bucket) {
        let made = made_before(provisioner, target, sources.iter().map(key_for).collect()).await?;
        match made.into_iter().flatten().collect::<Vec<_>>() {
            backups if backups.len() == sources.len() && backups.iter().all(belongs) => return Ok(backups),
            backups if backups.is_empty() => {}
            _ => return Err(name_in_use(name, "other volumes")),
        }
    }
    let outcome = async {
        // Every source is checked before any record is written.
        let mut drafts: Vec<Record> = Vec::new();
        for source in sources {
            let draft = if let Some(record) = existing.iter().find(|record| *record.key() == key_for(source)) {
                Record {
                    details: record.details.clone(),
                    ..Record::new(record.identity.clone(), record.placement.clone(), record.desired.size)
                }
            } else {
                let (volume, nfs) = (get_whole(store, source).await?, NfsRota::default());
                let mut draft =
                    snapshot_record(store.nodes(), &nfs, key_for(source), name, &volume, Some(group.clone()))?;
                order_upload(provisioner, &mut draft, &volume, target).await.map(|()| draft)?
            };
            if drafts.first().is_some_and(|first| first.placement.node != draft.placement.node) {
                return Err(ModelError::wrong_use(source, "the volumes of a group snapshot must be on one node").into());
            }
            drafts.push(draft);
        }
        let insert = try_join_all(drafts.clone().into_iter().map(|draft| create_or_join(store, draft)));
        drafts.retain(|draft| existing.iter().all(|record| record.key() != draft.key()));
        let records = Box::pin(within_limits(provisioner, &drafts, insert)).await?;
        let until_ready = async |(mut watch, record): (Watch, Record)| watch.until(record, Record::is_ready).await;
        try_join_all(watches.into_iter().zip(records).map(until_ready)).await
    }
    .await;
    if outcome.as_ref().is_err_and(|error| !matches!(error.reason(), Reason::Busy | Reason::Unavailable)) {
        // Only a ready group's id has been given out. The caller could not delete any other.
        let left = store.members_of(&group.id).await?;
        if left.len() != sources.len() || !left.iter().all(Record::is_usable) {
            try_join_all(left.iter().map(|member| delete_member(provisioner, member.handle()))).await?;
        }
    }
    outcome
}

pub async fn get_group(provisioner: &Provisioner, group: &str, snapshots: &[String]) -> Result<Vec<Record>> {
    let members = members(provisioner, group, snapshots).await?;
    let whole = members
        .first()
        .and_then(|first| first.identity.group.as_ref())
        .is_some_and(|group| members.len() == usize::from(group.members));
    if !whole || !members.iter().all(is_taken) {
        return Err(ModelError::NoSuchSnapshot(group.into()).into());
    }
    if !snapshots.is_empty() && snapshots.len() != members.len() {
        return Err(not_the_members());
    }
    Ok(members)
}

pub async fn delete_group(provisioner: &Provisioner, group: &str, snapshots: &[String]) -> Result<()> {
    let members = members(provisioner, group, snapshots).await?;
    try_join_all(members.iter().map(|member| delete_member(provisioner, member.handle()))).await.map(drop)
}

async fn delete_member(provisioner: &Provisioner, handle: String) -> Result<()> {
    match (BackupId::parse(&handle), VolumeId::parse(&handle)) {
        (Some(backup), _) => provisioner.backups.delete(&backup).await,
        (_, Some(id)) => delete_record(&*provisioner.store, &id).await,
        (None, None) => Ok(()),
    }
}

/// Returns the group's records in order of id. `snapshots` may name more than are left, since a deletion can be
/// interrupted. A backup that has no record is found only if `snapshots` names it.
async fn members(provisioner: &Provisioner, group: &str, snapshots: &[String]) -> Result<Vec<Record>> {
    if !is_plain_name(group, 63) {
        return Ok(Vec::new());
    }
    let mut members = provisioner.store.members_of(group).await?;
    for id in snapshots.iter().take(MAX_MEMBERS.into()).filter_map(|handle| BackupId::parse(handle)) {
        if let Some(backup) = provisioner.backups.get(&id).await? {
            if backup.identity.group.as_ref().is_none_or(|own| own.id != group) {
                return Err(not_the_members());
            }
            members.retain(|member| member.id() != backup.id());
            members.push(backup);
        }
    }
    if !snapshots.is_empty() && !members.iter().all(|member| snapshots.contains(&member.handle())) {
        return Err(not_the_members());
    }
    members.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    Ok(members)
}

fn not_the_members() -> ControllerError {
    ModelError::invalid("snapshot_ids", "they are not the snapshots of this group").into()
}
