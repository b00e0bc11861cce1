//! Helpers: the snapshots that Cistern takes for a volume's intake. The volume's record names a helper before the
//! helper exists, and the helper goes once it is no longer named.

use std::time::Duration;

use futures::future::try_join_all;

use super::{
    query::get_volume,
    records::{create_or_join, snapshot_record},
    scheduling::NfsRota,
    watch::Watch,
};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        failure::{Failure, Fault},
        id::{VolumeId, digest},
        intake::Pass,
        record::{Record, identity::Group, status::Phase},
    },
    store::Store,
};

/// How long a move or a mirror waits for a helper. Both have other things to look at, and ask again.
const HELPER_TIMEOUT: Duration = Duration::from_secs(10);

/// Takes the snapshot that the record's pass is to read, if there is one to take, and lets the pass begin.
pub async fn open_pass(store: &dyn Store, record: Record) -> Result<Record> {
    open_pass_within(store, record, HELPER_TIMEOUT).await
}

async fn open_pass_within(store: &dyn Store, record: Record, timeout: Duration) -> Result<Record> {
    let Some(pass) = record.pass().filter(|_| !record.is_doomed()) else { return Ok(record) };
    let (Some(helper), Some(volume)) = (&pass.from, &pass.uncut) else { return Ok(record) };
    make_helper(store, helper, volume, record.id(), None, timeout).await?;
    note_snapshot_taken(store, &record, pass.as_of).await
}

/// `open_pass` for the mirrors of one round, whose snapshots are taken as a group. `as_of` is a time before the
/// snapshots.
pub async fn open_round(store: &dyn Store, mirrors: &[Record], as_of: i64) -> Result<()> {
    let members = u8::try_from(mirrors.len()).map_err(|error| ModelError::invalid("the number of mirrors", error))?;
    let round = mirrors.first().and_then(|record| record.passes().round()).filter(|_| members > 1);
    let group = round.map(|round| Group { id: format!("group1-{}", digest(&[&round.id])), members });
    let mut helpers = Vec::new();
    for mirror in mirrors {
        if let Some(Pass { from: Some(helper), uncut: Some(volume), .. }) = mirror.pass() {
            helpers.push(make_helper(store, helper, volume, mirror.id(), group.clone(), HELPER_TIMEOUT));
        }
    }
    try_join_all(helpers).await?;
    for mirror in mirrors {
        note_snapshot_taken(store, mirror, as_of).await?;
    }
    Ok(())
}

async fn note_snapshot_taken(store: &dyn Store, record: &Record, as_of: i64) -> Result<Record> {
    let token = record.pass().map(|pass| &pass.token);
    let open = |record: &mut Record| {
        if let Some(ordered) = record.pass_mut().filter(|ordered| Some(&ordered.token) == token) {
            ordered.uncut = None;
            ordered.as_of = ordered.as_of.min(as_of);
        }
    };
    Ok(store.amend(record.id(), &open).await?)
}

/// `open_pass` for CreateVolume, which marks the clone as failed if no snapshot of its source can be taken.
pub(super) async fn snapshot_source_of(store: &dyn Store, clone: Record, timeout: Duration) -> Result<Record> {
    let id = clone.id().clone();
    match open_pass_within(store, clone, timeout).await {
        Err(error) if !error.is_transient() => {
            let fail = |record: &mut Record| {
                if record.pass().is_some_and(|pass| pass.uncut.is_some()) {
                    record.fail(&error);
                }
            };
            Ok(store.amend(&id, &fail).await?)
        }
        opened => opened,
    }
}

/// Takes a snapshot of a mirror that serves the mirror itself.
pub async fn make_checkpoint(store: &dyn Store, id: &VolumeId, mirror: &VolumeId) -> Result<()> {
    make_helper(store, id, mirror, mirror, None, HELPER_TIMEOUT).await
}

/// Takes the snapshot `id` of `volume`, and returns once it is ready. A failed helper is doomed, so that the call can
/// be repeated.
async fn make_helper(
    store: &dyn Store,
    id: &VolumeId,
    volume: &VolumeId,
    serves: &VolumeId,
    group: Option<Group>,
    timeout: Duration,
) -> Result<()> {
    let mut watch = Watch::start(store, id.key()).for_at_most(timeout);
    let helper = if let Some(helper) = store.find(id).await? {
        helper
    } else {
        let source = get_volume(store, &volume.to_string()).await?;
        if volume != serves {
            source.check_whole()?;
        }
        if !store.nodes().is_up(&source.placement.node) {
            return Err(ModelError::Waiting(format!("node {}, which is not ready", source.placement.node)).into());
        }
        let mut helper = snapshot_record(
            store.nodes(),
            &NfsRota::default(),
            id.key().clone(),
            &format!("for-{serves}"),
            &source,
            group,
        )?;
        helper.identity.volume_id = id.clone();
        helper.edit_snapshot(|snapshot| snapshot.serves = Some(serves.clone()));
        create_or_join(store, helper).await?
    };
    if helper.status.phase == Phase::Failed && !helper.is_doomed() {
        store.update(&helper.with(Record::doom)).await?;
    }
    let node = helper.placement.node.clone();
    watch.until(helper, Record::is_usable).await.map(drop).map_err(|error| match error {
        ControllerError::Model(ModelError::Reported(Fault { reason, message })) => {
            ModelError::Reported(Fault { reason, message: format!("it needs a snapshot on node {node}: {message}") })
                .into()
        }
        other => other,
    })
}
